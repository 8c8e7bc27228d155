// What the runtime and the GPU kernels share, so that both keep their numbers in range alike.
#pragma once

namespace optim::abi {

// A gradient's factor is split in two once its binary exponent gets this far from zero.
inline constexpr int kOrdinaryExponent = 100;

// What to multiply values by when their squares would overflow, or when their norm is under `tiny`.
struct SquareScales {
  double for_huge, for_tiny, tiny;
};

constexpr SquareScales square_scales(bool is_f64) {
  return is_f64 ? SquareScales{0x1p-600, 0x1p600, 0x1p-450}
                : SquareScales{0x1p-71, 0x1p100, 0x1p-40};
}

}  // namespace optim::abi
