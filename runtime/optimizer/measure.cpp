#include <algorithm>
#include <cmath>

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
  measurement_.taken = measurement_.given_out = false;
  std::ranges::fill(measurement_.group_norms, 0);
  measurement_.culprit = -1;
  measurement_.reason = Reason::kNone;
  measurement_.loss_scale = scaler_.snapshot().scale();
}

// Accumulators are unscaled as they are filled, so the scale may move in the middle of a window.
// With norms, the plan has a job for each parameter in the window, whose last operand is its sum.
void Optimizer::plan_addition(Tensors grads, double weight, bool with_norms) {
  for (size_t i = 0; Param& param : store_.params()) {
    if (!grads[i++].present()) continue;
    for (const size_t slot : {param.grad_sum(), param.grad_count()}) {
      if (param.slots[slot].owner() == Owner::kCaller) continue;
      store_.move_to_library(param, slot, options_of(param));
    }
  }
  plan_.clear();
  for (size_t i = 0; Param& param : store_.params()) {
    const Tensor& grad = grads[i++];
    const Tensor& sum = param.slots[param.grad_sum()].tensor();
    if (grad.present()) {
      plan_.add(param.in_window() ? kernels().add : kernels().scale, grad)
          .with(sum)
          .reading(weight * unscale(options_of(param)), INFINITY);
      Slot& count = param.slots[param.grad_count()];
      count.set_count(count.count() + 1);
    } else if (with_norms && param.in_window()) {
      plan_.add(kernels().sum_squares, sum);
    }
  }
}

void Optimizer::measure_gradients(Tensors grads) {
  plan_.clear();
  for (size_t i = 0; i < store_.params().size(); ++i) {
    const Tensor grad = window_gradient(i, grads, window_.phase());
    if (grad.present()) plan_.add(kernels().sum_squares, grad);
  }
  plan_.run_and_measure();
  collect_norms(grads);
}

void Optimizer::collect_norms(Tensors grads) {
  const Phase phase = window_.phase();
  for (size_t i = 0, job = 0; i < store_.params().size(); ++i) {
    if (!window_gradient(i, grads, phase).present()) continue;
    const double norm = plan_.norm(job++);
    if (!std::isfinite(norm) && measurement_.culprit < 0) {
      measurement_.culprit = static_cast<int64_t>(i);
      measurement_.reason = std::isnan(norm) ? Reason::kNan : Reason::kInf;
    }
    double& total = measurement_.group_norms[store_.params()[i].group];
    total = join_norms(total, norm);
  }
  for (size_t group = 0; group < groups_.size(); ++group) {
    measurement_.group_norms[group] *= window_factor(groups_[group]);
  }
  measurement_.taken = true;
}

void Optimizer::take_in(Tensors grads, double weight, Phase phase, bool with_norms) {
  begin_measurement();
  with_norms = with_norms && phase != Phase::kOpen;
  const bool adds = phase != Phase::kDirect && weight > 0;
  if (adds) plan_addition(grads, weight, with_norms);
  window_.add(weight, phase);
  ++statistics_.micro_batches;

  if (adds && with_norms) {
    plan_.run_and_measure();
    collect_norms(grads);
  } else if (adds) {
    plan_.run();
  } else if (with_norms && !window_.weightless()) {
    measure_gradients(grads);
  }
}

void Optimizer::close_window(bool with_norms) {
  begin_measurement();
  window_.close();
  if (with_norms && !window_.weightless()) measure_gradients({});
}

StepResult Optimizer::accumulate(Tensors grads, double weight) {
  const Busy busy(*this);
  check_weight(weight);
  check_call(std::nullopt, grads, Phase::kOpen, Effect::kAdds);
  take_in(grads, weight, Phase::kOpen, /*with_norms=*/false);
  return conclude({}, grads);
}

void Optimizer::measure(std::optional<Tensors> grads, double weight,
                        std::span<double> group_norms) {
  const Busy busy(*this);
  check_weight(weight);
  if (!group_norms.empty()) check_group_count(group_norms.size());
  const Phase phase = grads ? window_.next() : Phase::kClosing;
  check_call(std::nullopt, grads, phase, Effect::kAdds);
  const bool with_norms = !group_norms.empty() || needs_norms();
  grads ? take_in(*grads, weight, phase, with_norms) : close_window(with_norms);
  measurement_.given_out = !group_norms.empty();
  std::copy_n(measurement_.group_norms.begin(), group_norms.size(), group_norms.begin());
}

}  // namespace optim
