// The memory behind every test tensor.
#pragma once

#include <cstdint>
#include <vector>

#include "liboptim.h"
#include "tests/support/device.h"

namespace optim_test {

using Bytes = std::vector<uint8_t>;

// Zeroed memory between guard bytes. The running test fails if they have changed when it is freed.
class Buffer {
 public:
  // Starts `misalignment` bytes past a cache line.
  Buffer(const Device& device, int64_t size, int64_t misalignment);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  [[nodiscard]] const Device& device() const { return device_; }
  // Makes `tensor` start `offset` bytes in. That is for the library; tests read() and write().
  void point(optim_tensor& tensor, int64_t offset) const;
  [[nodiscard]] Bytes read() const { return read(begin_, size_); }
  void write(const Bytes& bytes);

 private:
  [[nodiscard]] Bytes read(int64_t offset, int64_t size) const;

  const Device& device_;
  int64_t begin_;
  int64_t size_;
  void* memory_;
};

}  // namespace optim_test
