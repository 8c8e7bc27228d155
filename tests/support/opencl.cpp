#include "tests/support/opencl.h"

#include <vector>

namespace optim_test {
namespace {

constexpr uint64_t kGpu = 1 << 2;            // CL_DEVICE_TYPE_GPU
constexpr uint64_t kAnyDevice = 0xFFFFFFFF;  // CL_DEVICE_TYPE_ALL
constexpr uint32_t kBlocking = 1;

void* best_device() {
  uint32_t count = 0;
  opencl()("clGetPlatformIDs", 0U, nullptr, &count);
  std::vector<void*> platforms(count);
  opencl()("clGetPlatformIDs", count, platforms.data(), nullptr);
  for (const uint64_t type : {kGpu, kAnyDevice}) {
    for (void* platform : platforms) {
      void* id = nullptr;
      if (opencl().call<int32_t>("clGetDeviceIDs", platform, type, 1U, &id, nullptr) == 0)
        return id;
    }
  }
  throw std::runtime_error("no OpenCL platform has a device");
}

}  // namespace

const Driver& opencl() {
  static const Driver driver("libOpenCL.so.1");
  return driver;
}

OpenClDevice::OpenClDevice(void* context)
    : Device(OPTIM_DEVICE_OPENCL, 0), id_(best_device()), context_(context) {
  if (context != nullptr) {
    opencl()("clRetainContext", context);
  } else {
    context_ = opencl().create("clCreateContext", nullptr, 1U, &id_, nullptr, nullptr);
  }
  stream = create_queue();
}

OpenClDevice::~OpenClDevice() {
  opencl()("clReleaseCommandQueue", stream);
  opencl()("clReleaseContext", context_);
}

void* OpenClDevice::create_queue(uint64_t properties) const {
  return opencl().create("clCreateCommandQueue", context_, id_, properties);
}

void* OpenClDevice::allocate(int64_t size) const {
  return opencl().create("clCreateBuffer", context_, kReadWrite, size, nullptr);
}

void OpenClDevice::release(void* memory) const { opencl()("clReleaseMemObject", memory); }

void OpenClDevice::read(void* memory, int64_t offset, std::span<uint8_t> bytes) const {
  opencl()("clEnqueueReadBuffer", stream, memory, kBlocking, offset, bytes.size(), bytes.data(), 0U,
           nullptr, nullptr);
}

void OpenClDevice::write(void* memory, int64_t offset, std::span<const uint8_t> bytes) const {
  opencl()("clEnqueueWriteBuffer", stream, memory, kBlocking, offset, bytes.size(), bytes.data(),
           0U, nullptr, nullptr);
  opencl()("clFinish", stream);
}

}  // namespace optim_test
