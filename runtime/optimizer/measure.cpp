#include <algorithm>
#include <cmath>

#include "runtime/engine/norms.h"
#include "runtime/optimizer/busy.h"
#include "runtime/registry.h"

namespace optim {

bool Optimizer::needs_norms() const {
  const auto clips = [](const Group& group) {
    return group.has(kMaxGroupNorm) || group.has(kMaxGradValue);
  };
  return defaults_.has(kMaxGradNorm) || defaults_.flag(kSkipNonfinite) ||
         type_of(scaler_.get(kLossScale)) != Type::kNone || std::ranges::any_of(groups_, clips);
}

double Optimizer::unscale(const Group& group) const {
  return group.flag(kLossScaled) ? 1 / measurement_.loss_scale : 1;
}

double Optimizer::window_factor(const Group& group) const {
  return window_.factor() * (window_.phase() == Phase::kDirect ? unscale(group) : 1);
}

Tensor Optimizer::window_gradient(size_t index, Tensors grads, Phase phase) const {
  if (phase == Phase::kDirect) return grads[index];
  const Param& param = store_.params()[index];
  return param.in_window() ? param.slots[param.grad_sum()].tensor() : Tensor{};
}

void Optimizer::begin_measurement() {
  first_pass_.clear();
  measurement_.params.clear();
  measurement_.stage = Measurement::Stage::kNone;
  measurement_.given_out = false;
  std::ranges::fill(measurement_.group_norms, 0);
  measurement_.culprit = -1;
  measurement_.reason = Reason::kNone;
  measurement_.loss_scale = scaler_.snapshot().scale();
}

// Unless the host is to compute, a norm is taken on the parameter's device wherever its gradient
// lies, so that offload changes no bit.
Job& Optimizer::add_measuring_job(size_t index, const abi::Operation& operation,
                                  const Tensor& first) {
  const Param& param = store_.params()[index];
  measurement_.params.push_back(index);
  Job& job = first_pass_.add(operation, first).in_group(param.group);
  return placement_.computes_on_host() ? job : job.on(param.home);
}

// With offload, the last micro-batch also takes what its update will need, so that a full disk is
// found before it is added.
void Optimizer::make_room_to_add(Tensors grads, Phase phase) {
  const bool looks_ahead = phase == Phase::kClosing && placement_.offloads();
  for (size_t i = 0; Param& param : store_.params()) {
    const bool adds = grads[i++].present();
    param.needed = adds ? param.accumulators() : SlotSet();
    if (!looks_ahead || !(adds || param.in_window())) continue;
    for (const size_t slot : store_.slots_of_update(param, options_of(param))) {
      if (!store_.specs()[slot].is_scalar()) param.needed.set(slot);
    }
  }
  placement_.arrange(groups_);
}

// Accumulators are unscaled as they are filled, so the scale may move in the middle of a window.
// With norms, the plan has a job for each parameter in the window, whose last operand is its sum.
void Optimizer::plan_addition(Tensors grads, double weight, Phase phase, bool with_norms) {
  make_room_to_add(grads, phase);
  for (size_t i = 0; i < grads.size(); ++i) {
    const Param& param = store_.params()[i];
    const Tensor& sum = param.slots[param.grad_sum()].tensor();
    if (grads[i].present()) {
      add_measuring_job(i, param.in_window() ? kernels().add : kernels().scale, grads[i])
          .with(sum)
          .reading(weight * unscale(options_of(param)), INFINITY);
    } else if (with_norms && param.in_window()) {
      add_measuring_job(i, kernels().sum_squares, sum);
    }
  }
}

void Optimizer::plan_norms(Tensors grads, Phase phase) {
  for (size_t i = 0; i < store_.params().size(); ++i) {
    const Tensor grad = window_gradient(i, grads, phase);
    if (grad.present()) add_measuring_job(i, kernels().sum_squares, grad);
  }
}

void Optimizer::run_first_pass(bool with_norms) {
  run_or_break(first_pass_);
  if (!with_norms) return;
  measurement_.stage = Measurement::Stage::kStarted;
  measurement_.group_factors.clear();
  for (const Group& group : groups_) measurement_.group_factors.push_back(window_factor(group));
}

void Optimizer::collect_norms() {
  if (measurement_.stage != Measurement::Stage::kStarted) return;
  for (size_t job = 0; const size_t index : measurement_.params) {
    const double norm = first_pass_.norm(job++);
    if (!std::isfinite(norm) && measurement_.culprit < 0) {
      measurement_.culprit = static_cast<int64_t>(index);
      measurement_.reason = std::isnan(norm) ? Reason::kNan : Reason::kInf;
    }
    const Param& param = store_.params()[index];
    const bool shared = measurement_.given_out && param.replicas > 1;
    double& total = measurement_.group_norms[param.group];
    total = join_norms(total, shared ? norm / std::sqrt(param.replicas) : norm);
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    measurement_.group_norms[group] *= measurement_.group_factors[group];
  }
  measurement_.stage = Measurement::Stage::kTaken;
}

void Optimizer::take_in(Tensors grads, double weight, Phase phase, bool with_norms) {
  begin_measurement();
  const bool adds = phase != Phase::kDirect && weight > 0;
  Window after = window_;
  after.add(weight, phase);
  with_norms = with_norms && phase != Phase::kOpen && !after.weightless();
  if (adds) {
    plan_addition(grads, weight, phase, with_norms);
  } else if (with_norms) {
    plan_norms(grads, phase);
  }
  first_pass_.prepare(with_norms ? groups_.size() : 0);

  window_ = after;
  ++statistics_.micro_batches;
  for (size_t i = 0; adds && i < grads.size(); ++i) {
    Slot& count = store_.params()[i].slots[store_.params()[i].grad_count()];
    if (grads[i].present()) count.set_count(count.count() + 1);
  }
  if (adds || with_norms) run_first_pass(with_norms);
}

void Optimizer::close_window(bool with_norms) {
  begin_measurement();
  with_norms = with_norms && window_.contents().weight > 0;
  if (with_norms) {
    plan_norms({}, Phase::kClosing);
    first_pass_.prepare(groups_.size());
  }
  window_.close();
  if (with_norms) run_first_pass(with_norms);
}

void Optimizer::accumulate(Tensors grads, double weight) {
  const Busy busy(*this);
  check_weight(weight);
  check_has_params();
  check_call(std::nullopt, grads, Phase::kOpen, Effect::kAdds);
  take_in(grads, weight, Phase::kOpen, /*with_norms=*/false);
  conclude({}, grads);
}

void Optimizer::measure(std::optional<Tensors> grads, double weight,
                        std::span<double> group_norms) {
  const Busy busy(*this);
  check_weight(weight);
  if (!group_norms.empty()) check_group_count(group_norms.size());
  const Phase phase = grads ? window_.next() : Phase::kClosing;
  if (group_norms.empty()) check_norms_are_whole(phase);
  check_call(std::nullopt, grads, phase, Effect::kAdds);
  const bool with_norms = !group_norms.empty() || needs_norms();
  grads ? take_in(*grads, weight, phase, with_norms) : close_window(with_norms);
  measurement_.given_out = !group_norms.empty();
  collect_norms();
  std::copy_n(measurement_.group_norms.begin(), group_norms.size(), group_norms.begin());
}

}  // namespace optim
