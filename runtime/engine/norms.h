#pragma once

#include <algorithm>
#include <cmath>

#include "generators/norm_ranges.h"

namespace optim {

// The norm of two vectors end to end. A NaN wins over an inf.
inline double join_norms(double a, double b) {
  return std::isnan(a + b) ? a + b : std::hypot(a, b);
}

// PyTorch's: the factor that brings `norm` down to `max_norm`.
inline double clip_coefficient(double norm, double max_norm) {
  return std::min(1.0, max_norm / (norm + abi::kClipEpsilon));
}

}  // namespace optim
