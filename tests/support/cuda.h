// Test tensors on a CUDA device.
#pragma once

#include "tests/support/device.h"
#include "tests/support/driver.h"

namespace optim_test {

// libcuda.so.1, initialised.
const Driver& cuda();

// Its stream does not synchronise with the default one, and it leaves no context current, so the
// library cannot be right by luck.
class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index);
  ~CudaDevice() override;

  [[nodiscard]] void* allocate(int64_t size) const override;
  void release(void* memory) const override;
  void read(void* memory, int64_t offset, std::span<uint8_t> bytes) const override;
  void write(void* memory, int64_t offset, std::span<const uint8_t> bytes) const override;

  // Calls the driver in this device's primary context.
  template <typename... Args>
  void operator()(const char* name, Args... args) const {
    void* popped = nullptr;
    cuda()("cuCtxPushCurrent_v2", context_);
    cuda()(name, args...);
    cuda()("cuCtxPopCurrent_v2", &popped);
  }

  [[nodiscard]] void* context() const { return context_; }

 private:
  void* context_ = nullptr;
};

}  // namespace optim_test
