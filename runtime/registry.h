// Chooses the kernel set, once, and finds things in it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "generators/abi.h"

namespace optim {

// Best first. The build generates this.
std::span<const abi::KernelSet* const> built_in_sets();

// The best set that this CPU can run, or the one that $LIBOPTIM_KERNELS names.
const abi::KernelSet& kernels();

// The names of the sets that this CPU can run, comma-separated.
const std::string& runnable_sets();

const abi::Rule& find_rule(std::string_view name);

inline const abi::Kernel* find_kernel(const abi::Operation& operation, abi::Signature signature) {
  for (const abi::Kernel& kernel : operation.kernels) {
    if (kernel.signature == signature) return &kernel;
  }
  return nullptr;
}

}  // namespace optim
