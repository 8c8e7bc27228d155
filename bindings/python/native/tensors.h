// A Python list of arrays as the C API's array of tensors.
#pragma once

#include "bindings/python/native/python_api.h"

#include <vector>

namespace optim::python {

// Keeps the arrays alive and copies their shapes, so it can be read without the GIL.
class Tensors {
 public:
  // None stands for a missing tensor. Errors call an array by `role` and its entry in `names`.
  Tensors(PyObject* arrays, bool writable, const char* role, PyObject* names);
  Tensors(const Tensors&) = delete;

  int64_t size() const { return static_cast<int64_t>(tensors_.size()); }
  optim_dtype dtype(int64_t index) const { return tensors_.at(index).dtype; }
  PyObject* shape(int64_t index) const;
  PyObject* missing() const;  // A list of their numbers.

#ifndef SWIG
  const optim_tensor* data() const { return tensors_.empty() ? &kNone : tensors_.data(); }
#endif

 private:
  static constexpr optim_tensor kNone = OPTIM_NO_TENSOR;  // To the C API, null is not "empty".

  std::vector<optim_tensor> tensors_;
  std::vector<int64_t> axes_;  // Each tensor's shape, then its strides.
  std::vector<Ref> owners_;
};

}  // namespace optim::python
