// The parts of two stable ABIs that we read, declared here so that building needs neither project.
#pragma once

#include <cstdint>

namespace optim::dlpack {

constexpr uint32_t kMajorVersion = 1;
enum DeviceType : int32_t { kCpu = 1, kCuda = 2, kCudaHost = 3, kCudaManaged = 13 };
constexpr intptr_t kDefaultStream = 1;  // What CUDA and the C API also call null.
enum TypeCode : uint8_t { kInt = 0, kUInt = 1, kFloat = 2, kBfloat = 4, kComplex = 5 };
enum Flag : uint64_t { kReadOnly = 1, kCopied = 2 };

struct Tensor {
  void* data;
  int32_t device_type;
  int32_t device_id;
  int32_t ndim;
  uint8_t code;
  uint8_t bits;
  uint16_t lanes;
  const int64_t* shape;
  const int64_t* strides;  // In elements; null is row-major.
  uint64_t byte_offset;
};

struct VersionedTensor {
  uint32_t major;
  uint32_t minor;
  void* context;
  void (*deleter)(VersionedTensor*);
  uint64_t flags;
  Tensor tensor;
};

struct ExchangeApi {
  uint32_t major;
  uint32_t minor;
  const ExchangeApi* older;
  void* allocate;
  void* export_managed;
  void* import_managed;
  int (*view)(void* object, Tensor* out);  // dltensor_from_py_object_no_sync
  int (*current_stream)(int32_t device_type, int32_t device_id, void** out);
};

constexpr bool is_cuda(int64_t type) { return type == kCuda || type == kCudaManaged; }

}  // namespace optim::dlpack

namespace optim::numpy {

enum Flag : int { kNativeByteOrder = 0x200, kWritable = 0x400 };

// What `__array_struct__` holds. Unlike DLPack and buffers, it is there for bfloat16 arrays too.
struct ArrayInterface {
  int two;
  int ndim;
  char kind;
  int item_size;
  int flags;
  const intptr_t* shape;
  const intptr_t* strides;  // In bytes.
  void* data;
};

}  // namespace optim::numpy
