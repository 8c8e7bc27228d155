#include "runtime/state/store.h"

#include <algorithm>

#include "runtime/engine/convert.h"
#include "runtime/error.h"
#include "runtime/platform/memory.h"
#include "runtime/tensor/overlap.h"
#include "runtime/utf8.h"

namespace optim {
namespace {

constexpr size_t kMaxNameBytes = 4096;

void prefer_huge_pages(const Tensor& memory) {
  if (memory.place.space == nullptr && is_dense(memory.shape, memory.strides)) {
    platform::prefer_huge_pages(memory.data, memory.bytes());
  }
}

}  // namespace

void check_counter(const Param& param, std::string_view slot, double count) {
  const bool in_range = count >= 0 && count < 0x1p53;
  if (!in_range || count != static_cast<double>(static_cast<int64_t>(count))) {
    refuse("slot '", slot, "' of parameter '", param.name,
           "' must be a whole number in [0, 2^53), not ", count);
  }
}

Tensor as_packed(const Tensor& bytes, Shape shape, bool non_negative) {
  for (const int bits : {8, 4}) {
    const Format format = abi::moment_format(bits, non_negative);
    const int64_t size = make_tensor({}, format, shape, nullptr).bytes();
    if (bytes.strides == nullptr && bytes.elements == size) {
      return make_tensor(bytes.address(), format, shape, nullptr);
    }
  }
  return {};
}

void Param::check_shape(const Tensor& tensor, const char* role) const {
  if (!same_shape(tensor.shape, shape)) {
    refuse("parameter '", name, "' has shape ", to_string(shape), ", but its ", role, " has shape ",
           to_string(tensor.shape));
  }
}

void Param::check_weight(const Tensor& weight) const {
  if (weight.format != format) {
    refuse("parameter '", name, "' has dtype ", to_string(format), ", but its tensor has dtype ",
           to_string(weight.format));
  }
  check_shape(weight, "tensor");
}

void Param::check_not_parked(const char* before_it_is) const {
  if (!parked.exists()) return;
  fail(Fault::kState, "parameter '", name, "' is parked: fetch it before it is ", before_it_is);
}

Store::Store(const abi::Rule& rule) : carried_(rule.carried), specs_{kCommonSlots.front()} {
  for (const auto& [name, non_negative, min_bits] : rule.moments) {
    moments_.set(specs_.size());
    specs_.push_back({name, SlotKind::kMoment, non_negative, min_bits});
  }
  if (carried_.name != nullptr) specs_.push_back({carried_.name, SlotKind::kCarried});
  specs_.insert(specs_.end(), kCommonSlots.begin() + 1, kCommonSlots.end());
}

void Store::add(size_t group, std::span<const char* const> names, std::span<const Tensor> tensors) {
  const size_t first = params_.size();
  try {
    OverlapCheck overlap;
    for (size_t i = 0; const Tensor& tensor : tensors) {
      const char* given = names.empty() ? nullptr : names[i++];
      const std::string name = given != nullptr ? given : std::to_string(params_.size());
      if (name.size() > kMaxNameBytes) {
        refuse("the name of parameter ", params_.size(), " is over ", kMaxNameBytes, " bytes long");
      }
      if (!is_utf8(name)) {
        refuse("the name of parameter ", params_.size(), " is not valid UTF-8");
      }
      if (names_.contains(name)) refuse("there is already a parameter named '", name, "'");
      if (!is_float(tensor.format)) {
        refuse("parameter '", name, "' must have dtype f32, f64, bf16 or f16");
      }
      overlap.add_written(tensor, static_cast<int64_t>(params_.size()));
      params_.push_back({.shape = *shapes_.emplace(tensor.shape.begin(), tensor.shape.end()).first,
                         .elements = tensor.elements,
                         .format = tensor.format,
                         .group = group,
                         .slots = std::vector<Slot>(specs_.size()),
                         .home = tensor.queue(),
                         .seen = tensor.data != nullptr || tensor.queue() != nullptr,
                         .name = name});
      names_.insert(name);
    }
    if (const auto clash = overlap.check_written()) {
      const std::string& name = params_[clash->first].name;
      if (clash->first == clash->second) refuse("parameter '", name, "' overlaps itself in memory");
      refuse("parameter '", name, "' and parameter '", params_[clash->second].name,
             "' overlap in memory");
    }
  } catch (...) {
    remove_from(first);
    throw;
  }
}

void Store::remove_from(size_t first) {
  for (; params_.size() > first; params_.pop_back()) {
    names_.erase(params_.back().name);
    if (!params_.back().held.empty()) note_departure();
    for (const Slot& slot : params_.back().slots) bytes_ -= slot.bytes();
  }
  if (params_.empty()) shapes_.clear();
}

void Store::check_count(int64_t tensors) const {
  if (const int64_t count = std::ssize(params_); tensors != count) {
    refuse("the optimizer has ", count, " parameters, but the count of tensors is ", tensors);
  }
}

size_t Store::find_slot(std::string_view name) const {
  const auto found = std::ranges::find(specs_, name, &SlotSpec::name);
  if (found != specs_.end()) return found - specs_.begin();
  refuse("there is no slot '", name, "'; the slots are ", list_of(specs_, &SlotSpec::name));
}

Tensor Store::interpret(const Param& param, size_t slot, const Tensor& memory) const {
  const SlotSpec& spec = specs_[slot];
  const auto reject = [&](const auto&... cause) {
    refuse("slot '", spec.name, "' of parameter '", param.name, "' ", cause...);
  };
  if (spec.is_scalar()) {
    // Frameworks count in f32, and processes may share such a count.
    const bool fits =
        memory.format == Format::kF64 || (memory.format == Format::kF32 && has_allocator());
    if (!fits || memory.elements != 1) reject("must be one f64");
    if (memory.place.space != nullptr) reject("must be on the CPU");
    return {memory.data, {}, nullptr, 1, memory.format};
  }
  if (memory.untyped && spec.kind == SlotKind::kMoment) {
    const Tensor packed = as_packed(memory, param.shape, spec.non_negative);
    if (packed.present()) return packed;
    reject("is ", memory.elements, " bytes, which is not its contiguous size at 8 or 4 bits");
  }
  const bool is_fraction =
      memory.format == Format::kFraction16 || memory.format == Format::kFraction8;
  const bool fits = is_float(memory.format) || (is_fraction && spec.kind == SlotKind::kResidual);
  if (memory.untyped || !fits) {
    reject("cannot have dtype ", memory.untyped ? "u8" : to_string(memory.format));
  }
  if (!same_shape(memory.shape, param.shape)) {
    reject("must have shape ", to_string(param.shape), ", not ", to_string(memory.shape));
  }
  Tensor view = memory;
  view.shape = param.shape;
  return view;
}

Tensor Store::interpret_stored(const Param& param, size_t slot, const Tensor& memory) const {
  if (specs_[slot].kind == SlotKind::kResidual && is_float(memory.format)) {
    refuse("slot 'residual' of parameter '", param.name, "' must have dtype i16 or i8, not ",
           to_string(memory.format));
  }
  return interpret(param, slot, memory);
}

double Store::initial_value(size_t slot, const Group& options) const {
  const SlotKind kind = specs_[slot].kind;
  if (kind == SlotKind::kMoment) return options.initial_value(slot - Param::kFirstMoment);
  return kind == SlotKind::kCarried ? carried_.initial : 0;
}

void Store::set_clock(Param& param, const Clock& clock) {
  param.slots[Param::kStep].set_count(clock.step);
  if (carried_.name != nullptr) param.slots[carried_slot()].set_count(clock.carried);
}

void Store::read(const Param& param, size_t slot, const Tensor& out, const Group& options) const {
  const Tensor& held = param.slots[slot].tensor();
  if (out.elements == 0) return;
  require_disjoint({out}, {held}, "the slot and its destination");
  held.present() ? copy(held, out) : fill(out, initial_value(slot, options));
}

void Store::bind(Param& param, size_t slot, const Tensor& memory) {
  if (!memory.present()) {
    if (param.held.has(slot)) put(param, slot, {});
    return;
  }
  Slot& target = param.slots[slot];
  const bool same_memory = target.tensor().address() == memory.address();
  if (target.tensor().queue() != nullptr && !target.is(memory)) note_departure();
  const int64_t before = target.bytes();
  target.borrow(memory);
  param.held.set(slot);
  param.lent.set(slot);
  param.shared.set(slot, false);
  if (!same_memory) param.fresh.set(slot, false);
  bytes_ += target.bytes() - before;
  note_peak();
}

void Store::move_to_caller(Param& param, size_t slot, const Tensor& memory, const Group& options) {
  Slot& target = param.slots[slot];
  if (target.is(memory)) return;
  const bool fresh = !target.exists() || param.fresh.has(slot);
  const int64_t bytes = memory.bytes();
  prefer_huge_pages(memory);
  read(param, slot, memory, options);
  note_peak(bytes);
  bind(param, slot, memory);
  param.fresh.set(slot, fresh);
}

Slot Store::allocate(Param& param, size_t slot, Pool* pool, Format format) const {
  const bool is_scalar = specs_[slot].is_scalar();
  if (pool != nullptr) {
    return is_scalar ? Slot(*pool, format, {}, 1)
                     : Slot(*pool, format, param.shape, param.elements);
  }
  Slot lent;
  lent.borrow(interpret(param, slot, allocator_->allocate(&param - params_.data(), slot, format)));
  prefer_huge_pages(lent.tensor());
  if (!is_scalar) param.home = lent.tensor().queue();  // The binding knows best.
  return lent;
}

void Store::move(Param& param, size_t slot, const Group& options, Slot memory) {
  const Slot& held = param.slots[slot];
  const bool fresh = !held.exists() || param.fresh.has(slot);
  const bool is_zero = memory.pool() != nullptr && memory.pool()->gives_zeros();
  if (held.exists() || initial_value(slot, options) != 0 || !is_zero) {
    read(param, slot, memory.tensor(), options);
  }
  // Among the library's own tiers it is still the slot that a binding knows.
  const bool only_changes_tier = held.pool() != nullptr && memory.pool() != nullptr &&
                                 held.tensor().format == memory.tensor().format;
  only_changes_tier ? put(param, slot, std::move(memory)) : replace(param, slot, std::move(memory));
  param.fresh.set(slot, fresh);
}

void Store::forget_fresh() {
  for (Param& param : params_) {
    for (const size_t slot : (param.fresh & movable(param)) - param.accumulators()) {
      forget(param, slot);
    }
  }
}

void Store::start_afresh(Param& param, size_t slot, const Group& options) {
  if (!param.lent.has(slot) || has_allocator()) return forget(param, slot);
  const Tensor& held = param.slots[slot].tensor();
  if (held.elements > 0) fill(held, initial_value(slot, options));
  param.fresh.set(slot);
  note_departure();
}

void Store::replace(Param& param, size_t slot, Slot replacement) {
  put(param, slot, std::move(replacement));
  if (has_allocator()) allocator_->retire(&param - params_.data(), slot, param.owner_of(slot));
}

void Store::put(Param& param, size_t slot, Slot replacement) {
  const Slot& old = param.slots[slot];
  if (old.tensor().queue() != nullptr || (old.exists() && !replacement.exists())) note_departure();
  note_peak(replacement.bytes());
  bytes_ += replacement.bytes() - param.slots[slot].bytes();
  param.held.set(slot, replacement.exists());
  param.lent.set(slot, replacement.owner() == Owner::kCaller);
  param.shared.set(slot, false);
  param.fresh.set(slot, false);
  param.slots[slot] = std::move(replacement);
}

}  // namespace optim
