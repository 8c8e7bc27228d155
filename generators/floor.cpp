#include "generators/floor.h"

#include <algorithm>

#include "generators/stages.h"

namespace optim::gen {
namespace {

namespace ir = Halide::Internal;

// Steady gradients bring exact moments near their bound, where ordinary rounding should stay free.
constexpr double kSlack = 1.5 * 1.5;

// An average has a few, and a user's rule can have too many to multiply out.
constexpr size_t kMostTerms = 8;

using Term = std::vector<size_t>;         // The numbers of its factors, in order.
using Polynomial = std::map<Term, Expr>;  // With coefficients in f64.

Term times(const Term& first, const Term& second) {
  Term product;
  std::ranges::merge(first, second, std::back_inserter(product));
  return product;
}

// A moment that is set to `keep * itself + gain * term`.
struct Average {
  Moment moment;
  Expr keep, gain;
  Term term;
};

// Whether a scalar may differ from step to step, so that its value now says little of the past.
class Varies final : public ir::IRGraphVisitor {
 public:
  Varies(const Rule& rule, const Expr& scalar) : rule_(rule) { include(scalar); }
  explicit operator bool() const { return varies_; }

 private:
  using IRGraphVisitor::visit;
  void visit(const ir::Call* call) override {
    if (call->name == Halide::Func(rule_.settings).name()) {
      const int64_t option = ir::as_const_int(call->args[0]).value_or(0);
      varies_ |= std::string_view(rule_.hyperparameters[option].name) == "lr";
    }
    varies_ |= call->name == Halide::Func(rule_.context).name();
    IRGraphVisitor::visit(call);
  }

  const Rule& rule_;
  bool varies_ = false;
};

// Multiplies out what the last stage makes of each moment. The factors are the stage's inputs, and
// then all that stays whole, such as a gradient with its decay.
class Expansion {
 public:
  explicit Expansion(const Rule& rule)
      : rule_(rule),
        factors_(placeholders(rule)),
        results_(Form{rule, rule.stages.back(), ~0U, 0, 0}.apply(factors_)) {}

  std::vector<Average> averages(bool non_negative) {
    std::vector<Average> all;
    for (size_t i = 0; i < rule_.moments.size(); ++i) {
      if (rule_.moments[i].non_negative != non_negative) continue;
      Polynomial rest = expand(results_[abi::kMoments + i]);
      const auto own = rest.extract({abi::kMoments + i});
      if (non_negative) rest.erase(Term());  // An epsilon only adds to it.
      if (!own || rest.size() != 1) continue;
      all.push_back({{i}, own.mapped(), rest.begin()->second, rest.begin()->first});
    }
    return all;
  }

 private:
  Polynomial expand(const Expr& value) {
    if (ir::is_const(value)) return {{{}, Halide::cast<double>(value)}};
    if (const auto* variable = value.as<ir::Variable>()) {
      const Expr scalar = rule_.value_of(variable->name);
      if (scalar.defined() && !Varies(rule_, scalar)) return {{{}, scalar}};
    }
    if (const auto* sum = value.as<ir::Add>()) return expand_sum(sum, Expr(1.0));
    if (const auto* sum = value.as<ir::Sub>()) return expand_sum(sum, Expr(-1.0));
    if (const auto* product = value.as<ir::Mul>()) return expand_product(product);
    const auto* quotient = value.as<ir::Div>();
    return quotient == nullptr ? whole(value) : expand_quotient(quotient);
  }

  Polynomial expand_sum(const auto* sum, const Expr& sign) {
    Polynomial result = expand(sum->a);
    for (const auto& [term, each] : expand(sum->b)) add(result, term, sign * each);
    const auto is_moment = [](size_t i) { return i >= abi::kMoments && i < abi::kSums; };
    for (const auto& [term, each] : result) {
      if (result.size() <= kMostTerms && std::ranges::any_of(term, is_moment)) return result;
    }
    return whole(sum);
  }

  Polynomial expand_product(const ir::Mul* product) {
    const Polynomial left = expand(product->a), right = expand(product->b);
    Polynomial result;
    for (const auto& [first, a] : left) {
      for (const auto& [second, b] : right) add(result, times(first, second), a * b);
    }
    return result.size() > kMostTerms ? whole(product) : result;
  }

  Polynomial expand_quotient(const ir::Div* quotient) {
    const Polynomial divisor = expand(quotient->b);
    if (divisor.size() != 1 || !divisor.contains({})) return whole(quotient);
    Polynomial result = expand(quotient->a);
    for (auto& [term, each] : result) each /= divisor.at({});
    return result;
  }

  Polynomial whole(const Expr& value) {
    const auto is_it = [&](const Expr& factor) { return factor.same_as(value); };
    const size_t number = std::ranges::find_if(factors_, is_it) - factors_.begin();
    if (number == factors_.size()) factors_.push_back(value);
    return {{{number}, Expr(1.0)}};
  }

  static void add(Polynomial& sum, const Term& term, const Expr& coefficient) {
    Expr& each = sum[term];
    each = each.defined() ? each + coefficient : coefficient;
  }

  const Rule& rule_;
  std::vector<Expr> factors_, results_;
};

Expr factor_of(const Rule& rule, const Average& m, const Average& v) {
  // By Cauchy and Schwarz.
  const Expr k = v.gain * (1 - square(m.keep) / v.keep) / square(m.gain);
  const Expr has_4_bits = rule.state_resolution() == Expr(abi::state_resolution(4)) &&
                          rule.asked_bits[v.moment.index] <= 4;
  return select(has_4_bits && k > 0, k / Expr(kSlack), 0);
}

}  // namespace

std::optional<Floor> find_floor(Rule& rule) {
  if (rule.scalar_values.size() == abi::kMaxScalars - abi::kGradScalars) return {};
  Expansion expansion(rule);
  for (const Average& v : expansion.averages(/*non_negative=*/true)) {
    if (rule.moments[v.moment.index].min_bits > 4) continue;
    for (const Average& m : expansion.averages(/*non_negative=*/false)) {
      if (v.term != times(m.term, m.term)) continue;
      if (!ir::is_const_zero(rule.initial_values[m.moment.index])) continue;
      return Floor{m.moment, v.moment, rule.per_step(factor_of(rule, m, v))};
    }
  }
  return {};
}

}  // namespace optim::gen
