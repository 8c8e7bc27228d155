// Included by generated tables: hands plain pointers to a Halide pipeline.
#pragma once

#ifdef __hexagon__
// Halide's header assumes that Clang has this type on every target.
#define _Float16 struct AbsentFloat16
#endif
#include <HalideRuntime.h>

#include <cstdint>

namespace optim::abi {

// Pipelines are compiled with every shape fixed and no checks, so they read only the address.
// Filling in the rest would cost more than a small call itself.
class Buffer {
 public:
  explicit Buffer(const void* data) {
    buffer_.host = static_cast<uint8_t*>(const_cast<void*>(data));
    buffer_.dim = nullptr;
  }
  halide_buffer_t* get() { return &buffer_; }

 private:
  halide_buffer_t buffer_;
};

}  // namespace optim::abi
