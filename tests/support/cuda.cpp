#include "tests/support/cuda.h"

namespace optim_test {

const Driver& cuda() {
  static const Driver driver = [] {
    const Driver opened("libcuda.so.1");
    opened("cuInit", 0U);
    return opened;
  }();
  return driver;
}

CudaDevice::CudaDevice(int index) : Device(OPTIM_DEVICE_CUDA, index) {
  constexpr unsigned kNonBlocking = 1;
  int device = 0;
  cuda()("cuDeviceGet", &device, index);
  cuda()("cuDevicePrimaryCtxRetain", &context_, device);
  (*this)("cuStreamCreate", &stream, kNonBlocking);
}

CudaDevice::~CudaDevice() { (*this)("cuStreamDestroy_v2", stream); }

void* CudaDevice::allocate(int64_t size) const {
  void* memory = nullptr;
  (*this)("cuMemAlloc_v2", &memory, size);
  return memory;
}

void CudaDevice::release(void* memory) const { (*this)("cuMemFree_v2", memory); }

void CudaDevice::read(void* memory, int64_t offset, std::span<uint8_t> bytes) const {
  (*this)("cuMemcpyDtoHAsync_v2", bytes.data(), static_cast<uint8_t*>(memory) + offset,
          bytes.size(), stream);
  (*this)("cuStreamSynchronize", stream);
}

void CudaDevice::write(void* memory, int64_t offset, std::span<const uint8_t> bytes) const {
  (*this)("cuMemcpyHtoDAsync_v2", static_cast<uint8_t*>(memory) + offset, bytes.data(),
          bytes.size(), stream);
  (*this)("cuStreamSynchronize", stream);
}

}  // namespace optim_test
