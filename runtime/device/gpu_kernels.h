// Finds the GPU kernels: those of the build, and any that came later.
#pragma once

#include <string>
#include <string_view>

#include "runtime/device/device.h"

namespace optim {

// The build generates this.
std::span<const abi::GpuKernelSet* const> built_in_gpu_sets();

// The set must last as long as the process.
void add_gpu_kernels(const abi::GpuKernelSet& set);

void require_gpu_kernels(abi::GpuApi api);

// Compiled for that device, or else a fault. Only a fused one has a `recipe`. It lasts as long as
// the process.
const abi::GpuKernel& load_gpu_kernel(Device& device, std::string_view operation, abi::GpuForm form,
                                      const abi::Recipe& recipe = {});

// For the driver: with the recipe's constants in it.
std::string source_of(const abi::GpuKernel& kernel);

}  // namespace optim
