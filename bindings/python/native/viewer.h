// Finds the memory of any array that Python can hand us, without copying it.
#pragma once

#include <vector>

#include "bindings/python/native/torch_viewer.h"

namespace optim::python {

// Remembers the classes that it has met, so use one for a whole list.
class Viewer {
 public:
  void view(PyObject* object, Access access, View& out);

  // Null unless `object` is a PyTorch tensor. Valid until the next call.
  const TorchViewer* torch_viewer(PyObject* object) {
    for (const TorchViewer& known : torch_viewers_) {
      if (known.views(object)) return &known;
    }
    return meet(object);
  }

 private:
  const TorchViewer* meet(PyObject* object);

  std::vector<TorchViewer> torch_viewers_;
};

}  // namespace optim::python
