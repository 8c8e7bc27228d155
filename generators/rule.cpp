#include "generators/rule.h"

#include <cmath>

#include "generators/floor.h"
#include "generators/stages.h"
#include "runtime/error.h"

namespace optim::gen {

using Kind = abi::Hyperparameter::Kind;

Rule::Rule(const std::string& name, const Definition& define, Halide::Type element_type,
           bool may_have_4_bits)
    : presets{{.name = name, .defaults = {}}}, scalars(element_type) {
  l2 = cast(element_type, 0);
  define(*this);
  const auto limit = [&](size_t count, int most, const char* what) {
    if (std::cmp_greater(count, most)) refuse("rule ", name, " has over ", most, " ", what);
  };
  limit(moments.size(), abi::kMaxMoments, "moments");
  limit(carried.size(), abi::kMaxCarried, "carried numbers");
  limit(sums.size(), abi::kMaxSums, "sums");
  limit(stages.size(), abi::kMaxStages, "stages");
  limit(scalar_values.size(), abi::kMaxScalars - abi::kGradScalars, "scalars");
  for (const Stage& stage : stages) {
    limit(most_operands(*this, stage), abi::kMaxOperands, "tensors in one stage");
  }
  if (may_have_4_bits) floor = find_floor(*this);
}

// ---- Options

Expr Rule::declare(const abi::Hyperparameter& hyperparameter, double default_value) {
  hyperparameters.push_back(hyperparameter);
  defaults.push_back(default_value);
  return settings(static_cast<int>(defaults.size()) - 1);
}

Expr Rule::number(const char* name, double default_value, abi::Range range,
                  const char* description) {
  return declare({name, description, Kind::kNumber, range}, default_value);
}

Expr Rule::optional(const char* name, double none, abi::Range range, const char* description) {
  return declare({name, description, Kind::kNumber, range, /*is_optional=*/true}, none);
}

Expr Rule::flag(const char* name, const char* description, bool default_value) {
  return declare({name, description, Kind::kFlag, kUpToOne}, default_value ? 1 : 0) != 0;
}

Expr Rule::word(const char* name, const char* words, const char* description) {
  return declare({name, description, Kind::kWord, {0, 0}, /*is_optional=*/true, words}, 0);
}

void Rule::require(const Expr& condition, const char* message) {
  requirements.push_back(message);
  requirement_conditions.push_back(condition);
}

// ---- State

Moment Rule::moment(const char* name, Sign sign, const Expr& when, const Expr& initial) {
  moments.push_back({name, sign == Sign::kNonNegative});
  moment_conditions.push_back(when);
  initial_values.push_back(initial.defined() ? initial : Expr(0.0));
  asked_bits.emplace_back(0);
  return {moments.size() - 1};
}

Moment Rule::factor(const char* name, Extent extent, bool drops_axis) {
  const Moment added = moment(name, Sign::kAny, is_matrix());
  moments.back() = {name, false, 32, extent, drops_axis};
  return added;
}

Moment Rule::weight_copy(const char* name) {
  const Moment added = moment(name, Sign::kAny);
  moments.back() = {.name = name, .non_negative = false, .min_bits = 32, .copies_weight = true};
  return added;
}

Carried Rule::carry(const char* name, double initial, abi::Carried::Kind kind) {
  const size_t index = carried.size();
  carried.push_back({name, initial, kind});
  return {index, next_carried.emplace_back(context(abi::kCarried + static_cast<int>(index)))};
}

Expr Rule::carry(const char* name, double initial, const std::function<Expr(const Expr&)>& next) {
  const Carried number = carry(name, initial);
  return advance(number, next(number.value));
}

// ---- Scalars

Expr Rule::elements_in(Extent extent) const {
  if (extent == Extent::kRow) return context(abi::kColumns);
  return context(extent == Extent::kColumn ? abi::kRows : abi::kElements);
}

Expr Rule::per_step(const Expr& value) {
  scalar_values.push_back(value);
  const int index = abi::kGradScalars + static_cast<int>(scalar_values.size()) - 1;
  return scalars[index];
}

Expr Rule::value_of(const std::string& scalar) const {
  for (const auto& [index, each] : scalars.used()) {
    if (each.name() != scalar) continue;
    return Halide::cast<double>(scalar_values[index - abi::kGradScalars]);
  }
  return {};
}

Expr Rule::per_step_at_least(const Expr& value, const std::function<Expr(double)>& least) {
  Expr narrow = per_step(max(value, least(std::numeric_limits<float>::min())));
  const Expr wide = max(value, least(std::numeric_limits<double>::min()));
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
  // Well above the least code of a packed block, to which a dividend can round up.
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

void Rule::l2_decay(const Expr& decay) { l2 = per_step(decay); }

Expr Rule::either_decay(const Expr& lr, const Expr& decay) {
  const Expr decoupled =
      flag("decoupled_weight_decay", "Shrink the weight instead of adding to the gradient.");
  l2_decay(select(decoupled, 0, decay));
  return per_step(select(decoupled, 1 - lr * decay, 1));
}

// ---- Stages

void Rule::update(Update maths, Extent over) { stages.push_back({over, when_, std::move(maths)}); }

bool Rule::can_join_last_stage(const Stage& stage) const {
  if (stages.empty() || stages.back().terms.empty()) return false;
  Stage joined = stages.back();
  joined.terms.push_back(stage.terms[0]);
  return joined.over == stage.over && joined.when.same_as(stage.when) &&
         sums[joined.first_sum] == sums[stage.first_sum] &&
         sums_used(*this, stage) >> joined.first_sum == 0 &&
         most_operands(*this, joined) <= abi::kMaxOperands;
}

Sum Rule::sum(Extent into, Formula term, Extent over) {
  const Stage stage{over, when_, {}, {std::move(term)}, sums.size()};
  sums.push_back(into);
  if (sums.size() <= abi::kMaxSums && can_join_last_stage(stage)) {
    stages.back().terms.push_back(stage.terms[0]);
  } else {
    stages.push_back(stage);
  }
  return {stage.first_sum};
}

Expr Rule::total(Extent into, Formula term) {
  return context(abi::kTotals + static_cast<int>(sum(into, std::move(term)).index));
}

Sum Rule::orthogonalized(Formula term) {
  constexpr abi::Range kParts{.min = 1, .max = 1e9, .includes_max = true};
  matrix_options = static_cast<int>(hyperparameters.size());
  declare({"ns_steps", "Newton-Schulz iterations.", Kind::kWhole, {.max = 100}}, 5);
  declare({"ns_coefficients",
           "Their a, b and c, or those of each in turn, of which the last repeat.",
           Kind::kTriples,
           {0, 0},
           /*is_optional=*/false,
           "[3.4445,-4.775,2.0315]"},
          0);
  number("eps", 1e-7, kNonNegative, "Floor under the norm that a matrix is divided by.");
  flag("stacked", "A tensor is a stack of matrices by its last two axes, and is not flattened.");
  declare({"row_splits", "Equal parts into which rows are cut.", Kind::kWhole, kParts}, 1);
  declare({"column_splits", "Equal parts into which columns are cut.", Kind::kWhole, kParts}, 1);
  return sum(Extent::kElement, std::move(term));
}

void Rule::when(const Expr& condition, const std::function<void()>& declare) {
  const Expr outer = std::exchange(when_, when_.defined() ? when_ && condition : condition);
  declare();
  when_ = outer;
}

void Rule::update_with_caution(const Expr& shrink,
                               const std::function<Proposal(Element&)>& propose) {
  const Expr cautious = flag("cautious", "Leave out each step that goes against its gradient.");
  // By their signs, since the product of two small numbers is 0.
  const auto if_agreed = [](const Expr& grad, const Expr& direction, const Expr& value) {
    return select((grad > 0 && direction > 0) || (grad < 0 && direction < 0), value, 0);
  };
  when(cautious, [&] {
    const Expr agreed = total(Extent::kTensor, [=](Element& e) {
      return if_agreed(e.grad, propose(e).direction, cast(e.grad.type(), 1));
    });
    const Expr boost = per_step(1 / max(agreed / elements_in(Extent::kTensor), Expr(1e-3)));
    update([=](Element& e) {
      const auto [direction, step] = propose(e);
      e.weight = shrink * e.weight - step * if_agreed(e.grad, direction, boost);
    });
  });
  when(!cautious,
       [&] { update([=](Element& e) { e.weight = shrink * e.weight - propose(e).step; }); });
}

void Rule::has_modes(const std::function<void(const Expr&)>& declare) {
  const Expr evaluating = carry("evaluating", 0, abi::Carried::Kind::kMode).value != 0;
  mode_switch = static_cast<int>(stages.size());
  when(Halide::Internal::const_false(), [&] { declare(evaluating); });
}

void Rule::takes_sparse(const Expr& is_lazy) {
  sparse = select(is_lazy, static_cast<int>(abi::Sparse::kItsRows),
                  static_cast<int>(abi::Sparse::kAllRows));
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
