#include "runtime/engine/convert.h"
#include "runtime/error.h"
#include "runtime/optimizer/optimizer.h"

namespace optim {
namespace {

void check_holdable(const SlotSpec& spec, const Tensor& memory) {
  if (spec.kind == SlotKind::kResidual && is_float(memory.format)) {
    refuse("slot 'residual' must have dtype i16 or i8, not ", to_string(memory.format));
  }
}

bool any_changes_width(const Store& store, std::span<const Group> groups) {
  for (const Param& param : store.params()) {
    for (size_t slot = Param::kFirstMoment; slot <= param.residual(); ++slot) {
      const Slot& held = param.slots[slot];
      const Format wanted = store.wanted_format(param, slot, groups[param.group]);
      if (held.owner() == Owner::kLibrary && !held.holds(wanted)) return true;
    }
  }
  return false;
}

}  // namespace

// In the format that the options call for.
void Optimizer::move_to_library(Param& param, size_t slot) {
  const Format format = store_.wanted_format(param, slot, options_of(param));
  if (param.slots[slot].owner() == Owner::kLibrary && param.slots[slot].tensor().format == format)
    return;
  store_.move_to_library(param, slot, options_of(param), placement_.spare_pool(param, slot),
                         format);
}

void Optimizer::bind_state(int64_t index, std::string_view name, const Tensor& memory) {
  Param& target = mutable_param(index);
  const size_t slot = store_.find_slot(name);
  if (!memory.present()) {
    store_.forget(target, slot);
    return;
  }
  check_holdable(store_.specs()[slot], memory);
  store_.bind(target, slot, store_.interpret(target, slot, memory));
}

void Optimizer::move_state(int64_t index, std::string_view name, const Tensor& memory) {
  Param& target = mutable_param(index);
  const size_t slot = store_.find_slot(name);
  if (!memory.present()) {
    if (Queue* queue = target.slots[slot].tensor().queue()) target.home = queue;
    move_to_library(target, slot);
    return;
  }
  check_holdable(store_.specs()[slot], memory);
  store_.move_to_caller(target, slot, store_.interpret(target, slot, memory), options_of(target));
}

void Optimizer::read_state(int64_t index, std::string_view name, const Tensor& out) const {
  const Param& source = param(index);
  const size_t slot = store_.find_slot(name);
  store_.read(source, slot, store_.interpret(source, slot, out), options_of(source));
}

void Optimizer::write_state(int64_t index, std::string_view name, const Tensor& values) {
  Param& target = mutable_param(index);
  const size_t slot = store_.find_slot(name);
  const SlotSpec& spec = store_.specs()[slot];
  check_holdable(spec, values);
  Slot source;
  source.borrow(store_.interpret(target, slot, values));
  if (spec.is_count()) check_counter(target, spec.name, source.count());

  if (Slot& held = target.slots[slot]; held.owner() == Owner::kCaller) {
    require_disjoint({held.tensor()}, {source.tensor()}, "the slot and its new values");
    copy(source.tensor(), held.tensor());
    held.fresh = false;
    return;
  }
  const Format wanted = store_.wanted_format(target, slot, options_of(target));
  Slot written = store_.allocate(target, slot, placement_.spare_pool(target, slot), wanted);
  copy(source.tensor(), written.tensor());
  store_.replace(target, slot, std::move(written));
}

void Optimizer::check_master(const Param& param, const Tensor& weight, const Tensor& master) {
  check_matches(param, weight);
  if (!is_float(master.format)) refuse("a master weight must have a float dtype");
  check_shape(param, master, "master weight");
}

void Optimizer::read_master(int64_t index, const Tensor& given, const Tensor& master) const {
  const Param& source = param(index);
  const Tensor& weight = source.parked.exists() ? source.parked.tensor() : given;
  check_master(source, weight, master);
  const bool kept = next_step_uses(source, source.residual());
  const Tensor residual = kept ? source.slots[source.residual()].tensor() : Tensor{};
  require_disjoint({master}, {weight, residual}, "the weight and its master");
  convert(weight, {weight, residual}, master);
}

void Optimizer::write_master(int64_t index, const Tensor& weight, const Tensor& master) {
  Param& target = mutable_param(index);
  if (target.parked.exists()) {
    fail(Fault::kState, "parameter '", target.name, "' is parked: fetch it before it is written");
  }
  check_master(target, weight, master);
  const size_t slot = target.residual();
  const Slot& residual = target.slots[slot];
  require_disjoint({weight, residual.tensor()}, {master}, "the weight and its master");
  const bool kept = next_step_uses(target, slot);
  target.home = weight.queue();
  if (kept && residual.owner() != Owner::kCaller) move_to_library(target, slot);
  convert(weight, master, {weight, kept ? residual.tensor() : Tensor{}});
}

// One slot at a time, so that a change of width needs little more than the larger of the states.
//
// A GPU's slab is freed only when all its slots have left. So there, those that keep their width
// move out too, and Placement::arrange() then packs them all into new slabs.
void Optimizer::settle_precision() {
  if (precision_.phase() == Precision::Phase::kSettled) return;
  const bool repacks = !placement_.offloads() && any_changes_width(store_, groups_);
  for (; const auto index = precision_.next(store_.params().size()); precision_.converted()) {
    Param& param = store_.params()[*index];
    const Group& options = options_of(param);
    for (size_t slot = Param::kFirstMoment; slot < param.slots.size(); ++slot) {
      if (param.slots[slot].owner() != Owner::kLibrary || store_.specs()[slot].is_scalar())
        continue;
      if (slot == param.residual() && !next_step_uses(param, slot)) {
        store_.forget(param, slot);
      } else if (repacks && param.home != nullptr) {
        store_.move_to_library(param, slot, options, param.home->loose_memory(),
                               store_.wanted_format(param, slot, options));
      } else if (slot <= param.residual()) {
        move_to_library(param, slot);
      }
    }
  }
}

// Once accumulation has been turned off, and its last window has closed.
void Optimizer::release_idle_accumulators() {
  if (!accumulators_idle_ || window_.next() != Phase::kDirect) return;
  accumulators_idle_ = false;
  for (Param& param : store_.params()) {
    for (const size_t slot : {param.grad_sum(), param.grad_count()}) {
      if (param.slots[slot].owner() == Owner::kLibrary) store_.forget(param, slot);
    }
  }
}

}  // namespace optim
