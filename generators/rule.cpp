#include "generators/rule.h"

namespace optim::gen {

Rule::Rule(const std::string& name, Definition define, Halide::Type element_type)
    : presets{{.name = name, .defaults = {}}}, scalars(element_type) {
  l2 = cast(element_type, 0);
  define(*this);
  const size_t outputs = moments.size() + requirements.size() + scalar_values.size();
  if (moments.size() > abi::kMaxMoments || abi::kGradScalars + outputs > abi::kMaxScalars) {
    throw std::length_error("rule " + name + " has too many moments or scalars");
  }
}

Expr Rule::declare(const abi::Hyperparameter& hyperparameter, double default_value) {
  hyperparameters.push_back(hyperparameter);
  defaults.push_back(default_value);
  return settings(static_cast<int>(defaults.size()) - 1);
}

Expr Rule::number(const char* name, double default_value, abi::Range range,
                  const char* description) {
  return declare({name, description, false, range}, default_value);
}

Expr Rule::flag(const char* name, const char* description) {
  return declare({name, description, true, kUpToOne}, 0) != 0;
}

void Rule::require(const Expr& condition, const char* message) {
  requirements.push_back(message);
  requirement_conditions.push_back(condition);
}

Moment Rule::moment(const char* name, Sign sign, const Expr& when, double initial) {
  moments.push_back({name, initial, sign == Sign::kNonNegative});
  moment_conditions.push_back(when);
  return {moments.size() - 1};
}

Expr Rule::per_step(const Expr& value) {
  scalar_values.push_back(value);
  const int index = abi::kGradScalars + static_cast<int>(scalar_values.size()) - 1;
  return scalars[index];
}

void Rule::fuse(const std::vector<Moment>& used) {
  unsigned variant = 0;
  for (const Moment moment : used) variant |= 1U << moment.index;
  fused_variants.push_back(variant);
}

std::map<std::string, Rule::Definition>& rule_definitions() noexcept {
  static std::map<std::string, Rule::Definition> definitions;
  return definitions;
}

}  // namespace optim::gen
