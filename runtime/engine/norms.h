#pragma once

#include <cmath>

namespace optim {

// join_norms of generators/clipping.h, to the bit, for adding up chunks and tensors without a call
// for each. Not std::hypot, whose last bit depends on the processor and the C library.
inline double join_norms(double a, double b) {
  const double high = a < b ? b : a;
  const double ratio = (a < b ? a : b) / high;
  return std::isnan(ratio) ? a + b : high * std::sqrt(1 + ratio * ratio);
}

}  // namespace optim
