// The memory behind every test tensor. Only this class knows which device it is on.
#pragma once

#include <cstdint>
#include <vector>

#include "liboptim.h"

namespace optim_test {

using Bytes = std::vector<uint8_t>;

// Zeroed memory between guard bytes. The running test fails if they have changed when it is freed.
class Buffer {
 public:
  static constexpr optim_device kDevice = OPTIM_DEVICE_CPU;

  // Starts `misalignment` bytes past a cache line.
  Buffer(int64_t size, int64_t misalignment);
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;
  ~Buffer();

  // For the library; tests go through read() and write().
  [[nodiscard]] uint8_t* address() const { return begin_; }
  [[nodiscard]] Bytes read() const { return {begin_, end_}; }
  void write(const Bytes& bytes);

 private:
  Bytes storage_;
  uint8_t* begin_;
  uint8_t* end_;
};

}  // namespace optim_test
