#include "runtime/optimizer/optimizer.h"

#include <utility>

#include "runtime/engine/thread_pool.h"
#include "runtime/error.h"
#include "runtime/registry.h"

namespace optim {

Optimizer::Optimizer(std::string_view rule)
    : rule_(&find_rule(rule)),
      defaults_(*rule_),
      groups_{defaults_},
      store_(*rule_),
      scaler_(schema()) {
  thread_count();  // Reports a bad $LIBOPTIM_NUM_THREADS now, and not in the middle of a step.
}

void Optimizer::check_group(int64_t group) const { item_at(groups_, group, "group"); }

int64_t Optimizer::add_group() {
  groups_.push_back(defaults_);
  govern();
  return std::ssize(groups_) - 1;
}

void Optimizer::add_params(int64_t group, std::span<const char* const> names, Tensors params) {
  check_group(group);
  store_.add(group, names, params);
}

void Optimizer::remove_params(int64_t first) {
  if (first != std::ssize(store_.params())) std::ignore = param(first);
  for (const Param& removed : store_.params().subspan(first)) {
    if (!removed.parked.exists()) continue;
    fail(Fault::kState, "parameter '", removed.name, "' is parked: fetch it before it is removed");
  }
  store_.remove_from(first);
}

void Optimizer::remove_groups(int64_t first) {
  if (first != std::ssize(groups_)) check_group(first);
  if (first == 0) refuse("group 0 cannot be removed");
  for (const Param& param : store_.params()) {
    if (std::cmp_less(param.group, first)) continue;
    fail(Fault::kState, "group ", param.group, " still has parameter '", param.name, "'");
  }
  groups_.erase(groups_.begin() + first, groups_.end());
  govern();
}

void Optimizer::declare_shard(int64_t index, int64_t whole_elements, int64_t replicas) {
  Param& shard = mutable_param(index);
  if (whole_elements < shard.elements) {
    refuse("whole_elements is ", whole_elements, ", but the part alone has ", shard.elements);
  }
  if (replicas < 1) refuse("replicas must be at least 1, not ", replicas);
  const int bits = shard.state_bits(options_of(shard));
  shard.elsewhere = whole_elements - shard.elements;
  shard.replicas = replicas;
  if (shard.state_bits(options_of(shard)) != bits) precision_.request();
}

void Optimizer::set(int64_t group, std::string_view key, const Value& value) {
  const size_t index = schema().find(key);
  const Option& option = schema().options()[index];
  const Value admitted = option.admit(value);
  const bool awaits_apply = window_.phase() == Phase::kDirect || window_.phase() == Phase::kClosing;
  if (awaits_apply && (index == kAccumulationMode || index == kLossScaled)) {
    fail(Fault::kState, key, " cannot change between measure and apply: the norms depend on it");
  }
  if (group != kAllGroups) {
    check_group(group);
    if (option.scope != Scope::kGroup) {
      refuse(key, " belongs to the whole optimizer, and cannot be set for one group",
             index == kMaxGradNorm ? "; max_group_norm clips one group by its own norm" : "");
    }
    groups_[group].set(index, admitted);
  } else if (option.scope == Scope::kScaler) {
    scaler_.set(index, admitted);
  } else {
    if (index == kMemoryBudget && admitted != defaults_[index]) placement_.await_new_budget();
    defaults_.set(index, admitted);
    for (Group& each : groups_) each.set(index, admitted);
    configure_window();
  }
  if (is_width(index)) {
    precision_.request();
    govern();
  }
}

void Optimizer::unset(int64_t group, std::string_view key) {
  const size_t index = schema().find(key);
  set(group, key, schema().options()[index].default_value);
  groups_.at(group).unset(index);
}

void Optimizer::configure_window() {
  accumulators_idle_ =
      accumulators_idle_ || window_.length() > defaults_.integer(kAccumulationSteps);
  window_.configure(defaults_.integer(kAccumulationSteps),
                    defaults_[kAccumulationMode] == Value(std::string_view("mean")));
  release_idle_accumulators();
}

bool Optimizer::is_given(int64_t group, std::string_view key) const {
  const size_t index = schema().find(key);
  if (schema().options()[index].scope == Scope::kScaler) return scaler_.is_given(index);
  return (group == kAllGroups ? defaults_ : item_at(groups_, group, "group"))
      .values()
      .is_given(index);
}

Value Optimizer::get(int64_t group, std::string_view key) const {
  const size_t index = schema().find(key);
  if (group != kAllGroups) check_group(group);
  if (schema().options()[index].scope == Scope::kScaler) return scaler_.get(index);
  return (group == kAllGroups ? defaults_ : groups_[group])[index];
}

void Optimizer::check_options() const {
  for (const Group& group : groups_) {
    if (const char* requirement = group.broken_requirement()) {
      refuse(requirement, " (group ", &group - groups_.data(), ")");
    }
  }
  const Scaler::Settings scaling = scaler_.snapshot().settings();
  if (scaling.mode == Scaler::Mode::kDynamic &&
      (scaling.init_scale < scaling.min_scale || scaling.init_scale > scaling.max_scale)) {
    refuse("init_scale (", scaling.init_scale, ") must be between min_scale (", scaling.min_scale,
           ") and max_scale (", scaling.max_scale, ")");
  }
}

void Optimizer::reset_statistics() {
  statistics_ = {};
  store_.reset_peak();
  spaces_.streamer().traffic = {};
  scaler_.reset_counters();
}

}  // namespace optim
