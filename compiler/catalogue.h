// Decides which kernels exist. Rules times formats is too many, so it fuses what people use most;
// the runtime reaches the rest by copying through f32.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "compiler/request.h"
#include "generators/rule.h"

namespace optim::compiler {

using Rules = std::map<std::string, gen::Rule::Definition>;

// The shipped rules that the request asks for, and the `users` ones.
Rules choose_rules(const Request& request, const Rules& users = {});

// The operands' formats, for each kernel of an operation.
using Signatures = std::vector<std::vector<abi::Format>>;

Signatures copy_signatures();
Signatures scale_signatures();
Signatures add_signatures();
Signatures remainder_signatures();
Signatures sum_squares_signatures();

// The runtime finds a GPU's kernels by this name, so no two operations may share one.
std::string update_name(const std::string& rule, unsigned variant);

// Empty for a variant that the rule never takes. `fused` is Request::formats.
Signatures update_signatures(const gen::Rule& rule, unsigned variant,
                             const std::vector<std::string>& fused = {});

}  // namespace optim::compiler
