#include "runtime/step/step.h"

#include <cmath>
#include <utility>

#include "runtime/engine/clipping.h"
#include "runtime/pace.h"
#include "runtime/platform/cpu.h"
#include "runtime/registry.h"

namespace optim {
namespace {

void advance(Window& window, const Intent& intent) {
  intent.weight ? window.add(*intent.weight, intent.phase) : window.close();
}

}  // namespace

void Step::open(const Intent& intent) {
  if (intent.keeper != nullptr) ledger.open(*intent.keeper);
  Window after = progress_.window;
  advance(after, intent);
  const bool measures = (intent.shares_norms || needs_norms(options_, progress_)) &&
                        intent.phase != Phase::kOpen && !after.weightless();
  first_pass_.open(measures ? options_.groups().size() : 0, intent.shares_norms);
  terms_.reserve(options_.groups().size());
  intent_ = intent;
  // A keeper unscales by its own.
  loss_scale_ = intent.keeper != nullptr ? 1 : progress_.scaler.snapshot().scale();
  adds_ = intent.phase != Phase::kDirect && intent.weight > 0;
  counted_ = norms_known_ = false;
}

// ---- Taking gradients

void Step::take(WorkList work) {
  note_homes(work);
  if (adds_ && intent_.keeper == nullptr) make_accumulators(work);
  first_pass_.begin_batch(store_);
  plan_first_pass(work);
  Plan& plan = first_pass_.prepare();

  // Only a GPU or a disk can fail from here on.
  if (!std::exchange(counted_, true)) {
    advance(progress_.window, intent_);
    progress_.statistics.micro_batches += intent_.weight && intent_.keeper == nullptr ? 1 : 0;
    gather_terms();
  }
  for (const Work& each : adds_ ? work : WorkList()) {
    Param& param = store_.params()[each.param];
    Slot& count = param.slots[param.grad_count()];
    if (each.grad.present()) count.set_count(count.count() + 1);
  }
  if (!adds_ && !first_pass_.measures()) return;
  if (sums_on_keeper()) ledger.unscale(intent_.weight.value_or(0));
  run(plan);
}

void Step::note_homes(WorkList work) {
  for (const Work& each : work) {
    Param& param = store_.params()[each.param];
    param.home = home_of(param, each);
    param.seen = param.seen || each.weight.present();
  }
}

// With offload, the last micro-batch also takes what its update will need, so that a full disk or
// GPU is found before it is added.
void Step::make_accumulators(WorkList work) {
  const bool looks_ahead = intent_.phase == Phase::kClosing && placement_.offloads();
  make_slots(work, looks_ahead ? Phase::kClosing : Phase::kOpen);
  if (looks_ahead && store_.has_allocator()) borrow_frames(work);
}

void Step::borrow_frames(WorkList work) {
  for (const Work& each : work) {
    const Param& param = store_.params()[each.param];
    const bool streams =
        !param.offloaded.empty() || (each.grad.present() && each.grad.queue() == nullptr);
    if (param.home != nullptr && streams) param.home->owner().streamer().take_frames(*param.home);
  }
}

void Step::make_slots(WorkList work, Phase phase) {
  note_homes(work);
  needs_.assign(store_.params().size(), {});
  for (const Work& each : work) {
    const Param& param = store_.params()[each.param];
    SlotSet& needs = needs_[each.param];
    if (is_updated(param, each, phase)) needs = store_.slots_of_update(param, group_of(param));
    if (phase != Phase::kDirect && each.grad.present()) needs = needs | param.accumulators();
  }
  placement_.arrange(needs_);
}

// Sums are unscaled as they are filled, so the scale may move in the middle of a window. Unless the
// host is to compute, a norm is taken on the parameter's device wherever its gradient lies, so that
// offload changes no bit.
void Step::plan_first_pass(WorkList work) {
  if (!adds_ && !first_pass_.measures()) return;
  for (const Work& each : work) {
    const Param& param = store_.params()[each.param];
    const Tensor& measured = window_gradient(param, each, intent_.phase);
    Job* job = nullptr;
    if (adds_ && each.grad.present()) {
      job = &first_pass_.add(each.param, param.in_window() ? kernels().add : kernels().scale,
                             each.grad);
      job->with(param.slots[param.grad_sum()].tensor())
          .reading(intent_.weight.value_or(0) * unscale(group_of(param)), INFINITY);
      if (sums_on_keeper()) job->gated();
    } else if (first_pass_.measures() && measured.present()) {
      job = &first_pass_.add(each.param, kernels().sum_squares, measured);
      if (sums_on_keeper()) ledger.guard_measuring(*job);
    } else {
      continue;
    }
    job->in_group(param.group);
    if (!placement_.computes_on_host()) job->on(param.home);
  }
}

// If a GPU or a disk fails in the middle, nobody knows what has been written.
void Step::run(Plan& plan) {
  progress_.damage = "a step";
  plan.run();
  progress_.damage = nullptr;
  if (progress_.governor.is_on()) progress_.governor.count_bytes(plan.bytes_moved());
}

// ---- Deciding

// A group's factor turns its window's gradient into the unscaled mean or sum.
void Step::gather_terms() {
  terms_.clear();
  for (const Group& group : options_.groups()) {
    const double factor =
        progress_.window.factor() * (intent_.phase == Phase::kDirect ? unscale(group) : 1);
    terms_.push_back({group.flag(kMaximize) ? -factor : factor, group.limit(kMaxGroupNorm),
                      options_.whole().limit(kMaxGradNorm), 0, 0});
  }
}

std::span<const double> Step::norms() {
  if (!std::exchange(norms_known_, true)) {
    norms_.assign(terms_.size(), 0);
    for (size_t group = 0; const double norm : first_pass_.norms(store_)) {
      norms_[group] = norm * std::abs(terms_[group].factor);
      ++group;
    }
  }
  norms_.resize(terms_.size());  // Groups may have come or gone since.
  return norms_;
}

void Step::close(WorkList work, std::span<const double> joined) {
  if (intent_.keeper != nullptr) return close_on_keeper(work);
  if (intent_.phase == Phase::kOpen) {
    progress_.window.carry_on();
    result = {.outcome = Outcome::kAccumulated, .loss_scale = loss_scale_};
    return;
  }
  note_homes(work);
  const size_t groups_measured = terms_.size();
  gather_terms();
  const bool gated = terms_.size() == groups_measured && decide_on_device(work);
  if (gated && may_run_ahead(work)) {
    update(work, gated);
    outcome_pending_ = true;
    result.reset();
  } else {
    norms();
    std::ranges::copy(joined, norms_.begin());
    const StepResult outcome = judge(progress_.window.weightless());
    outcome.outcome == Outcome::kApplied ? update(work, gated) : store_.forget_fresh();
    record(outcome);
  }
  discard();
}

// It has all its state, and the host learns nothing until it catches up with the ledger.
void Step::close_on_keeper(WorkList work) {
  if (!result) result = {Outcome::kSkipped, Reason::kEmpty};  // A capture alone does nothing.
  if (intent_.phase == Phase::kOpen) {
    ledger.close(intent_, first_pass_);
    intent_.keeper->submit();
    progress_.window.carry_on();
  } else {
    placement_.convert();  // It only forgets the request.
    find_needs(work);
    factors_.clear();
    if (first_pass_.measures()) {
      send_terms();
    } else {
      for (const abi::Clipping& terms : terms_) factors_.push_back(terms.factor);
    }
    Plan& plan = second_pass_.prepare(work, needs_, intent_.phase, factors_, kAllGroups, &ledger);
    progress_.damage = "a step";
    ledger.close(intent_, first_pass_);
    run(plan);
    intent_.keeper->submit();
    discard();
  }
  intent_.keeper->submit_replays();
}

void Step::send_terms() {
  const bool unscales = intent_.keeper != nullptr && intent_.phase == Phase::kDirect;
  decisions_.clear();
  for (const Group& group : options_.groups()) {
    decisions_.push_back({terms_[decisions_.size()], unscales ? ledger.loss_scale_of(group) : 0});
  }
  first_pass_.decide(decisions_);
}

// A device that can decide always does, even if the host then waits, so that the bits are the same.
bool Step::decide_on_device(WorkList work) {
  const Queue* decider = placement_.computes_on_host() ? nullptr : first_pass_.decider();
  const auto is_elsewhere = [&](const Work& each) {
    const Param& param = store_.params()[each.param];
    return param.home != decider && window_gradient(param, each, intent_.phase).present();
  };
  if (decider == nullptr || std::ranges::any_of(work, is_elsewhere)) return false;
  send_terms();
  return true;
}

// Only if all that a skip would have to take back is the parameters' clocks. Those who share a
// scaler need each other's outcomes at once, and so does a graph that may be replayed next.
bool Step::may_run_ahead(WorkList work) const {
  const auto has_its_state = [&](const Work& each) {
    const Param& param = store_.params()[each.param];
    return !window_gradient(param, each, intent_.phase).present() ||
           (store_.slots_of_update(param, group_of(param)) - (param.held - param.fresh)).empty();
  };
  return first_pass_.is_pending() && !progress_.scaler.is_shared() && !placement_.converts() &&
         !placement_.offloads() && !store_.in_graphs && std::ranges::all_of(work, has_its_state);
}

StepResult Step::judge(bool weightless) {
  factors_.resize(terms_.size());
  const Verdict verdict = decide(norms_, terms_, factors_);
  StepResult outcome{.loss_scale = loss_scale_};
  if (first_pass_.measures()) outcome.grad_norm = verdict.norm;
  if (verdict.skips) {
    outcome.outcome = Outcome::kSkipped;
    outcome.param = first_pass_.culprit();
    const Reason elsewhere = std::isnan(verdict.norm) ? Reason::kNan : Reason::kInf;
    outcome.reason = outcome.param >= 0 ? first_pass_.reason() : elsewhere;
  } else if (weightless) {
    outcome = {Outcome::kSkipped, Reason::kEmpty, -1, {}, loss_scale_};
  }
  return outcome;
}

// ---- Updating and reporting

void Step::find_needs(WorkList work) {
  needs_.assign(store_.params().size(), {});
  for (const Work& each : work) {
    const Param& param = store_.params()[each.param];
    if (!window_gradient(param, each, intent_.phase).present()) continue;
    needs_[each.param] = store_.slots_of_update(param, group_of(param));
  }
}

// All that can fail cleanly comes before the first weight or count is written.
void Step::update(WorkList work, bool gated) {
  placement_.convert();
  find_needs(work);
  placement_.arrange(needs_);

  const auto prepare = [&](int64_t group) -> Plan& {
    const std::span<const double> factors = gated ? std::span<const double>() : factors_;
    return second_pass_.prepare(work, needs_, intent_.phase, factors, group);
  };
  Plan& all = prepare(kAllGroups);
  if (Pace::is_kept() && terms_.size() > 1) {
    // A group at a time, since the caller may be waiting for just one.
    for (int64_t group = 0; group < std::ssize(terms_); ++group) {
      progress_.damage = group > 0 ? "a step" : nullptr;
      run(prepare(group));
      Pace::reach(group);
    }
  } else {
    run(all);
  }
  second_pass_.advance(needs_, gated);
}

void Step::await_outcome() {
  const platform::FloatMode mode;
  outcome_pending_ = false;
  progress_.damage = "a step";
  norms();
  progress_.damage = nullptr;
  const StepResult outcome = judge(/*weightless=*/false);
  if (outcome.outcome == Outcome::kSkipped) second_pass_.take_back();
  record(outcome);
}

// Tells the state machines.
void Step::record(const StepResult& outcome) {
  result = outcome;
  const bool applied = outcome.outcome == Outcome::kApplied;
  if (progress_.governor.is_on()) {
    progress_.governor.close_update(applied);
    if (govern(progress_.governor, options_)) placement_.request_conversion();
  }
  if (outcome.reason == Reason::kEmpty) {
    if (intent_.phase == Phase::kDirect || progress_.window.contents().count > 0) {
      progress_.statistics.count_skipped(/*overflowed=*/false);
    }
    return;
  }
  if (applied) {
    double scaled_norm = outcome.grad_norm ? 0 : INFINITY;
    for (size_t group = 0; group < norms_.size(); ++group) {
      if (!options_.groups()[group].flag(kLossScaled)) continue;
      scaled_norm = std::max(scaled_norm, norms_[group] * loss_scale_);
    }
    progress_.statistics.count_applied(scaled_norm);
  } else {
    progress_.statistics.count_skipped(/*overflowed=*/true);
  }
  progress_.scaler.report(!applied);
}

void Step::abandon() {
  // The host has counted the micro-batch already, and a keeper will not come to.
  const bool stays = progress_.window.phase() != Phase::kDirect;
  int64_t& micro_batches = progress_.statistics.micro_batches;
  if (intent_.keeper == nullptr) {
    micro_batches -= stays ? 0 : 1;
  } else if (stays && intent_.weight && !intent_.keeper->is_recording()) {
    ++micro_batches;
  }
  progress_.window.carry_on();
}

void Step::discard() {
  for (Param& param : store_.params()) {
    if (param.in_window()) param.slots[param.grad_count()].set_count(0);
  }
  progress_.window.clear();
  release_accumulators();
}

// A graph may hold their addresses, and a capture cannot create them.
void Step::release_accumulators() {
  if (!ledger.expects_graphs()) placement_.release_accumulators(progress_.window);
}

}  // namespace optim
