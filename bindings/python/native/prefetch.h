// A step sweeps the caches, so the next finds every Python object cold. Waiting for each in turn
// costs as much as updating a small tensor.
#pragma once

#include "bindings/python/native/python_api.h"

#include <span>

namespace optim::python {

// Which word of an object points to its body. Should that change, only speed is lost.
enum class Body : size_t { kTensorImpl = 2, kDictKeys = 4 };

// For a loop whose object at `index` is of that kind: asks for a later object, and for the body of
// a nearer one of the same class. Others may be null.
// Left to itself, GCC finds that the function has no effect and drops the call.
[[gnu::always_inline]] inline void prefetch_ahead(std::span<const Ref> objects, size_t index,
                                                  Body kind, size_t distance) {
  constexpr size_t kLineBytes = 64, kBodyLines = 3;
  if (index + 2 * distance >= objects.size()) return;
  __builtin_prefetch(objects[index + 2 * distance].get());
  PyObject* near = objects[index + distance].get();
  if (near == nullptr || Py_TYPE(near) != Py_TYPE(objects[index].get())) return;
  const char* body = reinterpret_cast<const char**>(near)[static_cast<size_t>(kind)];
  for (size_t line = 0; line < kBodyLines; ++line) __builtin_prefetch(body + line * kLineBytes);
}

}  // namespace optim::python
