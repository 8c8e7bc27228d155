#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/error.h"
#include "runtime/gradients.h"
#include "runtime/optimizer/busy.h"

namespace optim {
namespace {

// Folds each part in with SplitMix64.
uint64_t random_key(std::initializer_list<uint64_t> parts) {
  uint64_t key = 0;
  for (const uint64_t part : parts) {
    key += part + 0x9e3779b97f4a7c15;
    key = (key ^ key >> 30) * 0xbf58476d1ce4e5b9;
    key = (key ^ key >> 27) * 0x94d049bb133111eb;
    key ^= key >> 31;
  }
  return key;
}

// For the parameter's next update.
Group::Context context_of(const Store& store, const Param& param, const Group& group) {
  const Clock now = store.clock(param);
  Group::Context context{now.step + 1, now.step == 0, param.state_bits(group), now.carried};
  for (size_t slot = Param::kFirstMoment; store.specs()[slot].kind == SlotKind::kMoment; ++slot) {
    context.first_update |= store.used_by_update(param, slot, group) && param.slots[slot].fresh;
  }
  return context;
}

// All that an update changes on the host.
void advance(Store& store, Param& param, Group& group) {
  const Group::Context context = context_of(store, param, group);
  store.set_clock(param, {context.step, group.carried_after(context)});
  for (size_t slot = 0; slot <= param.residual(); ++slot) {
    if (store.used_by_update(param, slot, group)) param.slots[slot].fresh = false;
  }
}

}  // namespace

StepResult Optimizer::step(Tensors params, Tensors grads, double weight) {
  const Busy busy(*this);
  check_weight(weight);
  const Phase phase = window_.next();
  check_call(params, grads, phase, Effect::kAdds);
  take_in(grads, weight, phase, needs_norms());
  return conclude_or_undo(params, grads);
}

StepResult Optimizer::flush(Tensors params) {
  const Busy busy(*this);
  check_call(params, std::nullopt, Phase::kClosing, Effect::kNone);
  close_window(needs_norms());
  return conclude_or_undo(params, {});
}

StepResult Optimizer::apply(Tensors params, std::optional<Tensors> grads,
                            std::span<const double> group_norms) {
  const Busy busy(*this);
  const Phase phase = window_.phase();
  if (phase == Phase::kIdle) fail(Fault::kState, "apply must follow a measure");
  if (phase == Phase::kDirect && !grads) refuse("apply needs the gradients that were measured");
  if (measurement_.given_out) {
    check_group_count(group_norms.size());
  } else if (!group_norms.empty()) {
    refuse("apply takes group norms only if measure gave some");
  }
  if (std::ranges::any_of(group_norms, [](double norm) { return norm < 0; })) {
    refuse("a group norm cannot be negative");
  }
  if (phase != Phase::kOpen && window_.weightless() &&
      std::ranges::any_of(group_norms, [](double norm) { return norm != 0; })) {
    refuse("the window has no weight here, but has a norm: all shards must use the same weights");
  }
  const std::span<const double> norms =
      measurement_.given_out ? group_norms : measurement_.group_norms;
  const bool skips = window_.weightless() ||
                     !std::isfinite(std::accumulate(norms.begin(), norms.end(), 0.0, join_norms));
  check_call(params, grads, phase, skips ? Effect::kSkips : Effect::kNone);
  std::ranges::copy(group_norms, measurement_.group_norms.begin());
  return conclude(params, grads.value_or(Tensors()));
}

void Optimizer::discard() {
  for (Param& param : store_.params()) {
    if (param.in_window()) param.slots[param.grad_count()].set_count(0);
  }
  window_.clear();
  release_idle_accumulators();
}

// For a call that is both halves. If memory runs out, what was accumulated stays in the window.
StepResult Optimizer::conclude_or_undo(Tensors params, Tensors grads) try {
  return conclude(params, grads);
} catch (...) {
  if (window_.phase() == Phase::kDirect) --statistics_.micro_batches;
  window_.carry_on();
  throw;
}

StepResult Optimizer::conclude(Tensors params, Tensors grads) {
  StepResult result{.loss_scale = measurement_.loss_scale};
  if (window_.phase() == Phase::kOpen) {
    window_.carry_on();
    result.outcome = Outcome::kAccumulated;
    return result;
  }

  double norm = 0;
  double norm_after_groups = 0;
  double scaled_norm = 0;
  for (size_t i = 0; const Group& group : groups_) {
    const double own = measurement_.group_norms[i++];
    norm = join_norms(norm, own);
    norm_after_groups =
        join_norms(norm_after_groups, own * clip_coefficient(own, group.limit(kMaxGroupNorm)));
    if (group.flag(kLossScaled)) scaled_norm = std::max(scaled_norm, own * result.loss_scale);
  }
  const bool overflowed = !std::isfinite(norm);
  if (measurement_.taken) result.grad_norm = norm;

  if (overflowed) {
    result.outcome = Outcome::kSkipped;
    result.param = measurement_.culprit;
    const Reason elsewhere = std::isnan(norm) ? Reason::kNan : Reason::kInf;
    result.reason = result.param >= 0 ? measurement_.reason : elsewhere;
    statistics_.count_skipped(/*overflowed=*/true);
    scaler_.report(/*overflowed=*/true);
  } else if (window_.weightless()) {
    result = {Outcome::kSkipped, Reason::kEmpty, -1, {}, result.loss_scale};
    if (window_.phase() == Phase::kDirect || window_.contents().count > 0) {
      statistics_.count_skipped(/*overflowed=*/false);
    }
  } else {
    update(params, grads, clip_coefficient(norm_after_groups, defaults_.limit(kMaxGradNorm)));
    statistics_.count_applied(measurement_.taken ? scaled_norm : INFINITY);
    scaler_.report(/*overflowed=*/false);
  }
  discard();
  return result;
}

void Optimizer::update(Tensors params, Tensors grads, double global_clip) {
  settle_precision();
  // All that can fail comes before the first weight or count is written.
  plan_.clear();
  for (size_t i = 0; i < params.size(); ++i) {
    const Tensor grad = window_gradient(i, grads, window_.phase());
    if (grad.present()) plan_update(i, params[i], grad, global_clip);
  }
  plan_.run();

  for (size_t i = 0; Param& param : store_.params()) {
    if (!window_gradient(i++, grads, window_.phase()).present()) continue;
    advance(store_, param, groups_[param.group]);
  }
}

void Optimizer::plan_update(size_t index, const Tensor& weight, const Tensor& grad,
                            double global_clip) {
  Param& param = store_.params()[index];
  Group& group = groups_[param.group];
  const auto uses = [&](size_t slot) { return store_.used_by_update(param, slot, group); };
  for (size_t slot = 0; slot <= param.residual(); ++slot) {
    if (param.slots[slot].exists() || !uses(slot)) continue;
    store_.move_to_library(param, slot, group);
  }

  const Group::Context context = context_of(store_, param, group);
  Job& job = plan_.add(rule_->updates[group.variant()], grad);
  job.with({weight, uses(param.residual()) ? param.slots[param.residual()].tensor() : Tensor{}});
  for (size_t slot = Param::kFirstMoment; store_.specs()[slot].kind == SlotKind::kMoment; ++slot) {
    if (uses(slot)) job.with(param.slots[slot].tensor());
  }

  const double group_clip =
      clip_coefficient(measurement_.group_norms[param.group], group.limit(kMaxGroupNorm));
  const double factor = window_factor(group) * group_clip * global_clip;
  job.reading(group.flag(kMaximize) ? -factor : factor, group.limit(kMaxGradValue))
      .with_scalars(group.scalars_at(context))
      .dithered(random_key({static_cast<uint64_t>(defaults_.integer(kSeed)), index,
                            static_cast<uint64_t>(context.step)}));
}

}  // namespace optim
