#include <algorithm>

#include "runtime/engine/norms.h"
#include "runtime/optimizer/optimizer.h"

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
  for (const size_t slot : param.needed & store.moments()) {
    context.first_update |= param.slots[slot].fresh;
  }
  return context;
}

}  // namespace

void Optimizer::run_or_break(Plan& plan) {
  damage_ = "a step";
  plan.run();
  damage_ = nullptr;
  if (governor_.is_on()) governor_.count_bytes(plan.bytes_moved());
}

// All that can fail cleanly comes before the first weight or count is written.
void Optimizer::update(Tensors params, Tensors grads, bool gated) {
  settle_precision();
  for (size_t i = 0; Param& param : store_.params()) {
    const bool updates = window_gradient(i++, grads, window_.phase()).present();
    param.needed = updates ? store_.slots_of_update(param, options_of(param)) : SlotSet();
  }
  placement_.arrange(groups_);
  advances_.clear();
  advances_.reserve(params.size());
  plan_updates(params, grads, gated, kAllGroups);

  if (Pace::is_kept() && groups_.size() > 1) {
    // A group at a time, since the caller may be waiting for just one.
    for (int64_t group = 0; group < std::ssize(groups_); ++group) {
      damage_ = group > 0 ? "a step" : nullptr;
      plan_updates(params, grads, gated, group);
      run_or_break(second_pass_);
      Pace::reach(group);
    }
  } else {
    run_or_break(second_pass_);
  }

  for (size_t i = 0; i < params.size(); ++i) {
    Param& param = store_.params()[i];
    if (param.needed.empty()) continue;
    store_.look_ahead(i, param.needed);
    Group& group = groups_[param.group];
    const Group::Context context = context_of(store_, param, group);
    const Clock next{context.step, group.carried_after(context)};
    if (gated) advances_.push_back({i, store_.clock(param), next});
    store_.set_clock(param, next);
    for (const size_t slot : param.needed) param.slots[slot].fresh = false;
  }
}

void Optimizer::plan_updates(Tensors params, Tensors grads, bool gated, int64_t group) {
  const std::optional<double> clip = gated ? std::nullopt : std::optional(global_clip());
  second_pass_.clear();
  for (size_t i = 0; i < params.size(); ++i) {
    const Param& param = store_.params()[i];
    if (param.needed.empty() || (group != kAllGroups && std::cmp_not_equal(param.group, group)))
      continue;
    store_.look_ahead(i, param.needed);
    plan_update(i, params[i], window_gradient(i, grads, window_.phase()), clip);
  }
  second_pass_.prepare();
}

// With no `global_clip`, the device has the factor.
void Optimizer::plan_update(size_t index, const Tensor& weight, const Tensor& grad,
                            std::optional<double> global_clip) {
  const Param& param = store_.params()[index];
  Group& group = groups_[param.group];
  Job& job = second_pass_.add(rule_->updates[group.variant()], grad);
  if (param.needed.has(param.residual())) {
    job.with(weight, param.slots[param.residual()].tensor());
  } else {
    job.with(weight);
  }
  for (const size_t slot : param.needed & store_.moments()) job.with(param.slots[slot].tensor());
  const bool on_host =
      !(param.away & param.needed).empty() && placement_.computes_on_host() && job.is_contiguous();
  job.on(on_host ? nullptr : param.home).in_group(param.group);

  double factor = 1;
  if (global_clip) {
    const double norm = measurement_.group_norms[param.group];
    factor =
        window_factor(group) * clip_coefficient(norm, group.limit(kMaxGroupNorm)) * *global_clip;
  } else {
    job.gated();
  }
  const Group::Context context = context_of(store_, param, group);
  job.reading(group.flag(kMaximize) ? -factor : factor, group.limit(kMaxGradValue))
      .with_scalars(group.scalars_at(context))
      .dithered(random_key({static_cast<uint64_t>(defaults_.integer(kSeed)), index,
                            static_cast<uint64_t>(context.step)}));
}

}  // namespace optim
