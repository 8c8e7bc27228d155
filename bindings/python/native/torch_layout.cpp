#include "bindings/python/native/torch_layout.h"

namespace optim::python {

const TorchLayout* TorchLayout::find(const Ref& sample) {
  // Not initialised by a call: Python can drop the GIL under a static's guard.
  static TorchLayout layout;
  static bool tried = false, fits = false;
  if (!std::exchange(tried, true)) fits = layout.fit(sample);
  return fits ? &layout : nullptr;
}

bool TorchLayout::fit(const Ref& sample) try {
  constexpr size_t kMostWords = 26;  // PyTorch asserts that a TensorImpl has no more.
  if (PyLong_AsVoidPtr(sample.attr("_cdata").get()) != impl_of(sample.get())) return false;
  const Ref ask = import_module("torch._C").attr("_dispatch_keys");
  const Ref keys = Ref::own(PyObject_CallFunctionObjArgs(ask.get(), sample.get(), nullptr));
  const Ref bits = Ref::own(PyObject_CallMethod(keys.get(), "raw_repr", nullptr));
  for (keys_word_ = 0; keys_word_ < kMostWords; ++keys_word_) {
    if (keys_of(sample.get()) == PyLong_AsUnsignedLongLongMask(bits.get())) return true;
  }
  return false;
} catch (const PendingError&) {
  PyErr_Clear();
  return false;
}

}  // namespace optim::python
