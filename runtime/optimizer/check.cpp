#include <algorithm>
#include <cmath>

#include "runtime/error.h"
#include "runtime/gradients.h"
#include "runtime/optimizer/optimizer.h"

namespace optim {
namespace {

std::string name_of(const Queue* queue) {
  return queue == nullptr ? "the CPU" : queue->device().name();
}

// A call that brings no weight leaves this to be told from the rest.
Queue* home_of(const Param& param, const Tensor& weight, const Tensor& grad) {
  if (weight.present()) return weight.queue();
  if (grad.queue() != nullptr) return grad.queue();
  if (param.lent.has(param.grad_sum())) return param.slots[param.grad_sum()].tensor().queue();
  return grad.strides != nullptr ? nullptr : param.home;
}

const Tensor& item_or_none(const std::optional<Tensors>& tensors, size_t index) {
  static constexpr Tensor kNone;
  return tensors ? (*tensors)[index] : kNone;
}

}  // namespace

void Optimizer::check_weight(double weight) {
  // Weighted sums are f32, and must leave the gradients most of its range.
  const bool in_range = weight >= 1e-9 && weight <= 1e12;
  if (weight != 0 && !in_range) {
    refuse("a micro-batch's weight must be 0 or in [1e-9, 1e12], not ", weight);
  }
}

// But for measure and apply: a shard that has none must still follow the others' outcomes.
void Optimizer::check_has_params() const {
  if (store_.params().empty()) fail(Fault::kState, "the optimizer has no parameters");
}

void Optimizer::check_count(int64_t tensors) const {
  const int64_t count = std::ssize(store_.params());
  if (tensors != count) {
    refuse("the optimizer has ", count, " parameters, but the count of tensors is ", tensors);
  }
}

void Optimizer::check_group_count(size_t count) const {
  if (count != groups_.size()) {
    refuse("the optimizer has ", groups_.size(), " groups, but there are ", count, " group norms");
  }
}

void Optimizer::check_were_measured(Tensors grads) const {
  if (measurement_.stage == Measurement::Stage::kNone) return;
  for (size_t i = 0; i < grads.size(); ++i) {
    if (grads[i].present() == std::ranges::binary_search(measurement_.params, i)) continue;
    refuse("apply needs the gradients that were measured, but that of parameter '",
           store_.params()[i].name, "' is ", grads[i].present() ? "new" : "missing");
  }
}

void Optimizer::check_scaled(Tensors grads) const {
  if (scaler_.is_known()) return;
  // Zeros, on which tools step to create the state, are the same at any scale. So is an overflow.
  if (const double norm = norm_of(grads); norm == 0 || !std::isfinite(norm)) return;
  fail(Fault::kState, "the loss scale is ", scaler_.snapshot().scale(),
       ", but nothing has asked for it, so these gradients do not carry it: multiply each loss by "
       "the present scale, as scale(loss) does in PyTorch, or set loss_scale to none");
}

// For a call that exchanges no norms.
void Optimizer::check_norms_are_whole(Phase phase) const {
  if (phase == Phase::kOpen || !needs_norms()) return;
  for (const Param& param : store_.params()) {
    if (param.elsewhere == 0) continue;
    fail(Fault::kState, "parameter '", param.name, "' is a shard, so this process alone cannot ",
         "clip or skip: call measure, join the norms of all shards, and give them to apply");
  }
}

void Optimizer::check_shape(const Param& param, const Tensor& tensor, const char* role) {
  if (!same_shape(tensor.shape, param.shape)) {
    refuse("parameter '", param.name, "' has shape ", to_string(param.shape), ", but its ", role,
           " has shape ", to_string(tensor.shape));
  }
}

void Optimizer::check_matches(const Param& param, const Tensor& weight) {
  if (weight.format != param.format) {
    refuse("parameter '", param.name, "' has dtype ", to_string(param.format),
           ", but its tensor has dtype ", to_string(weight.format));
  }
  check_shape(param, weight, "tensor");
}

void Optimizer::check_gradient(const Param& param, const Queue* home, const Tensor& grad) {
  const auto reject = [&](const auto&... cause) {
    refuse("the gradient of parameter '", param.name, "' ", cause...);
  };
  if (!is_gradient_format(grad.format)) reject("must have a float or a q2 to q8 dtype");
  check_shape(param, grad, "gradient");
  if (grad.queue() == home || grad.elements == 0) return;
  if (grad.queue() != nullptr) {
    reject("is on ", name_of(grad.queue()), ", but the parameter is on ", name_of(home));
  }
  if (grad.strides != nullptr) reject("is on the CPU, away from it, and so must be contiguous");
}

void Optimizer::check_slots(const Param& param, const Queue* home, bool updates,
                            bool accumulates) const {
  const Group& options = options_of(param);
  SlotSet used = updates ? store_.slots_of_update(param, options) : SlotSet();
  if (accumulates) used = used | param.accumulators();
  for (const size_t index : (used & param.lent)) {
    const Slot& slot = param.slots[index];
    const SlotSpec& spec = store_.specs()[index];
    const Format wanted = store_.wanted_format(param, index, options);
    if (!slot.holds(wanted)) {
      fail(Fault::kState, "slot '", spec.name, "' of parameter '", param.name, "' is ",
           to_string(slot.tensor().format), ", but the options call for ", to_string(wanted),
           "; move the slot into memory of that form");
    }
    if (!spec.is_scalar() && slot.tensor().queue() != home && param.elements > 0) {
      fail(Fault::kState, "slot '", spec.name, "' of parameter '", param.name, "' is on ",
           name_of(slot.tensor().queue()), ", but the parameter is on ", name_of(home));
    }
    if (spec.is_count()) check_counter(param, spec.name, slot.count());
  }
}

void Optimizer::check_overlap(Tensors params, Tensors grads) {
  // A label is a parameter and a role: its weight, its gradient, or one of its slots.
  enum Role : uint8_t { kWeight, kGradient, kFirstSlot };
  const int64_t roles = kFirstSlot + std::ssize(store_.specs());
  const auto describe = [&](int64_t label) {
    std::string name = concat("parameter '", store_.params()[label / roles].name, "'");
    const int64_t role = label % roles;
    if (role == kWeight) return name;
    if (role == kGradient) return "the gradient of " + name;
    return concat("slot '", store_.specs()[role - kFirstSlot].name, "' of ", name);
  };
  const auto refuse_if = [&](const OverlapCheck::Clash& clash) {
    if (!clash) return;
    if (clash->first == clash->second) refuse(describe(clash->first), " overlaps itself in memory");
    refuse(describe(clash->first), " and ", describe(clash->second), " overlap in memory");
  };

  overlap_.begin();
  for (int64_t i = 0; const Param& param : store_.params()) {
    store_.look_ahead(i, param.lent);
    if (!params.empty()) overlap_.add_written(params[i], i * roles + kWeight);
    for (const size_t slot : param.lent) {
      overlap_.add_written(param.slots[slot].tensor(),
                           i * roles + kFirstSlot + static_cast<int64_t>(slot));
    }
    ++i;
  }
  refuse_if(overlap_.check_written());
  for (int64_t i = 0; i < std::ssize(grads); ++i) {
    refuse_if(overlap_.check_read(grads[i], i * roles + kGradient));
  }
}

// `phase` is the one that the call leads to or acts on.
void Optimizer::check_call(std::optional<Tensors> params, std::optional<Tensors> grads, Phase phase,
                           Effect effect) {
  check_whole();
  spaces_.check_disks();
  check_count(params ? std::ssize(*params) : std::ssize(store_.params()));
  if (grads) check_count(std::ssize(*grads));
  check_options();
  const bool closes = phase != Phase::kOpen && (grads || window_.contents().count > 0);
  if (closes && scaler_.waiting()) {
    fail(Fault::kState, "this optimizer shares its scaler and has already updated: call ",
         "update_scale once all who share it have stepped");
  }

  check_overlap(params.value_or(Tensors()), grads.value_or(Tensors()));
  for (size_t i = 0; const Param& param : store_.params()) {
    store_.look_ahead(i, param.lent);
    const Tensor& weight = item_or_none(params, i);
    const Tensor& grad = item_or_none(grads, i++);
    const Queue* home = home_of(param, weight, grad);
    if (grad.present()) check_gradient(param, home, grad);
    const bool held = phase != Phase::kDirect && param.in_window();
    if (held && !param.held.has(param.grad_sum())) {
      fail(Fault::kState, "parameter '", param.name, "' has a grad_count but no grad_sum");
    }
    const bool updates = params && closes && (grad.present() || held);
    if (updates && param.parked.exists()) {
      fail(Fault::kState, "parameter '", param.name, "' is parked: fetch it before it is updated");
    }
    if (updates || weight.present()) check_matches(param, weight);
    const bool adds = grad.present() && effect == Effect::kAdds && phase != Phase::kDirect;
    check_slots(param, home, updates && effect != Effect::kSkips, held || adds);
  }
  if (grads && effect == Effect::kAdds) check_scaled(*grads);

  const size_t count = store_.params().size();
  first_pass_.reserve(count);
  second_pass_.reserve(count);
  measurement_.params.reserve(count);
  measurement_.group_factors.reserve(groups_.size());
  measurement_.group_norms.resize(groups_.size());
  for (size_t i = 0; i < count; ++i) {
    Param& param = store_.params()[i];
    param.home = home_of(param, item_or_none(params, i), item_or_none(grads, i));
    param.seen = param.seen || item_or_none(params, i).present();
  }
}

}  // namespace optim
