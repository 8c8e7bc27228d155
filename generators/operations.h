// The maths of every operation in an abi::KernelSet.
#pragma once

#include "generators/pipeline.h"
#include "generators/rule.h"

namespace optim::gen {

Maths copy_maths();
Maths scale_maths();
Maths add_maths();
Maths remainder_maths();

// The rule's update with the moments whose bits are set in `variant`.
Maths update_maths(const Rule& rule, unsigned variant);

// abi::Rule::prepare. Its sources are that function's parameters.
Callable prepare_pipeline(Rule& rule);

}  // namespace optim::gen
