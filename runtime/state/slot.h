// One tensor of optimizer state, in the library's memory or the caller's.
#pragma once

#include <cstring>
#include <vector>

#include "runtime/memory/pool.h"
#include "runtime/tensor/tensor.h"

namespace optim {

// The values of optim_owner.
enum class Owner : uint8_t { kNone, kLibrary, kCaller };

class Slot {
 public:
  Slot() = default;

  // Uninitialised and row-major. `shape` must outlive the slot, here and in borrow().
  Slot(Pool& pool, Format format, Shape shape, int64_t elements)
      : memory_(pool, storage_bytes(format, elements)) {
    tensor_ = row_major(memory_.address(), format, shape, elements);
  }

  void borrow(const Tensor& tensor) {
    if (tensor.strides != nullptr) {
      strides_.assign(tensor.strides, tensor.strides + tensor.shape.size());
    }
    if (pool() != nullptr) memory_ = {};
    tensor_ = tensor;
    if (tensor.strides != nullptr) tensor_.strides = strides_.data();
  }

  [[nodiscard]] const Tensor& tensor() const { return tensor_; }
  [[nodiscard]] bool exists() const { return tensor_.present(); }
  // Empty bytes cannot tell their format, so any will do for them.
  [[nodiscard]] bool holds(Format format) const {
    return exists() && (tensor_.format == format || tensor_.elements == 0);
  }
  // Null unless the library owns it.
  [[nodiscard]] Pool* pool() const { return memory_.pool(); }
  [[nodiscard]] Owner owner() const {
    if (!exists()) return Owner::kNone;
    return pool() != nullptr ? Owner::kLibrary : Owner::kCaller;
  }
  [[nodiscard]] int64_t bytes() const { return tensor_.bytes(); }

  // Of a slot that holds one f64, perhaps unaligned.
  [[nodiscard]] double count() const {
    double count = 0;
    if (exists()) std::memcpy(&count, tensor_.data, sizeof(count));
    return count;
  }
  // NOLINTNEXTLINE(readability-make-member-function-const)
  void set_count(double count) { std::memcpy(tensor_.data, &count, sizeof(count)); }

  bool fresh = false;  // Created, and not yet updated.

 private:
  Tensor tensor_;
  Allocation memory_;
  std::vector<int64_t> strides_;
};

}  // namespace optim
