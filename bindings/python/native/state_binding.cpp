#include "bindings/python/native/state_binding.h"

#include <string_view>

#include "bindings/python/native/prefetch.h"
#include "bindings/python/native/viewer.h"

namespace optim::python {
namespace {

// Null if the key is missing. The result is borrowed.
PyObject* lookup(PyObject* dict, PyObject* key) {
  PyObject* value = PyDict_GetItemWithError(dict, key);
  if (value == nullptr && PyErr_Occurred() != nullptr) throw PendingError{};
  return value;
}

// Each parameter's dict, or null. Hashing a tensor runs Python code, but state is usually in its
// parameters' order, so walking beside them finds most entries without it.
std::vector<Ref> find_entries(PyObject* state, const Ref& params) {
  std::vector<Ref> entries(PyTuple_Size(params.get()));
  Py_ssize_t position = 0;
  for (Py_ssize_t index = 0; Ref& found : entries) {
    PyObject *param = PyTuple_GetItem(params.get(), index++), *key = nullptr, *entry = nullptr;
    Py_ssize_t next = position;
    if (PyDict_Next(state, &next, &key, &entry) == 0 || key != param) entry = lookup(state, param);
    if (entry == nullptr) continue;
    found = Ref::share(entry);
    position = next;
  }
  return entries;
}

// For a slot that the library has accepted, which makes it an f64 on the CPU.
const double* scalar_in(const View& view) { return static_cast<const double*>(view.tensor.data); }

}  // namespace

StateBinding::StateBinding(optim_optimizer* optimizer, PyObject* state, PyObject* params,
                           PyObject* names)
    : optimizer_(optimizer), params_(Ref::own(PySequence_Tuple(params))) {
  if (PyDict_Check(state) == 0) throw Refusal(PyExc_TypeError, "the state is not a dict");
  counts_.resize(PyTuple_Size(params_.get()));
  if (counts_.empty()) return;

  int64_t slot_count = 0;
  check(optim_slot_count(optimizer, &slot_count));
  for (int64_t slot = 0; slot < slot_count; ++slot) {
    const optim_slot_info info = slot_info(0, slot);
    slots_.push_back(
        {info.name, intern(info.name), kind_of(info), info.layout == OPTIM_LAYOUT_SCALAR});
  }
  collect(find_entries(state, params_));

  Viewer viewer;
  for (int64_t param = 0; param < std::ssize(counts_); ++param) {
    try {
      bind(param, viewer);
    } catch (const Refusal& refusal) {
      const Ref name = Ref::own(PySequence_GetItem(names, param));
      throw Refusal(refusal.type, "the state of " + repr(name.get()) + ": " + refusal.what());
    }
  }
}

StateBinding::Kind StateBinding::kind_of(const optim_slot_info& slot) {
  const bool scalar = slot.layout == OPTIM_LAYOUT_SCALAR;
  if (slot.accumulates != 0) return scalar ? Kind::kGradCount : Kind::kGradSum;
  if (std::string_view(slot.name) == "step") return Kind::kStep;
  return std::string_view(slot.name) == "residual" ? Kind::kResidual : Kind::kMoment;
}

void StateBinding::collect(const std::vector<Ref>& entries) {
  tensors_.resize(entries.size() * slots_.size());
  places_.resize(tensors_.size());
  for (size_t param = 0; param < entries.size(); ++param) {
    PyObject* entry = entries[param].get();
    if (entry == nullptr) continue;
    if (PyDict_Check(entry) == 0) throw Refusal(PyExc_TypeError, "a parameter's state is no dict");
    prefetch_ahead(entries, param, Body::kDictKeys, 8);
    Py_ssize_t unseen = PyDict_Size(entry);
    for (size_t slot = 0; slot < slots_.size() && unseen > 0; ++slot) {
      if (PyObject* value = lookup(entry, slots_[slot].key.get())) {
        tensors_[param * slots_.size() + slot] = Ref::share(value);
        --unseen;
      }
    }
  }
}

void StateBinding::bind(int64_t param, Viewer& viewer) {
  Counts& counts = counts_[param];
  bool has_moments = false;
  View view;
  for (size_t next = param * slots_.size(); const Slot& slot : slots_) {
    const size_t index = next++;
    PyObject* value = tensors_[index].get();
    if (value == nullptr) {
      check(optim_bind_state(optimizer_, param, slot.name, nullptr));
      continue;
    }
    const TorchViewer* torch = viewer.torch_viewer(value);
    if (torch == nullptr) {
      if (slot_info(param, static_cast<int64_t>(index % slots_.size())).owner !=
          OPTIM_OWNER_LIBRARY) {
        throw Refusal(PyExc_TypeError, repr(slot.key.get()) + " is not a tensor");
      }
      has_moments |= slot.is_moment();
      tensors_[index] = {};  // It refers to our owner, in a cycle that Python could not see.
      continue;
    }
    prefetch_ahead(tensors_, index, Body::kTensorImpl, 2 * slots_.size());
    torch->view_memory(value, view);
    check(optim_bind_state(optimizer_, param, slot.name, &view.tensor));

    has_moments |= slot.is_moment();
    if (!slot.scalar) places_[index].emplace(view.tensor);
    if (slot.kind == Kind::kStep) counts.step = scalar_in(view);
    if (slot.kind == Kind::kGradCount) counts.in_window = *scalar_in(view) > 0;
  }
  if (has_moments && counts.step == nullptr) {
    throw Refusal(PyExc_ValueError, "it has moments but no step");
  }
  counts.steps_before = counts.steps();
}

PyObject* StateBinding::misplaced(const Tensors& params) const {
  Ref found = Ref::own(PyList_New(0));
  for (size_t index = 0; index < places_.size(); ++index) {
    const auto param = static_cast<Py_ssize_t>(index / slots_.size());
    const std::optional<Place>& place = places_[index];
    if (place && params.dtype(param) != OPTIM_NONE && *place != Place(params.data()[param])) {
      append(found,
             Ref::own(Py_BuildValue("(nO)", param, slots_[index % slots_.size()].key.get())));
    }
  }
  return found.release();
}

PyObject* StateBinding::unready(const Tensors* gradients, bool updates, bool accumulates) const {
  Ref found = Ref::own(PyList_New(0));
  for (int64_t param = 0; param < std::ssize(counts_); ++param) {
    const bool has_gradient = gradients != nullptr && gradients->dtype(param) != OPTIM_NONE;
    if (!has_gradient && !counts_[param].in_window) continue;
    for (int64_t slot = 0; slot < std::ssize(slots_); ++slot) {
      if (!slots_[slot].accumulates() && !updates) continue;
      const optim_slot_info info = slot_info(param, slot);
      const bool used = info.needed != 0 || (slots_[slot].accumulates() && accumulates);
      // Moments stay while unused, as in torch.optim: momentum may be turned on again.
      const bool stale = !used && info.owner != OPTIM_OWNER_NONE && !slots_[slot].is_moment() &&
                         !(slots_[slot].accumulates() && counts_[param].in_window);
      if ((used && info.ready == 0) || stale) {
        append(found, Ref::own(Py_BuildValue("(LL)", static_cast<long long>(param),
                                             static_cast<long long>(slot))));
      }
    }
  }
  return found.release();
}

void StateBinding::hold(int64_t param, int64_t slot, PyObject* tensor) {
  tensors_.at(param * slots_.size() + slot) = Ref::share(tensor);
  if (slots_.at(slot).kind != Kind::kStep) return;
  View view;
  Viewer().view(tensor, Access::kRead, view);
  counts_[param].step = scalar_in(view);
}

PyObject* StateBinding::updated() const {
  Ref found = Ref::own(PyList_New(0));
  for (int64_t param = 0; param < std::ssize(counts_); ++param) {
    if (counts_[param].steps() != counts_[param].steps_before) {
      append(found, Ref::share(PyTuple_GetItem(params_.get(), param)));
    }
  }
  return found.release();
}

optim_slot_info StateBinding::slot_info(int64_t param, int64_t slot) const {
  OPTIM_INIT(optim_slot_info, info);
  check(optim_get_slot(optimizer_, param, slot, &info));
  return info;
}

}  // namespace optim::python
