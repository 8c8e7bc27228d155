// PyTorch's tensors, through DLPack's C exchange API: no allocation, and nothing linked.
#pragma once

#include "bindings/python/native/view.h"

namespace optim::python {

// Views the tensors of one class. Those on a GPU get PyTorch's current stream of their device.
class TorchViewer {
 public:
  static bool handles(const Ref& type) { return type.has("__torch_dispatch__"); }

  explicit TorchViewer(const Ref& sample);

  bool views(PyObject* object) const {
    return reinterpret_cast<PyObject*>(Py_TYPE(object)) == type_.get();
  }

  // False for a subclass that intercepts operators, whose memory need not hold its values. Its
  // tensors cannot be viewed.
  bool is_plain() const { return intercepted_ == nullptr; }

  // As PyTorch tells it, if it is dense. The shape and strides last until Python next runs.
  bool describe(PyObject* tensor, dlpack::Tensor& out) const;
  void* stream_of(const dlpack::Tensor& source) const;

  // The tensor's memory, whatever its conjugate and negative bits say.
  void view_memory(PyObject* tensor, View& out) const { view(tensor, out); }

  // The tensor's values. Those bits are resolved in a copy, or refused if it is to be written.
  void view_values(PyObject* tensor, Access access, View& out) const;

 private:
  bool is_lazy(PyObject* tensor, const dlpack::Tensor& source) const;
  dlpack::Tensor view(PyObject* tensor, View& out) const;

  Ref type_;
  const dlpack::ExchangeApi* api_;
  const char* intercepted_;  // The hook by which.
  Ref is_neg_ = type_.attr("is_neg");
  // The last answer, since a viewer serves one call.
  mutable int32_t stream_device_ = -1;
  mutable void* stream_ = nullptr;
};

}  // namespace optim::python
