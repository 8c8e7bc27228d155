// PyTorch's tensors, through DLPack's C exchange API: no allocation, and nothing linked.
#pragma once

#include "bindings/python/native/view.h"

namespace optim::python {

// Views the tensors of one class. Those on a GPU get PyTorch's current stream of their device.
class TorchViewer {
 public:
  static bool handles(const Ref& type) { return type.has("__torch_dispatch__"); }

  // Refuses a subclass that intercepts operators: its memory need not hold its values.
  explicit TorchViewer(Ref type);

  bool views(PyObject* object) const {
    return reinterpret_cast<PyObject*>(Py_TYPE(object)) == type_.get();
  }

  // The tensor's memory, whatever its conjugate and negative bits say.
  void view_memory(PyObject* tensor, View& out) const;

  // The tensor's values. Those bits are resolved in a copy, or refused if it is to be written.
  void view_values(PyObject* tensor, Access access, View& out) const;

 private:
  dlpack::Tensor describe(PyObject* tensor) const;
  void fill(const dlpack::Tensor& source, PyObject* tensor, View& out) const;

  Ref type_, is_neg_, is_conj_;
  const dlpack::ExchangeApi* api_;
};

}  // namespace optim::python
