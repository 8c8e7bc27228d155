// What the shared library in a pack exports, as `liboptim_pack`.
#pragma once

#include "generators/abi.h"

namespace optim::abi {

struct Pack {
  const KernelSet* kernels;
};

}  // namespace optim::abi
