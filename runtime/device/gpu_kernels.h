// Finds the GPU kernels: those of the build, and any that came later.
#pragma once

#include <string>
#include <string_view>

#include "generators/gpu_abi.h"

namespace optim {

// The build generates this.
std::span<const abi::GpuKernelSet* const> built_in_gpu_sets();

// The set must last as long as the process.
void add_gpu_kernels(const abi::GpuKernelSet& set);

void require_gpu_kernels(abi::GpuApi api);

// Null if there is none. Only a fused one has a `recipe`. It lasts as long as the process.
const abi::GpuKernel* find_gpu_kernel(abi::GpuApi api, std::string_view operation,
                                      abi::GpuForm form, const abi::Recipe& recipe = {});

// For the driver: with the recipe's constants in it.
std::string source_of(const abi::GpuKernel& kernel);

}  // namespace optim
