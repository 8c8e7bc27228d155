#pragma once

#include <span>

#include "generators/gpu_abi.h"
#include "runtime/engine/norms.h"

namespace optim {

struct Verdict {
  double norm;
  bool skips;
};

inline Verdict decide(std::span<const double> norms, std::span<const abi::Clipping> groups,
                      std::span<double> factors) {
  double norm = 0, clipped = 0;
  for (size_t i = 0; i < norms.size(); ++i) {
    norm = join_norms(norm, norms[i]);
    clipped = join_norms(clipped, norms[i] * clip_coefficient(norms[i], groups[i].max_group_norm));
  }
  for (size_t i = 0; i < norms.size(); ++i) {
    factors[i] = groups[i].factor * clip_coefficient(norms[i], groups[i].max_group_norm) *
                 clip_coefficient(clipped, groups[i].max_grad_norm);
  }
  return {norm, !std::isfinite(norm)};
}

}  // namespace optim
