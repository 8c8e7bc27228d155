#include "bindings/python/native/state_binding.h"

#include <algorithm>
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

const double* scalar_in(const dlpack::Tensor& tensor) {
  return reinterpret_cast<const double*>(static_cast<const char*>(tensor.data) +
                                         tensor.byte_offset);
}

double value_of(const double* scalar) { return scalar != nullptr ? *scalar : 0; }

}  // namespace

StateBinding::StateBinding(optim_optimizer* optimizer, PyObject* state, PyObject* params,
                           PyObject* names, PyObject* known)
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

  const auto for_each_param = [&](const auto& visit) {
    for (int64_t param = 0; param < std::ssize(counts_); ++param) {
      try {
        visit(param);
      } catch (const Refusal& refusal) {
        const Ref name = Ref::own(PySequence_GetItem(names, param));
        throw Refusal(refusal.type, "the state of " + repr(name.get()) + ": " + refusal.what());
      }
    }
  };
  Viewer viewer;
  Prefetcher prefetcher(tensors_, 2 * slots_.size());
  for_each_param([&](int64_t param) { survey(param, viewer, prefetcher); });
  if (known == Py_None || PyLong_AsUnsignedLongLongMask(known) != fingerprint()) {
    for_each_param([&](int64_t param) { bind(param, viewer); });
  }
  // Only now are these known to be f64s on the CPU. In a short loop, the scattered reads overlap.
  for (Counts& counts : counts_) {
    counts.steps_before = value_of(counts.step);
    counts.in_window = value_of(counts.micro_batches) > 0;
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
  Prefetcher prefetcher(entries, 8);
  for (size_t param = 0; param < entries.size(); ++param) {
    PyObject* entry = entries[param].get();
    if (entry == nullptr) continue;
    if (PyDict_Check(entry) == 0) throw Refusal(PyExc_TypeError, "a parameter's state is no dict");
    prefetcher.dicts_after(param);
    PyObject *key = nullptr, *value = nullptr;
    for (Py_ssize_t position = 0; PyDict_Next(entry, &position, &key, &value) != 0;) {
      if (const size_t slot = find_slot(key); slot < slots_.size()) {
        tensors_[param * slots_.size() + slot] = Ref::share(value);
      } else if (is_part_of_slot(key)) {
        throw Refusal(PyExc_TypeError, repr(key) + " belongs in a state dict");
      }
    }
  }
}

// Past the last, if the key is another's. Ours are interned, and so mostly known by their address.
size_t StateBinding::find_slot(PyObject* key) const {
  auto found = std::ranges::find(slots_, key, [](const Slot& slot) { return slot.key.get(); });
  if (found == slots_.end() && PyUnicode_Check(key)) {
    found = std::ranges::find_if(
        slots_, [&](const Slot& slot) { return PyUnicode_Compare(slot.key.get(), key) == 0; });
  }
  return found - slots_.begin();
}

bool StateBinding::is_part_of_slot(PyObject* key) const {
  const std::string text = str(key);
  return std::ranges::any_of(
      slots_, [&](const Slot& slot) { return text.starts_with(std::string(slot.name) + '.'); });
}

void StateBinding::survey(int64_t param, Viewer& viewer, Prefetcher& prefetcher) {
  Counts& counts = counts_[param];
  bool has_moments = false;
  for (int64_t number = 0; number < std::ssize(slots_); ++number) {
    const Slot& slot = slots_[number];
    const size_t index = param * slots_.size() + number;
    PyObject* value = tensors_[index].get();
    if (value == nullptr) continue;
    has_moments |= slot.is_moment();
    counts.has_accumulator |= slot.accumulates();
    fingerprint_.add(index);

    const TorchViewer* torch = viewer.torch_viewer(value);
    if (torch == nullptr) {
      if (slot_info(param, number).owner != OPTIM_OWNER_LIBRARY) {
        throw Refusal(PyExc_TypeError, repr(slot.key.get()) + " is not a tensor");
      }
      counts.stand_ins |= 1U << number;
      tensors_[index] = {};  // It refers to our owner, in a cycle that Python could not see.
      continue;
    }
    prefetcher.tensors_after(index, torch->known_type());
    const dlpack::Tensor memory = torch->describe(value);
    fingerprint_.add(memory);
    if (slot.kind == Kind::kStep) counts.step = scalar_in(memory);
    if (slot.kind == Kind::kGradCount) counts.micro_batches = scalar_in(memory);
    if (dlpack::is_cuda(memory.device_type)) {
      fingerprint_.add(reinterpret_cast<uintptr_t>(torch->stream_of(memory)));
      places_.resize(tensors_.size());
      places_[index] = {OPTIM_DEVICE_CUDA, memory.device_id};
    }
  }
  if (has_moments && counts.step == nullptr) {
    throw Refusal(PyExc_ValueError, "it has moments but no step");
  }
}

