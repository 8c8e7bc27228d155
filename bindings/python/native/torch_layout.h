// Two facts about PyTorch's own structs, which it does not promise. They are checked against what
// it says of a real tensor, and only save time: without them, we ask.
#pragma once

#include "bindings/python/native/python_api.h"

#include <cstddef>
#include <cstdint>

namespace optim::python {

inline const char* word_of(const void* object, size_t word) {
  return static_cast<const char* const*>(object)[word];
}

class TorchLayout {
 public:
  // Null if the facts do not hold. The first `sample` settles it for the process.
  static const TorchLayout* find(const Ref& sample);

  static const char* impl_of(PyObject* tensor) { return word_of(tensor, kImplWord); }

  // Its dispatch keys, among which are the conjugate and negative bits.
  uint64_t keys_of(PyObject* tensor) const {
    return reinterpret_cast<const uint64_t*>(impl_of(tensor))[keys_word_];
  }

 private:
  static constexpr size_t kImplWord = 2;

  bool fit(const Ref& sample);

  size_t keys_word_ = 0;
};

}  // namespace optim::python
