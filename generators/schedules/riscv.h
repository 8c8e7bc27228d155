#pragma once

#include <Halide.h>

namespace optim::gen {

// RISC-V takes the CPU schedule. This steers a pipeline round faults in Halide 21's code for it.
void adapt_for_riscv(Halide::Pipeline& pipeline);

}  // namespace optim::gen
