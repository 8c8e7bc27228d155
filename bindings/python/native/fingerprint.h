// A 64-bit hash that tells whether many tensors are as they were, without keeping anything of them.
#pragma once

#include <cstdint>

#include "bindings/python/native/foreign_abi.h"

namespace optim::python {

class Fingerprint {
 public:
  // Each round is one to one, so a change to a single word always shows.
  void add(uint64_t word) {
    hash_ = (hash_ ^ word) * 0x9e3779b97f4a7c15;
    hash_ ^= hash_ >> 32;
  }

  void add(const dlpack::Tensor& tensor) {
    add(reinterpret_cast<uintptr_t>(tensor.data) + tensor.byte_offset);
    add(join(tensor.device_type, tensor.device_id));
    add(join(tensor.code << 8 | tensor.bits, tensor.ndim));
    for (int32_t axis = 0; axis < tensor.ndim; ++axis) {
      add(tensor.shape[axis]);
      if (tensor.strides != nullptr) add(tensor.strides[axis]);
    }
  }

  uint64_t value() const { return hash_; }

 private:
  static uint64_t join(uint32_t high, uint32_t low) { return uint64_t{high} << 32 | low; }

  uint64_t hash_ = 1;
};

}  // namespace optim::python
