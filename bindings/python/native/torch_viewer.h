// PyTorch's tensors, through DLPack's C exchange API: no allocation, and nothing linked.
#pragma once

#include <optional>

#include "bindings/python/native/torch_layout.h"
#include "bindings/python/native/view.h"

namespace optim::python {

// Views the tensors of one class. Those on a GPU get PyTorch's current stream of their device.
class TorchViewer {
 public:
  static bool handles(const Ref& type) { return type.has("__torch_dispatch__"); }

  // Refuses a subclass that intercepts operators: its memory need not hold its values.
  explicit TorchViewer(const Ref& sample);

  bool views(PyObject* object) const {
    return reinterpret_cast<PyObject*>(Py_TYPE(object)) == type_.get();
  }

  // The class, if a Prefetcher may look inside its objects; or else null.
  const PyTypeObject* known_type() const {
    return layout_ != nullptr ? reinterpret_cast<const PyTypeObject*>(type_.get()) : nullptr;
  }

  // As PyTorch tells it. The shape and strides last until Python next runs.
  dlpack::Tensor describe(PyObject* tensor) const;
  void* stream_of(const dlpack::Tensor& source) const;

  // The tensor's memory, whatever its conjugate and negative bits say.
  void view_memory(PyObject* tensor, View& out) const;

  // The tensor's values. Those bits are resolved in a copy, or refused if it is to be written.
  void view_values(PyObject* tensor, Access access, View& out) const;

 private:
  bool is_lazy(PyObject* tensor) const;

  Ref type_;
  const dlpack::ExchangeApi* api_;
  const TorchLayout* layout_;
  mutable std::optional<uint64_t> plain_keys_;  // Of the last tensor that was not lazy.
};

}  // namespace optim::python
