// Test tensors on an OpenCL device.
#pragma once

#include "tests/support/device.h"
#include "tests/support/driver.h"

namespace optim_test {

// libOpenCL.so.1.
const Driver& opencl();

// The first GPU, or else the first device of any kind.
class OpenClDevice final : public Device {
 public:
  static constexpr uint64_t kReadWrite = 1;  // CL_MEM_READ_WRITE

  // With a queue of its own, in `context` or else in a new one.
  explicit OpenClDevice(void* context = nullptr);
  ~OpenClDevice() override;

  [[nodiscard]] void* allocate(int64_t size) const override;
  void release(void* memory) const override;
  void read(void* memory, int64_t offset, std::span<uint8_t> bytes) const override;
  void write(void* memory, int64_t offset, std::span<const uint8_t> bytes) const override;

  // Another queue in this context, for the caller to release.
  [[nodiscard]] void* create_queue(uint64_t properties = 0) const;
  [[nodiscard]] void* id() const { return id_; }
  [[nodiscard]] void* context() const { return context_; }

 private:
  void* id_;
  void* context_;
};

}  // namespace optim_test
