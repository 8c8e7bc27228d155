#include "bindings/python/native/callbacks.h"

#include <cstring>

#include "bindings/python/native/foreign_abi.h"
#include "capi/private.h"

namespace optim::python {
namespace {

constexpr const char* kUnconsumed = "dltensor_versioned";

struct LentTensor {
  dlpack::VersionedTensor managed;
  std::vector<int64_t> shape, strides;
};

Ref lend_tensor(const optim_tensor& tensor) {
  const int32_t device = tensor.device == OPTIM_DEVICE_CUDA ? dlpack::kCuda : dlpack::kCpu;
  const auto index = static_cast<int32_t>(tensor.device_index);
  const uint8_t bits = tensor.dtype == OPTIM_F64 ? 64 : tensor.dtype == OPTIM_F32 ? 32 : 16;
  auto lent =
      std::make_unique<LentTensor>(LentTensor{{},
                                              {tensor.shape, tensor.shape + tensor.ndim},
                                              {tensor.strides, tensor.strides + tensor.ndim}});
  const auto release = [](dlpack::VersionedTensor* managed) {
    delete static_cast<LentTensor*>(managed->context);
  };
  lent->managed = {dlpack::kMajorVersion,
                   0,
                   lent.get(),
                   release,
                   0,
                   {tensor.data, device, index, tensor.ndim,
                    tensor.dtype == OPTIM_BF16 ? dlpack::kBfloat : dlpack::kFloat, bits, 1,
                    lent->shape.data(), lent->strides.data(), 0}};
  const Ref capsule = Ref::own(PyCapsule_New(&lent->managed, kUnconsumed, [](PyObject* self) {
    if (PyCapsule_IsValid(self, kUnconsumed) == 0) return;
    auto* managed = static_cast<dlpack::VersionedTensor*>(PyCapsule_GetPointer(self, kUnconsumed));
    managed->deleter(managed);
  }));
  std::ignore = lent.release();
  return Ref::own(Py_BuildValue("(O(ii))", capsule.get(), device, index));
}

// The caller of the library finds the exception.
template <typename Body>
bool succeeds(const Body& body) {
  const InPython in_python;
  try {
    body();
    return true;
  } catch (...) {
    raise_current_exception();
    return false;
  }
}

int32_t call_multiply(void* function, const optim_tensor* out, double alpha, const optim_tensor* a,
                      const optim_tensor* b, double beta, const optim_tensor* c) {
  const auto call = [&] {
    Ref::own(PyObject_CallFunction(static_cast<PyObject*>(function), "OdOOdO",
                                   lend_tensor(*out).get(), alpha, lend_tensor(*a).get(),
                                   lend_tensor(*b).get(), beta, lend_tensor(*c).get()));
  };
  return succeeds(call) ? 0 : 1;
}

}  // namespace

void Callbacks::join_sums_by(PyObject* join) {
  join_ = Ref::share(join);
  if (join == Py_None) return optim_set_joiner(optimizer_, {});
  optim_set_joiner(optimizer_, [this](double* sums, int64_t count, int how) {
    return succeeds([&] {
      const auto size = static_cast<Py_ssize_t>(count * sizeof(double));
      const Ref bytes =
          Ref::own(PyByteArray_FromStringAndSize(reinterpret_cast<char*>(sums), size));
      Ref::own(PyObject_CallFunction(join_.get(), "Oi", bytes.get(), how));
      std::memcpy(sums, PyByteArray_AsString(bytes.get()), size);
    });
  });
}

void Callbacks::exchange_by(PyObject* exchange) {
  exchange_ = Ref::share(exchange);
  if (exchange == Py_None) return optim_set_messenger(optimizer_, {});
  optim_set_messenger(optimizer_, [this](const std::vector<optim_message>& messages) {
    return succeeds([&] {
      const Ref list = Ref::own(PyList_New(0));
      for (const auto& [rank, sends, tensor] : messages) {
        append(list,
               Ref::own(Py_BuildValue("(LOO)", static_cast<long long>(rank),
                                      sends ? Py_True : Py_False, lend_tensor(*tensor).get())));
      }
      Ref::own(PyObject_CallFunctionObjArgs(exchange_.get(), list.get(), nullptr));
    });
  });
}

void Callbacks::multiply_by(int32_t device, optim_dtype dtype, PyObject* multiply) {
  check(optim_set_multiply(optimizer_, device, dtype, multiply == Py_None ? nullptr : call_multiply,
                           multiply));
  multiply_.at(device) = Ref::share(multiply);
}

}  // namespace optim::python
