#include <algorithm>
#include <cmath>
#include <numeric>

#include "runtime/engine/norms.h"
#include "runtime/error.h"
#include "runtime/optimizer/busy.h"

namespace optim {

void Optimizer::step(Tensors params, Tensors grads, double weight) {
  const Busy busy(*this);
  check_weight(weight);
  const Phase phase = window_.next();
  check_has_params();
  check_norms_are_whole(phase);
  check_call(params, grads, phase, Effect::kAdds);
  take_in(grads, weight, phase, needs_norms());
  conclude_or_undo(params, grads);
}

void Optimizer::flush(Tensors params) {
  const Busy busy(*this);
  check_has_params();
  check_norms_are_whole(Phase::kClosing);
  check_call(params, std::nullopt, Phase::kClosing, Effect::kNone);
  close_window(needs_norms());
  conclude_or_undo(params, {});
}

void Optimizer::apply(Tensors params, std::optional<Tensors> grads,
                      std::span<const double> group_norms) {
  const Busy busy(*this);
  const Phase phase = window_.phase();
  if (phase == Phase::kIdle) fail(Fault::kState, "apply must follow a measure");
  if (phase == Phase::kDirect && !grads) refuse("apply needs the gradients that were measured");
  if (phase == Phase::kDirect) check_were_measured(*grads);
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
  conclude(params, grads.value_or(Tensors()));
}

const StepResult& Optimizer::last_result() const {
  if (!last_result_) fail(Fault::kState, "there has been no step yet, or the last one failed");
  return *last_result_;
}

void Optimizer::discard() {
  for (Param& param : store_.params()) {
    if (param.in_window()) param.slots[param.grad_count()].set_count(0);
  }
  window_.clear();
  release_idle_accumulators();
}

// For a call that is both halves. If memory runs out, what was accumulated stays in the window.
void Optimizer::conclude_or_undo(Tensors params, Tensors grads) try {
  conclude(params, grads);
} catch (...) {
  if (window_.phase() == Phase::kDirect) --statistics_.micro_batches;
  window_.carry_on();
  throw;
}

void Optimizer::conclude(Tensors params, Tensors grads) {
  if (window_.phase() == Phase::kOpen) {
    window_.carry_on();
    last_result_ = {.outcome = Outcome::kAccumulated, .loss_scale = measurement_.loss_scale};
    return;
  }
  const bool gated = decide_on_device(grads);
  if (gated && may_run_ahead(grads)) {
    update(params, grads, gated);
    ran_ahead_ = true;
    last_result_.reset();
  } else {
    collect_norms();
    const StepResult result = judge(window_.weightless());
    if (result.outcome == Outcome::kApplied) update(params, grads, gated);
    record(result);
  }
  discard();
}

// A device that can decide always does, even if the host then waits, so that the bits are the same.
bool Optimizer::decide_on_device(Tensors grads) {
  if (measurement_.stage == Measurement::Stage::kNone || measurement_.given_out ||
      measurement_.group_factors.size() != groups_.size() || placement_.computes_on_host()) {
    return false;
  }
  const Queue* decider = first_pass_.decider();
  if (decider == nullptr) return false;
  for (size_t i = 0; const Param& param : store_.params()) {
    if (window_gradient(i++, grads, window_.phase()).present() && param.home != decider)
      return false;
  }
  clippings_.clear();
  for (const Group& group : groups_) {
    const double factor = window_factor(group);
    clippings_.push_back({group.flag(kMaximize) ? -factor : factor, group.limit(kMaxGroupNorm),
                          defaults_.limit(kMaxGradNorm), 0, 0});
  }
  first_pass_.decide(clippings_);
  return true;
}

// Only if all that a skip would have to take back is the parameters' clocks. Those who share a
// scaler need each other's outcomes at once.
bool Optimizer::may_run_ahead(Tensors grads) const {
  if (measurement_.stage != Measurement::Stage::kStarted || scaler_.is_shared() ||
      precision_.phase() != Precision::Phase::kSettled || placement_.offloads()) {
    return false;
  }
  for (size_t i = 0; const Param& param : store_.params()) {
    if (!window_gradient(i++, grads, window_.phase()).present()) continue;
    for (const size_t slot : store_.slots_of_update(param, options_of(param))) {
      if (!param.slots[slot].exists() || param.slots[slot].fresh) return false;
    }
  }
  return true;
}

void Optimizer::catch_up() {
  const platform::FloatMode mode;
  ran_ahead_ = false;
  damage_ = "a step";
  collect_norms();
  damage_ = nullptr;
  const StepResult result = judge(/*weightless=*/false);
  if (result.outcome == Outcome::kSkipped) {
    for (const auto& [index, before, after] : advances_) {
      // Unless the caller has written to its own slots meanwhile.
      Param& param = store_.params()[index];
      if (store_.clock(param) == after) store_.set_clock(param, before);
    }
  }
  record(result);
}

StepResult Optimizer::judge(bool weightless) const {
  StepResult result{.loss_scale = measurement_.loss_scale};
  const std::vector<double>& norms = measurement_.group_norms;
  const double norm = std::accumulate(norms.begin(), norms.end(), 0.0, join_norms);
  if (measurement_.stage == Measurement::Stage::kTaken) result.grad_norm = norm;
  if (!std::isfinite(norm)) {
    result.outcome = Outcome::kSkipped;
    result.param = measurement_.culprit;
    const Reason elsewhere = std::isnan(norm) ? Reason::kNan : Reason::kInf;
    result.reason = result.param >= 0 ? measurement_.reason : elsewhere;
  } else if (weightless) {
    result = {Outcome::kSkipped, Reason::kEmpty, -1, {}, result.loss_scale};
  }
  return result;
}

double Optimizer::global_clip() const {
  double norm = 0;
  for (size_t i = 0; const Group& group : groups_) {
    const double own = measurement_.group_norms[i++];
    norm = join_norms(norm, own * clip_coefficient(own, group.limit(kMaxGroupNorm)));
  }
  return clip_coefficient(norm, defaults_.limit(kMaxGradNorm));
}

// Tells the state machines.
void Optimizer::record(const StepResult& result) {
  last_result_ = result;
  if (governor_.is_on()) {
    governor_.close_update(result.outcome == Outcome::kApplied);
    govern();
  }
  if (result.reason == Reason::kEmpty) {
    if (window_.phase() == Phase::kDirect || window_.contents().count > 0) {
      statistics_.count_skipped(/*overflowed=*/false);
    }
    return;
  }
  const bool overflowed = result.outcome == Outcome::kSkipped;
  if (overflowed) {
    statistics_.count_skipped(overflowed);
  } else {
    double scaled_norm = result.grad_norm ? 0 : INFINITY;
    for (size_t i = 0; i < groups_.size(); ++i) {
      if (!groups_[i].flag(kLossScaled)) continue;
      scaled_norm = std::max(scaled_norm, measurement_.group_norms[i] * result.loss_scale);
    }
    statistics_.count_applied(scaled_norm);
  }
  scaler_.report(overflowed);
}

}  // namespace optim
