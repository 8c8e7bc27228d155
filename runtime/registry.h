// Chooses the kernel set, adds packs to it, and finds things in it.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "generators/abi.h"

namespace optim {

// Best first. The build generates this.
std::span<const abi::KernelSet* const> built_in_sets();

// The best built-in set that this CPU can run, or the one that $LIBOPTIM_KERNELS names, with what
// packs have added. What it returns stays valid and unchanged, whatever is added later.
const abi::KernelSet& kernels();

// Adds a pack's rules, in place of any of the same name. A `complete` pack takes over the other
// operations too. One thread at a time may call this; any may be stepping.
void add_kernels(const abi::KernelSet& pack, bool complete);

// The names of the built-in sets that this CPU can run, comma-separated.
const std::string& runnable_sets();

bool has_rule(std::string_view name);
const abi::Rule& find_rule(std::string_view name);

inline const abi::Kernel* find_kernel(const abi::Operation& operation, abi::Signature signature) {
  for (const abi::Kernel& kernel : operation.kernels) {
    if (kernel.signature == signature) return &kernel;
  }
  return nullptr;
}

}  // namespace optim
