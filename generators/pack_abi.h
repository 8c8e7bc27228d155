// What the shared library in a pack exports, as `liboptim_pack`.
#pragma once

#include "generators/gpu_abi.h"

namespace optim::abi {

struct Pack {
  const KernelSet* kernels;
  std::array<const GpuKernelSet*, 2> gpus;  // Either may be null.
};

}  // namespace optim::abi
