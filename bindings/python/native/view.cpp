#include "bindings/python/native/view.h"

namespace optim::python {
namespace {

optim_dtype dtype_of(uint8_t code, int bits) {
  switch (code) {
    case dlpack::kFloat:
      return bits == 32 ? OPTIM_F32 : bits == 64 ? OPTIM_F64 : bits == 16 ? OPTIM_F16 : OPTIM_NONE;
    case dlpack::kComplex:
      return dtype_of(dlpack::kFloat, bits / 2);
    case dlpack::kBfloat:
      return bits == 16 ? OPTIM_BF16 : OPTIM_NONE;
    case dlpack::kInt:
      return bits == 16 ? OPTIM_I16 : bits == 8 ? OPTIM_I8 : OPTIM_NONE;
    case dlpack::kUInt:
      return bits == 8 ? OPTIM_U8 : OPTIM_NONE;
    default:
      return OPTIM_NONE;
  }
}

// CuPy divides a stride in bytes as if it were unsigned, which turns -2 floats into 2^62 - 2.
// Modulo the address space that is the same step.
int64_t stride_of(const dlpack::Tensor& source, int32_t axis) {
  const int64_t bytes = source.bits / 8;
  return static_cast<int64_t>(static_cast<uint64_t>(source.strides[axis]) * bytes) / bytes;
}

}  // namespace

bool View::assign(const dlpack::Tensor& source, void* stream) {
  const bool cuda = dlpack::is_cuda(source.device_type);
  if (!cuda && source.device_type != dlpack::kCpu && source.device_type != dlpack::kCudaHost) {
    throw Refusal(PyExc_NotImplementedError, "it is in neither CPU nor CUDA memory");
  }
  const optim_dtype dtype = dtype_of(source.code, source.bits);
  if (dtype == OPTIM_NONE || source.lanes != 1) return false;

  const bool complex = source.code == dlpack::kComplex;
  const int32_t ndim = source.ndim + (complex ? 1 : 0);
  require_axes(ndim);
  for (int32_t axis = 0; axis < source.ndim; ++axis) {
    shape[axis] = source.shape[axis];
    if (source.strides != nullptr) strides[axis] = stride_of(source, axis) * (complex ? 2 : 1);
  }
  if (complex) {
    shape[source.ndim] = 2;
    strides[source.ndim] = 1;
  }
  tensor =
      OPTIM_TENSOR(static_cast<char*>(source.data) + source.byte_offset, dtype, ndim, shape.data());
  if (source.strides != nullptr) tensor.strides = strides.data();
  if (cuda) {
    tensor.device = OPTIM_DEVICE_CUDA;
    tensor.device_index = source.device_id;
    tensor.stream = stream;
  }
  return true;
}

void View::reinterpret(optim_dtype dtype, PyObject* extents) {
  const bool has_data = tensor.dtype != OPTIM_NONE;
  const bool is_bytes = tensor.dtype == OPTIM_U8 && tensor.ndim == 1 &&
                        (tensor.strides == nullptr || strides[0] == 1 || shape[0] <= 1);
  if (has_data && !is_bytes) throw Refusal(PyExc_TypeError, "its data must be contiguous bytes");
  const int64_t held = has_data ? shape[0] : 0;

  const Ref axes = Ref::own(PySequence_Tuple(extents));
  const Py_ssize_t ndim = PyTuple_Size(axes.get());
  require_axes(ndim);
  int64_t elements = 1;
  for (Py_ssize_t axis = 0; axis < ndim; ++axis) {
    shape[axis] = to_int(PyTuple_GetItem(axes.get(), axis));
    if (shape[axis] < 0 || __builtin_mul_overflow(elements, shape[axis], &elements)) {
      throw Refusal(PyExc_ValueError, "no array can have the shape " + repr(axes.get()));
    }
  }
  tensor.dtype = dtype;
  tensor.ndim = static_cast<int32_t>(ndim);
  tensor.shape = shape.data();
  tensor.strides = nullptr;
  if (!has_data) return;

  int64_t needed = 0;
  check(optim_encoded_size(dtype, elements, &needed));
  if (held != needed) {
    throw Refusal(PyExc_ValueError, "it holds " + std::to_string(held) + " bytes, but its dtype " +
                                        "and shape take " + std::to_string(needed));
  }
}

void require_axes(int64_t ndim) {
  if (ndim < 0 || ndim > OPTIM_MAX_NDIM) {
    throw Refusal(PyExc_ValueError, "it has " + std::to_string(ndim) + " axes; the limit is " +
                                        std::to_string(OPTIM_MAX_NDIM));
  }
}

void refuse_dtype(const Ref& array) {
  const std::string name = array.has("dtype") ? " " + str(array.attr("dtype").get()) : "";
  throw Refusal(PyExc_TypeError, "its dtype" + name +
                                     " is not float32, float64, bfloat16, float16 or complex, in "
                                     "this machine's byte order");
}

void refuse_read_only() { throw Refusal(PyExc_ValueError, "it is read-only"); }

}  // namespace optim::python