void StateBinding::bind(int64_t param, Viewer& viewer) {
  View view;
  for (size_t number = 0; number < slots_.size(); ++number) {
    if ((counts_[param].stand_ins >> number & 1) != 0) continue;
    PyObject* value = tensors_[param * slots_.size() + number].get();
    if (value != nullptr) viewer.torch_viewer(value)->view_memory(value, view);
    check(optim_bind_state(optimizer_, param, slots_[number].name,
                           value != nullptr ? &view.tensor : nullptr));
  }
}

PyObject* StateBinding::misplaced(const Tensors& params) const {
  Ref found = Ref::own(PyList_New(0));
  if (places_.empty() && !params.any_on_gpu()) return found.release();
  for (size_t index = 0; index < tensors_.size(); ++index) {
    const auto param = static_cast<Py_ssize_t>(index / slots_.size());
    const Slot& slot = slots_[index % slots_.size()];
    if (slot.scalar || tensors_[index].get() == nullptr || params.dtype(param) == OPTIM_NONE)
      continue;
    const optim_tensor& weight = params.data()[param];
    if ((places_.empty() ? Place() : places_[index]) != Place{weight.device, weight.device_index}) {
      append(found, Ref::own(Py_BuildValue("(nO)", param, slot.key.get())));
    }
  }
  return found.release();
}

PyObject* StateBinding::unready(const Tensors* gradients, bool updates, bool accumulates) const {
  Ref found = Ref::own(PyList_New(0));
  if (counts_.empty()) return found.release();
  // Whether the window is used is the same for all parameters.
  const auto sum = std::ranges::find(slots_, Kind::kGradSum, &Slot::kind) - slots_.begin();
  accumulates = accumulates || slot_info(0, sum).needed != 0;
  for (int64_t param = 0; param < std::ssize(counts_); ++param) {
    const bool has_gradient = gradients != nullptr && gradients->dtype(param) != OPTIM_NONE;
    if (!has_gradient && !counts_[param].in_window) continue;
    for (int64_t slot = 0; slot < std::ssize(slots_); ++slot) {
      if ((updates || slots_[slot].accumulates()) && is_unready(param, slot, accumulates)) {
        append(found, Ref::own(Py_BuildValue("(LL)", static_cast<long long>(param),
                                             static_cast<long long>(slot))));
      }
    }
  }
  return found.release();
}

bool StateBinding::is_unready(int64_t param, int64_t number, bool accumulates) const {
  const Slot& slot = slots_[number];
  const Counts& counts = counts_[param];
  if (slot.kind == Kind::kStep) return counts.step == nullptr;
  if (slot.accumulates() && !accumulates && !counts.has_accumulator) return false;

  const optim_slot_info info = slot_info(param, number);
  if (slot.accumulates() ? accumulates : info.needed != 0) return info.ready == 0;
  // Moments stay while unused, as in torch.optim: momentum may be turned on again.
  const bool stays = slot.is_moment() || (slot.accumulates() && counts.in_window);
  return info.owner != OPTIM_OWNER_NONE && !stays;
}

void StateBinding::hold(int64_t param, int64_t slot, PyObject* tensor) {
  tensors_.at(param * slots_.size() + slot) = Ref::share(tensor);
  if (slots_.at(slot).kind != Kind::kStep) return;
  counts_[param].step = scalar_in(TorchViewer(Ref::share(tensor)).describe(tensor));
}

PyObject* StateBinding::updated() const {
  Ref found = Ref::own(PyList_New(0));
  for (int64_t param = 0; param < std::ssize(counts_); ++param) {
    if (value_of(counts_[param].step) != counts_[param].steps_before) {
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
