// Clipping and skipping on the host. generators/clipping.h has the maths.
#pragma once

#include <array>
#include <span>

#include "generators/abi.h"
#include "runtime/registry.h"

namespace optim {

struct Verdict {
  double norm;  // Of all groups, before clipping.
  bool skips;
};

// Decides a step. For each group, `norms` has its unscaled L2 norm and `groups` its terms. Writes
// the factor by which each group's gradients are multiplied. The three are of one length.
// Allocates nothing.
inline Verdict decide(std::span<const double> norms, std::span<const abi::Clipping> groups,
                      std::span<double> factors) {
  std::array<double, abi::kDecidedSize> out{};
  kernels().decide(static_cast<int32_t>(groups.size()), norms.data(), groups.data(), factors.data(),
                   out.data());
  return {out[abi::kGlobalNorm], out[abi::kSkipped] != 0};
}

}  // namespace optim
