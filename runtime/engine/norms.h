#pragma once

#include <algorithm>
#include <cmath>

#include "generators/norm_ranges.h"

namespace optim {

// The norm of two vectors end to end. A NaN wins over an inf. Not std::hypot, whose last bit
// depends on the processor and the C library.
inline double join_norms(double a, double b) {
  const double high = a < b ? b : a;
  const double ratio = (a < b ? a : b) / high;
  return std::isnan(ratio) ? a + b : high * std::sqrt(1 + ratio * ratio);
}

// PyTorch's: the factor that brings `norm` down to `max_norm`.
inline double clip_coefficient(double norm, double max_norm) {
  return std::min(1.0, max_norm / (norm + abi::kClipEpsilon));
}

}  // namespace optim
