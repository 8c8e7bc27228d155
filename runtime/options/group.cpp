#include "runtime/options/group.h"

#include "runtime/platform/cpu.h"

namespace optim {

Group::Group(const abi::Rule& rule)
    : rule_(&rule), values_(Schema::of(rule)), hyperparameters_(rule.defaults.size()) {
  read_hyperparameters();
}

void Group::set(size_t key, const Value& value) {
  values_.set(key, value);
  read_hyperparameters();
}

void Group::unset(size_t key) {
  values_.unset(key);
  read_hyperparameters();
}

void Group::inherit(const std::vector<Value>& saved) {
  values_.inherit(saved);
  read_hyperparameters();
}

void Group::read_hyperparameters() {
  for (size_t key = kFirstHyperparameter; double& number : hyperparameters_) {
    number = number_of(values_[key++]);
  }
  prepare({});
}

void Group::prepare(const Context& context) {
  const platform::FloatMode mode;
  std::array<double, abi::kContextSize> inputs{};
  inputs[abi::kStep] = context.step;
  inputs[abi::kFirstUpdate] = context.first_update ? 1 : 0;
  inputs[abi::kStateResolution] = abi::state_resolution(context.state_bits);
  inputs[abi::kCarried] = context.carried;
  rule_->prepare(hyperparameters_.data(), inputs.data(), prepared_.data());
  prepared_for_ = context;
}

const char* Group::broken_requirement() const {
  const double number = prepared_[abi::kBrokenRequirement];
  return number < 0 ? nullptr : rule_->requirements[static_cast<size_t>(number)];
}

std::span<const double> Group::scalars_at(const Context& context) {
  if (context != prepared_for_) prepare(context);
  return std::span(prepared_).subspan(abi::kRuleScalars, rule_->scalar_count);
}

double Group::carried_after(const Context& context) {
  if (context != prepared_for_) prepare(context);
  return prepared_[abi::kNextCarried];
}

}  // namespace optim
