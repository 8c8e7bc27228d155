// A PyTorch optimizer's `state`, as one call finds it.
#pragma once

#include "bindings/python/native/python_api.h"

#include <vector>

namespace optim::python {

// Other code may rewrite the state at any time, so each call looks at every tensor anew. This keeps
// those tensors alive for as long as the library may use them.
class TorchState {
 public:
  // `shards` are the tensors that the slots of `params` go beside; the first is the optimizer's
  // parameter number `first`. `names` are those of the slots.
  TorchState(PyObject* state, PyObject* params, PyObject* shards, int64_t first, PyObject* names);
  TorchState(const TorchState&) = delete;

  // Eight bytes for each parameter. They change if it is another object, or if any of its slots has
  // another address, device, dtype, shape or strides.
  PyObject* fingerprints() const;

  // Once the call has returned. These may refer to the optimizer, in a cycle that Python cannot see.
  void drop_entries();

#ifndef SWIG
  PyObject* shard(int64_t param) const;
  // Lets go of a slot's tensor and takes it out of the state, if it is on the CPU.
  void free_early(int64_t param, int64_t slot);
#endif

 private:
  void find_entries(PyObject* state, PyObject* params);
  void find_slots(size_t index);
  void survey(size_t index, size_t slot, class Viewer& viewer);

  int64_t first_;
  Ref shards_;
  Ref key_name_ = intern("_key");
  std::vector<Ref> names_;
  std::vector<Ref> entries_;
  std::vector<Ref> tensors_;  // By parameter, then slot.
  std::vector<uint64_t> fingerprints_;
};

}  // namespace optim::python
