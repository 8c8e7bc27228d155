// Turns a program into PTX or OpenCL C, with Halide's code generators and the CPU's arithmetic.
#pragma once

#include "generators/schedules/gpu/thread.h"

namespace optim::gen::gpu {

// `wide` says whether the program uses f64.
std::string source_of(const Program& program, const std::string& name, abi::GpuApi api, bool wide);

}  // namespace optim::gen::gpu
