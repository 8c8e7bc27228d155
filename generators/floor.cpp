#include "generators/floor.h"

#include <algorithm>

#include "generators/stages.h"

namespace optim::gen {
namespace {

namespace ir = Halide::Internal;

// Steady gradients bring exact moments near their bound, where ordinary rounding should stay free.
constexpr double kSlack = 1.5 * 1.5;

// An average is a few operations deep, and a user's rule can be too deep to expand.
constexpr int kDeepest = 5;

using Term = std::vector<size_t>;         // The numbers of its factors, in order.
using Polynomial = std::map<Term, Expr>;  // With coefficients in f64.

// A moment that is set to `keep * itself + gain * term`.
struct Average {
  Moment moment;
  Expr keep, gain;
  Term term;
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
      Polynomial rest = expand(results_[abi::kMoments + i], kDeepest);
      const auto own = rest.extract({abi::kMoments + i});
      if (non_negative) rest.erase(Term());  // An epsilon only adds to it.
      if (!own || rest.size() != 1) continue;
      all.push_back({{i}, own.mapped(), rest.begin()->second, rest.begin()->first});
    }
    return all;
  }

 private:
  Polynomial expand(const Expr& value, int depth) {
    if (ir::is_const(value)) return {{{}, Halide::cast<double>(value)}};
    if (const auto* variable = value.as<ir::Variable>()) {
      const Expr scalar = rule_.value_of(variable->name);
      if (scalar.defined() && !needs_a_sum(rule_, scalar)) return {{{}, scalar}};
    }
    if (depth == 0) return whole(value);
    if (const auto* sum = value.as<ir::Add>()) return expand_sum(sum, Expr(1.0), depth - 1);
    if (const auto* sum = value.as<ir::Sub>()) return expand_sum(sum, Expr(-1.0), depth - 1);
    if (const auto* product = value.as<ir::Mul>()) return expand_product(product, depth - 1);
    const auto* quotient = value.as<ir::Div>();
    return quotient == nullptr ? whole(value) : expand_quotient(quotient, depth - 1);
  }

  Polynomial expand_sum(const auto* sum, const Expr& sign, int depth) {
    Polynomial result = expand(sum->a, depth);
    for (const auto& [term, each] : expand(sum->b, depth)) add(result, term, sign * each);
    const auto is_moment = [](size_t i) { return i >= abi::kMoments && i < abi::kSums; };
    for (const auto& [term, each] : result) {
      if (std::ranges::any_of(term, is_moment)) return result;
    }
    return whole(sum);
  }

  Polynomial expand_product(const ir::Mul* product, int depth) {
    const Polynomial left = expand(product->a, depth), right = expand(product->b, depth);
    Polynomial result;
    for (const auto& [first, a] : left) {
      for (const auto& [second, b] : right) {
        Term term;
        std::ranges::merge(first, second, std::back_inserter(term));
        if (term.size() > 2) return whole(product);
        add(result, term, a * b);
      }
    }
    return result;
  }

  Polynomial expand_quotient(const ir::Div* quotient, int depth) {
    const Polynomial divisor = expand(quotient->b, depth);
    if (divisor.size() != 1 || !divisor.contains({})) return whole(quotient);
    Polynomial result = expand(quotient->a, depth);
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
  // By Cauchy and Schwarz. It is over 1 only for a first moment that is scaled down, as by a rate
  // that may have been higher before.
  const Expr k = v.gain * (1 - square(m.keep) / v.keep) / square(m.gain);
  const Expr has_4_bits = rule.state_resolution() == Expr(abi::state_resolution(4)) &&
                          rule.asked_bits[v.moment.index] <= 4;
  return select(has_4_bits && k > 0, min(k, 1) / Expr(kSlack), 0);
}

}  // namespace

std::optional<Floor> find_floor(Rule& rule) {
  if (rule.scalar_values.size() == abi::kMaxScalars - abi::kGradScalars) return {};
  Expansion expansion(rule);
  for (const Average& v : expansion.averages(/*non_negative=*/true)) {
    if (rule.moments[v.moment.index].min_bits > 4) continue;
    for (const Average& m : expansion.averages(/*non_negative=*/false)) {
      if (m.term.size() != 1 || v.term != Term(2, m.term[0])) continue;
      if (!ir::is_const_zero(rule.initial_values[m.moment.index])) continue;
      return Floor{m.moment, v.moment, rule.per_step(factor_of(rule, m, v))};
    }
  }
  return {};
}

}  // namespace optim::gen
