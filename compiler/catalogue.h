// Decides which kernels exist. Rules times formats is too many, so it fuses what people use most;
// the runtime reaches the rest by copying through f32.
#pragma once

#include <vector>

#include "generators/rule.h"

namespace optim::compiler {

// The operands' formats, for each kernel of an operation.
using Signatures = std::vector<std::vector<abi::Format>>;

Signatures copy_signatures();
Signatures scale_signatures();
Signatures add_signatures();
Signatures remainder_signatures();
Signatures sum_squares_signatures();

// Empty for a variant that the rule never takes.
Signatures update_signatures(const gen::Rule& rule, unsigned variant);

}  // namespace optim::compiler
