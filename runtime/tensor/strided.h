// Moves a range of a view's elements, numbered in row-major order, to or from contiguous memory.
#pragma once

#include "runtime/tensor/tensor.h"

namespace optim {

struct StridedRange {
  std::byte* data;
  Shape shape;
  const int64_t* strides;  // Null for row-major.
  int element_bytes;
  int64_t begin;
  int64_t count;
};

void gather(const StridedRange& range, std::byte* out);
void scatter(const StridedRange& range, const std::byte* in);

}  // namespace optim
