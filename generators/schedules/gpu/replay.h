// What the host does around an ordinary step, as kernels, for a step that CUDA can replay.
#pragma once

#include "generators/rule.h"
#include "generators/schedules/gpu/thread.h"

namespace optim::gen::gpu {

// For abi::Preparation records. The rule is one of f64.
Program prepare_program(const Rule& rule);

// For abi::Unscaling records.
Program unscale_program();

// For one abi::Tally.
Program tally_program();

}  // namespace optim::gen::gpu
