#include "generators/rule.h"

#include <cmath>

namespace optim::gen {

Rule::Rule(const std::string& name, const Definition& define, Halide::Type element_type)
    : presets{{.name = name, .defaults = {}}}, scalars(element_type) {
  l2 = cast(element_type, 0);
  define(*this);
  if (moments.size() > abi::kMaxMoments ||
      abi::kGradScalars + scalar_values.size() > abi::kMaxScalars) {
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

Moment Rule::moment(const char* name, Sign sign, const Expr& when, const Expr& initial) {
  moments.push_back({name, sign == Sign::kNonNegative});
  moment_conditions.push_back(when);
  initial_values.push_back(initial.defined() ? initial : Expr(0.0));
  return {moments.size() - 1};
}

Expr Rule::carry(const char* name, double initial,
                 const std::function<Expr(const Expr&)>& advance) {
  if (carried.name != nullptr) throw std::length_error("a rule can carry only one number");
  carried = {name, initial};
  return next_carried = advance(context(abi::kCarried));
}

Expr Rule::per_step(const Expr& value) {
  scalar_values.push_back(value);
  const int index = abi::kGradScalars + static_cast<int>(scalar_values.size()) - 1;
  return scalars[index];
}

Expr Rule::per_step_at_least(const Expr& value, const std::function<Expr(double)>& floor) {
  Expr narrow = per_step(max(value, floor(std::numeric_limits<float>::min())));
  const Expr wide = max(value, floor(std::numeric_limits<double>::min()));
  // Maths that was generated for f64 may still meet f32, in JAX or in its operands. This is then 0.
  const Expr probe = select(state_resolution() > 0, 0, Expr(1e-100));
  if (narrow.type().bits() == 32) {
    scalar_values.insert(scalar_values.end(), {probe, wide});  // Numbered, but no arguments.
    return narrow;
  }
  const Expr meets_f32 = per_step(probe) == 0;
  return select(meets_f32, narrow, per_step(wide));
}

Expr Rule::epsilon(const Expr& eps) {
  // Well above the least unit of a packed block, to which a dividend can round up.
  return per_step_at_least(eps, [](double smallest) { return Expr(0x1p12 * smallest); });
}

Expr Rule::root_epsilon(const Expr& eps, const Expr& decay, Dividend dividend) {
  // A step can lose its square and what was left of the sum, and losses fade as the sum does.
  Expr margin = sqrt(2 * step() / max(1, step() * (1 - decay)));
  if (dividend == Dividend::kMoment) {
    // Beside a larger neighbour, a packed moment can round up 2^16-fold while its square stays 0.
    // This keeps such a step to about ten learning rates, as those from other packed state are.
    margin *= select(state_resolution() > Expr(abi::state_resolution(16)), Expr(0x1p12), 1);
  }
  return per_step_at_least(eps,
                           [&](double smallest) { return Expr(std::sqrt(smallest)) * margin; });
}

Expr Rule::either_decay(const Expr& lr, const Expr& decay) {
  const Expr decoupled =
      flag("decoupled_weight_decay", "Shrink the weight instead of adding to the gradient.");
  l2_decay(select(decoupled, 0, decay));
  return per_step(select(decoupled, 1 - lr * decay, 1));
}

void Rule::fuse(const std::vector<Moment>& used) {
  unsigned variant = 0;
  for (const Moment moment : used) variant |= 1U << moment.index;
  fused_variants.push_back(variant);
}

bool Rule::has_variant(unsigned variant) const {
  for (size_t i = 0; i < moments.size(); ++i) {
    if ((variant >> i & 1) == 0 && !moment_conditions[i].defined()) return false;
  }
  return true;
}

std::map<std::string, Rule::Definition>& rule_definitions() noexcept {
  static std::map<std::string, Rule::Definition> definitions;
  return definitions;
}

}  // namespace optim::gen
