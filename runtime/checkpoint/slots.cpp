#include "runtime/checkpoint/slots.h"

#include <algorithm>
#include <unordered_map>

#include "runtime/error.h"

namespace optim::checkpoint {
namespace {

struct Counts {
  double step, grad_count;
  bool has_grad_sum;
};

// Saving checks this too: a caller's slots may hold anything, and every file must load.
void check_counts(const Param& param, const Counts& counts, const Window::Contents& window) {
  check_counter(param, "step", counts.step);
  check_counter(param, "grad_count", counts.grad_count);
  if (counts.grad_count > static_cast<double>(window.count)) {
    refuse("slot 'grad_count' of parameter '", param.name, "' is ", counts.grad_count,
           ", but the window holds ", window.count, " micro-batches");
  }
  if (counts.grad_count > 0 && !counts.has_grad_sum) {
    refuse("parameter '", param.name, "' has a grad_count but no grad_sum");
  }
}

}  // namespace

bool is_saved(const Param& param, const Slot& slot, const SlotSpec& spec) {
  if (spec.accumulates()) return param.in_window();
  // A scalar stays marked fresh through updates, so the step count must agree.
  const bool may_be_unused = spec.kind == SlotKind::kMoment ||
                             (spec.is_scalar() && param.slots[Param::kStep].count() == 0);
  return slot.exists() && !(may_be_unused && slot.fresh);
}

std::vector<NamedTensor> slots_to_save(const Store& store, const Window::Contents& window) {
  std::vector<NamedTensor> tensors;
  for (const Param& param : store.params()) {
    check_counts(param,
                 {param.slots[Param::kStep].count(), param.slots[param.grad_count()].count(),
                  param.slots[param.grad_sum()].exists()},
                 window);
    for (size_t i = 0; const SlotSpec& spec : store.specs()) {
      const Slot& slot = param.slots[i++];
      if (is_saved(param, slot, spec)) {
        tensors.push_back({key_of(param.name, spec.name), slot.tensor()});
      }
    }
  }
  return tensors;
}

int64_t header_allowance(const Store& store, size_t groups) {
  // Bytes of JSON. The spare ones let another model's file get far enough for a better error.
  constexpr size_t kSpare = size_t{4} << 20;
  constexpr size_t kPerGroup = 1024;
  constexpr size_t kPerRecord = 128;
  constexpr size_t kPerNameByte = 7;  // Escaped twice.
  constexpr size_t kPerExtent = 20;
  size_t bytes = kSpare + kPerGroup * (groups + store.params().size());
  for (const Param& param : store.params()) {
    bytes += (param.slots.size() + 1) *
             (kPerRecord + kPerNameByte * param.name.size() + kPerExtent * param.shape.size());
  }
  return static_cast<int64_t>(bytes);
}

SlotLoader::SlotLoader(Reader& reader, Store& store, Placement& placement,
                       std::span<const SavedParam* const> saved, const Window::Contents& window)
    : reader_(reader),
      store_(store),
      placement_(placement),
      transfers_(store.params().size() * store.specs().size()) {
  find_entries();
  for (size_t i = 0; i < saved.size(); ++i) {
    const Param& param = store.params()[i];
    const std::span<Transfer> transfers = transfers_of(i);
    for (size_t slot = 0; slot < transfers.size(); ++slot) verify(param, slot, transfers[slot]);
    check_counts(param,
                 {transfers[Param::kStep].kept.count(), transfers[param.grad_count()].kept.count(),
                  transfers[param.grad_sum()].entry != nullptr},
                 window);
    // A residual continues the bits of one dtype, and means nothing beside another.
    if (saved[i]->dtype != to_string(param.format)) transfers[param.residual()] = {};
  }
  reader_.check_unchanged();
}

std::span<SlotLoader::Transfer> SlotLoader::transfers_of(size_t param) {
  const size_t slots = store_.specs().size();
  return std::span(transfers_).subspan(param * slots, slots);
}

void SlotLoader::find_entries() {
  std::unordered_map<std::string_view, const Entry*> unclaimed;
  for (const Entry& entry : reader_.entries()) unclaimed[entry.key] = &entry;
  for (size_t i = 0; const Param& param : store_.params()) {
    for (size_t slot = 0; slot < param.slots.size(); ++slot) {
      Transfer& transfer = transfers_[i++];
      const SlotSpec& spec = store_.specs()[slot];
      const auto found = unclaimed.extract(key_of(param.name, spec.name));
      if (found.empty()) continue;
      transfer.entry = found.mapped();
      transfer.format = store_.interpret(param, slot, transfer.entry->tensor()).format;
      if (spec.kind == SlotKind::kResidual && is_float(transfer.format)) {
        refuse("tensor '", transfer.entry->key, "' must have dtype i16 or i8");
      }
    }
  }
  if (!unclaimed.empty()) {
    refuse("tensor '", unclaimed.begin()->first, "' is no slot of any parameter");
  }
}

void SlotLoader::verify(const Param& param, size_t slot, Transfer& transfer) {
  if (transfer.entry == nullptr) return;
  const Slot& held = param.slots[slot];
  // A disk that the options no longer name may be the one that failed.
  const bool on_old_disk =
      is_on_disk(held.tensor().place) && held.pool() != &placement_.spare_pool(param, slot);
  if (store_.specs()[slot].is_scalar() || on_old_disk ||
      (held.owner() != Owner::kCaller && held.tensor().format != transfer.format)) {
    transfer.kept =
        store_.allocate(param, slot, placement_.spare_pool(param, slot), transfer.format);
  }
  reader_.verify(*transfer.entry, transfer.kept.tensor());
}

void SlotLoader::commit(std::span<const Group> groups) {
  for (size_t i = 0; Param& param : store_.params()) {
    for (size_t slot = 0; slot < param.slots.size(); ++slot) {
      commit(param, slot, transfers_[i++], groups[param.group]);
    }
  }
}

void SlotLoader::commit(Param& param, size_t slot, Transfer& transfer, const Group& options) {
  Slot& held = param.slots[slot];
  if (transfer.entry == nullptr) {
    store_.start_afresh(param, slot, options);
    return;
  }
  if (!transfer.kept.exists()) {
    reader_.read(*transfer.entry, transfer.format, held.tensor());
    reader_.check_unchanged();
  } else if (held.owner() == Owner::kCaller) {
    held.set_count(transfer.kept.count());
  } else {
    store_.replace(param, slot, std::move(transfer.kept));
  }
  held.fresh = false;
}

}  // namespace optim::checkpoint
