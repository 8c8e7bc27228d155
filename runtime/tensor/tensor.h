// A checked view of someone else's memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "generators/abi.h"

namespace optim {

using abi::Format;
using Shape = std::span<const int64_t>;

inline constexpr int kMaxRank = 64;

constexpr bool is_float(Format format) { return format >= Format::kF32 && format <= Format::kF16; }
constexpr bool is_half(Format format) { return format == Format::kBF16 || format == Format::kF16; }
constexpr bool is_compressed(Format format) { return format >= Format::kInt2; }

constexpr int64_t block_count(int64_t elements) {
  return (elements + abi::kBlock - 1) / abi::kBlock;
}

// Of a plane that is not packed.
constexpr int element_bytes(Format format, int plane = 0) {
  return abi::block_bytes(format)[plane] / abi::kBlock;
}

// A packed tensor is all its codes, padded to whole blocks, and then all its scales.
constexpr int64_t storage_bytes(Format format, int64_t elements) {
  const auto [first, second] = abi::block_bytes(format);
  return abi::is_packed(format) ? block_count(elements) * (first + second)
                                : elements * ((first + second) / abi::kBlock);
}

struct Tensor {
  std::byte* data = nullptr;
  Shape shape;
  const int64_t* strides = nullptr;  // In elements. Null if, and only if, the view is row-major.
  int64_t elements = 0;
  Format format = Format::kNone;
  bool untyped = false;  // Plain bytes, whose format follows from their use.

  [[nodiscard]] bool present() const { return format != Format::kNone; }
};

// Refuses a shape, strides or an address that no real tensor has. `data` may be null.
Tensor make_tensor(void* data, Format format, Shape shape, const int64_t* strides);

// Whether the view is row-major after some reordering of its dimensions.
bool is_dense(Shape shape, const int64_t* strides);

bool same_strides(Shape shape, const int64_t* a, const int64_t* b);

std::string to_string(Shape shape);
std::string to_string(Format format);

}  // namespace optim
