// One array, described for the C API.
#pragma once

#include "bindings/python/native/python_api.h"

#include <array>

#include "bindings/python/native/foreign_abi.h"

namespace optim::python {

enum class Access { kRead, kWrite };

// `tensor` points into the view itself, which therefore never moves.
struct View {
  View() = default;
  View(const View&) = delete;
  View& operator=(const View&) = delete;

  // Complex elements become pairs of reals along a last axis. False if the dtype is none of ours.
  bool assign(const dlpack::Tensor& source, void* stream = nullptr);

  // Reads the bytes held so far as another dtype and shape.
  void reinterpret(optim_dtype dtype, PyObject* extents);

  optim_tensor tensor = OPTIM_NO_TENSOR;
  Ref owner;  // Keeps the memory alive.
  std::array<int64_t, OPTIM_MAX_NDIM> shape, strides;
};

void require_axes(int64_t ndim);
[[noreturn]] void refuse_dtype(const Ref& array);
[[noreturn]] void refuse_read_only();

}  // namespace optim::python
