// A PyTorch optimizer's `state`, bound as the caller's memory.
#pragma once

#include "bindings/python/native/tensors.h"

#include <vector>

#include "bindings/python/native/fingerprint.h"

namespace optim::python {

// Serves one call, and keeps the state tensors alive until its outcome is known. Other code may
// rewrite `state` at any time, so each call looks at every tensor anew.
class StateBinding {
 public:
  // Binds every slot of every parameter to `state[param][slot]`, or forgets it if there is none.
  // A slot that the library owns stays as it is if that is a stand-in, and no tensor.
  // `known` is None, or the fingerprint of what is bound already, which is then not bound again.
  StateBinding(optim_optimizer* optimizer, PyObject* state, PyObject* params, PyObject* names,
               PyObject* known);
  StateBinding(const StateBinding&) = delete;

  // Of each slot's address, device, dtype, shape and strides, as they were bound.
  unsigned long long fingerprint() const { return fingerprint_.value(); }

  // The (parameter, slot) numbers that must be made, converted or dropped before a call that takes
  // in `gradients`, which may be null. It may update, or add to the window whatever its length.
  PyObject* unready(const Tensors* gradients, bool updates, bool accumulates) const;

  // The (parameter, slot name) of each tensor that lies on another device than its parameter.
  PyObject* misplaced(const Tensors& params) const;

  // Keeps a slot's new tensor alive, and lets the old one go.
  void hold(int64_t param, int64_t slot, PyObject* tensor);

  // The parameters that have been updated since they were bound, unless the step is yet to prove
  // skipped. It asks the library nothing, as that would wait for the GPU.
  PyObject* updated() const;

 private:
  enum class Kind { kStep, kMoment, kResidual, kGradSum, kGradCount };
  struct Slot {
    const char* name;
    Ref key;
    Kind kind;
    bool scalar;

    bool is_moment() const { return kind == Kind::kMoment; }
    bool accumulates() const { return kind == Kind::kGradSum || kind == Kind::kGradCount; }
  };
  struct Place {
    optim_device device = OPTIM_DEVICE_CPU;
    int64_t index = 0;

    bool operator==(const Place&) const = default;
  };
  struct Counts {
    const double* step = nullptr;
    const double* micro_batches = nullptr;
    double steps_before = 0;
    unsigned stand_ins = 0;  // A bit for each slot.
    bool in_window = false;
    bool has_accumulator = false;
  };

  static Kind kind_of(const optim_slot_info& slot);
  void collect(const std::vector<Ref>& entries);
  size_t find_slot(PyObject* key) const;
  bool is_part_of_slot(PyObject* key) const;
  void survey(int64_t param, class Viewer& viewer, class Prefetcher& prefetcher);
  void bind(int64_t param, class Viewer& viewer);
  bool is_unready(int64_t param, int64_t number, bool accumulates) const;
  optim_slot_info slot_info(int64_t param, int64_t slot) const;

  optim_optimizer* optimizer_;
  Ref params_;
  Fingerprint fingerprint_;
  std::vector<Slot> slots_;
  std::vector<Counts> counts_;
  std::vector<Ref> tensors_;   // By parameter, then slot.
  std::vector<Place> places_;  // Likewise, but empty while all are on the CPU.
};

}  // namespace optim::python
