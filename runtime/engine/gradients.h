// Work on gradients that needs no optimizer: norms, clipping and compression.
#pragma once

#include "runtime/tensor/tensor.h"

namespace optim {

double norm_of(std::span<const Tensor> tensors);

// Returns the norm before clipping.
double clip(std::span<const Tensor> tensors, double max_norm, double max_value);

// `error` may be absent.
void encode(const Tensor& values, const Tensor& encoded, const Tensor& error);
void decode(const Tensor& encoded, const Tensor& values);

constexpr bool is_gradient_format(Format format) {
  return is_float(format) || is_compressed(format);
}

}  // namespace optim
