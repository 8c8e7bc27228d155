// A checked view of someone else's memory.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "generators/abi.h"
#include "runtime/memory/space.h"

namespace optim {

using abi::Format;
using Shape = std::span<const int64_t>;

inline constexpr int kMaxRank = 64;

constexpr bool is_float(Format format) { return format >= Format::kF32 && format <= Format::kF16; }
constexpr bool is_half(Format format) { return format == Format::kBF16 || format == Format::kF16; }
constexpr bool is_compressed(Format format) { return format >= Format::kInt2; }

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t round_up(int64_t a, int64_t unit) { return divide_up(a, unit) * unit; }
constexpr int64_t block_count(int64_t elements) { return divide_up(elements, abi::kBlock); }

// Of a component that is not packed.
constexpr int element_bytes(Format format, int component = 0) {
  return abi::block_bytes(format)[component] / abi::kBlock;
}

inline constexpr int64_t kCacheLineBytes = 64;

// A vector that straddles two cache lines is slow, and large arrays from malloc, NumPy or a JVM
// start 16 bytes into one. From this length on it pays to do a run's first elements apart.
inline constexpr int64_t kWorthAligning = int64_t{1} << 15;

inline int offset_in_line(const void* data) {
  return static_cast<int>(reinterpret_cast<uintptr_t>(data) % kCacheLineBytes);
}

// A packed tensor is all its codes, padded to whole blocks, and then all its headers.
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
  Place place = {};
  // Of a sparse gradient: for each index of its first axis, the parameter's. They are on the host.
  const int64_t* rows = nullptr;

  [[nodiscard]] bool present() const { return format != Format::kNone; }
  [[nodiscard]] Address address() const { return {data, place}; }
  [[nodiscard]] Queue* queue() const { return queue_of(place); }
  [[nodiscard]] int64_t bytes() const { return present() ? storage_bytes(format, elements) : 0; }
};

inline constexpr Tensor kNoTensor;

// Refuses a shape, strides or an address that no real tensor has. `data` may be null.
Tensor make_tensor(const Address& address, Format format, Shape shape, const int64_t* strides);

inline Tensor row_major(const Address& address, Format format, Shape shape, int64_t elements) {
  return {address.data, shape, nullptr, elements, format, false, address.place};
}

// From the lowest byte that the view covers to just past the highest, counted from its address.
struct ByteRange {
  int64_t begin, end;
};
ByteRange reach_of(const Tensor& tensor);

// Where one component keeps the elements from `begin`, a multiple of abi::kBlock, to `end`.
ByteRange component_range(Format format, int component, int64_t begin, int64_t end);

// Whether the view is row-major after some reordering of its dimensions.
bool is_dense(Shape shape, const int64_t* strides);

// With the default predicate this would call memcmp, which costs more than a shape's few numbers.
inline bool same_shape(Shape a, Shape b) { return std::ranges::equal(a, b, std::equal_to()); }

bool same_strides(Shape shape, const int64_t* a, const int64_t* b);

std::string to_string(Shape shape);
std::string to_string(Format format);

}  // namespace optim
