// The maths of every operation in an abi::KernelSet, for elements of the given type.
#pragma once

#include "generators/pipeline.h"
#include "generators/rule.h"

namespace optim::gen {

Maths copy_maths(Halide::Type type);
Maths scale_maths(Halide::Type type);
Maths add_maths(Halide::Type type);
Maths remainder_maths(Halide::Type type);

// The rule's update with the moments whose bits are set in `variant`.
Maths update_maths(const Rule& rule, unsigned variant);

// abi::Rule::prepare. Its sources are that function's parameters.
Callable prepare_pipeline(Rule& rule);

// abi::KernelSet::decide, likewise.
Callable decide_pipeline();

}  // namespace optim::gen
