// A PyTorch optimizer's `state`, bound as the caller's memory.
#pragma once

#include "bindings/python/native/tensors.h"

#include <vector>

namespace optim::python {

// Lives for one call, and keeps the state tensors alive for that long. Other code may rewrite
// `state` at any time, so nothing is carried from one call to the next.
class StateBinding {
 public:
  // Binds every slot of every parameter to `state[param][slot]`, or forgets it if there is none.
  StateBinding(optim_optimizer* optimizer, PyObject* state, PyObject* params, PyObject* names);
  StateBinding(const StateBinding&) = delete;

  // The (parameter, slot) numbers that must be made, converted or dropped before a call that takes
  // in `gradients`, which may be null. It may update, or add to the window whatever its length.
  PyObject* unready(const Tensors* gradients, bool updates, bool accumulates) const;

  // Keeps a slot's new tensor alive, and lets the old one go.
  void hold(int64_t param, int64_t slot, PyObject* tensor);

  // The parameters that have been updated since they were bound.
  PyObject* updated() const;

 private:
  enum class Kind { kStep, kMoment, kResidual, kGradSum, kGradCount };
  struct Slot {
    const char* name;
    Ref key;
    Kind kind;

    bool is_moment() const { return kind == Kind::kMoment; }
    bool accumulates() const { return kind == Kind::kGradSum || kind == Kind::kGradCount; }
  };
  struct Counts {
    int64_t steps = 0;
    bool in_window = false;
  };

  static Kind kind_of(const optim_slot_info& slot);
  void collect(const std::vector<Ref>& entries);
  void bind(int64_t param, class Viewer& viewer);
  optim_slot_info slot_info(int64_t param, int64_t slot) const;
  int64_t steps(int64_t param) const;

  optim_optimizer* optimizer_;
  Ref params_;
  std::vector<Slot> slots_;
  std::vector<Counts> counts_;
  std::vector<Ref> tensors_;  // By parameter, then slot.
};

}  // namespace optim::python
