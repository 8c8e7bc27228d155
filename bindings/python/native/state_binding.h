// A PyTorch optimizer's `state`, bound as the caller's memory.
#pragma once

#include "bindings/python/native/tensors.h"

#include <optional>
#include <vector>

namespace optim::python {

// Serves one call, and keeps the state tensors alive until its outcome is known. Other code may
// rewrite `state` at any time, so nothing is carried from one call to the next.
class StateBinding {
 public:
  // Binds every slot of every parameter to `state[param][slot]`, or forgets it if there is none.
  // A slot that the library owns stays as it is if that is a stand-in, and no tensor.
  StateBinding(optim_optimizer* optimizer, PyObject* state, PyObject* params, PyObject* names);
  StateBinding(const StateBinding&) = delete;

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
    optim_device device;
    int64_t index;

    explicit Place(const optim_tensor& tensor)
        : device(tensor.device), index(tensor.device_index) {}
    bool operator==(const Place&) const = default;
  };
  struct Counts {
    const double* step = nullptr;
    double steps_before = 0;
    bool in_window = false;

    double steps() const { return step != nullptr ? *step : 0; }
  };

  static Kind kind_of(const optim_slot_info& slot);
  void collect(const std::vector<Ref>& entries);
  void bind(int64_t param, class Viewer& viewer);
  optim_slot_info slot_info(int64_t param, int64_t slot) const;

  optim_optimizer* optimizer_;
  Ref params_;
  std::vector<Slot> slots_;
  std::vector<Counts> counts_;
  std::vector<Ref> tensors_;                  // By parameter, then slot.
  std::vector<std::optional<Place>> places_;  // Likewise, and none for a scalar.
};

}  // namespace optim::python
