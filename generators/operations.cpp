#include "generators/operations.h"

#include <algorithm>
#include <bit>

#include "generators/clipping.h"

namespace optim::gen {
namespace {

constexpr unsigned kFirst = 0b01;
constexpr unsigned kSecond = 0b10;
constexpr unsigned kBoth = 0b11;

// How operand 0 becomes a gradient.
class Reading {
 public:
  explicit Reading(Scalars& scalars)
      : coarse_(scalars[abi::kCoarseFactor]),
        fine_(scalars[abi::kFineFactor]),
        limit_(scalars[abi::kLimit]) {}

  // The comparisons are written so that a NaN passes through.
  [[nodiscard]] Expr in_full(const Expr& raw) const {
    const Expr scaled = raw * coarse_ * fine_;
    const Expr capped = select(limit_ < scaled, limit_, scaled);
    return select(capped < -limit_, -limit_, capped);
  }

  // Usually one multiplication does the same.
  [[nodiscard]] Expr is_simple() const { return coarse_ == 1 && !is_finite(limit_); }
  [[nodiscard]] Expr simply(const Expr& raw) const { return raw * fine_; }

 private:
  Expr coarse_, fine_, limit_;
};

// The factor by which the last stage multiplies a moment. All else is 1 if it may divide.
Expr decay_of(const Rule& rule, size_t moment) {
  const auto updated_from = [&](double start) {
    std::vector<Expr> inputs(kInputs, Expr(0.0));
    std::fill(inputs.begin() + abi::kSums, inputs.end(), Expr(1.0));
    for (int i = abi::kMoments; const abi::Moment& each : rule.moments) {
      inputs[i++] = Expr(each.non_negative ? 1.0 : 0.0);
    }
    inputs[abi::kMoments + moment] = Expr(start);
    return Form{rule, rule.stages.back(), ~0U, 0, 0}.apply(inputs)[abi::kMoments + moment];
  };
  Expr decay = abs(updated_from(1) - updated_from(0));
  for (const auto& [index, scalar] : rule.scalars.used()) {
    decay = Halide::Internal::graph_substitute(scalar.name(), rule.value_of(scalar.name()), decay);
  }
  return decay;
}

}  // namespace

// Each rounding adds a share of a signed moment's variance, about 2% at 4 bits and 0.1% at 8, and a
// decay d takes away 1 - d * d. These limits keep the first under about a third of the second.
std::vector<Expr> least_bits(const Rule& rule) {
  std::vector<Expr> all = rule.asked_bits;
  for (size_t i = 0; Expr& bits : all) {
    bits = max(bits, rule.moments[i].min_bits);
    if (!rule.moments[i].non_negative && rule.moments[i].min_bits < 16) {
      const Expr decay = decay_of(rule, i);
      bits = max(bits, select(decay > Expr(0.997), 16, decay > Expr(0.96), 8, 4));
    }
    ++i;
  }
  return all;
}

Maths copy_maths(Halide::Type type) {
  return {kFirst, kSecond, Scalars(type), [](std::vector<Expr>& x) { x[1] = x[0]; }};
}

Maths scale_maths(Halide::Type type) {
  Scalars scalars(type);
  const Reading read(scalars);
  return {kFirst, kSecond, scalars, [=](std::vector<Expr>& x) { x[1] = read.in_full(x[0]); }};
}

Maths add_maths(Halide::Type type) {
  Scalars scalars(type);
  const Reading read(scalars);
  return {kBoth, kSecond, scalars, [=](std::vector<Expr>& x) { x[1] += read.in_full(x[0]); },
          false, {},      kSecond};
}

Maths remainder_maths(Halide::Type type) {
  return {kBoth, kSecond, Scalars(type), [](std::vector<Expr>& x) {
            const Expr difference = x[1] - x[0];
            x[1] = select(is_finite(difference), difference, 0);
          }};
}

Maths stage_maths(const Form& form) {
  const Rule& rule = form.rule;
  Scalars scalars = rule.scalars;
  const Reading read(scalars);
  const bool has_gradient = (form.reads >> abi::kGradient & 1) != 0;
  const Expr common_case = has_gradient ? read.is_simple() && rule.l2 == 0 : Expr();
  const std::vector<int> operands = form.operands();
  const auto uses = [&](Moment moment) {
    return (form.reads >> (abi::kMoments + moment.index) & 1) != 0;
  };
  Expr floorless;
  size_t floored = 0;
  if (rule.floor && uses(rule.floor->first) && uses(rule.floor->second)) {
    floorless = rule.floor->factor == 0;
    const int input = abi::kMoments + static_cast<int>(rule.floor->second.index);
    floored = std::ranges::find(operands, input) - operands.begin();
  }
  const auto apply = [=, &rule](std::vector<Expr>& x) {
    std::vector<Expr> inputs(kInputs, cast(rule.l2.type(), 0));
    for (size_t i = 0; i < operands.size(); ++i) {
      if ((form.reads >> operands[i] & 1) != 0) inputs[operands[i]] = x[i];
    }
    if (has_gradient) {
      const Expr grad = read.in_full(x[0]);
      // No decay must not turn an infinite weight into NaN.
      const Expr decayed = select(rule.l2 == 0, grad, grad + rule.l2 * inputs[abi::kWeight]);
      inputs[abi::kGradient] = select(common_case, read.simply(x[0]), decayed);
    }
    if (rule.floor && floorless.defined()) {
      const Expr m = inputs[abi::kMoments + rule.floor->first.index];
      Expr& v = inputs[operands[floored]];
      const Expr least = rule.floor->factor * m * m;
      v = select(floorless, v, select(v < least, least, v));
    }
    const std::vector<Expr> results = form.apply(inputs);
    for (size_t i = 0; i < operands.size(); ++i) x[i] = results[operands[i]];
    std::copy(results.begin() + kInputs, results.end(), x.begin() + std::ssize(operands));
  };
  unsigned repeated = 0, reads = 0,
           writes = ((1U << form.stage.terms.size()) - 1) << operands.size();
  for (size_t i = 0; i < operands.size(); ++i) {
    if (form.extent_of(operands[i]) != form.stage.over) repeated |= 1U << i;
    reads |= (form.reads >> operands[i] & 1) << i;
    writes |= (form.writes >> operands[i] & 1) << i;
  }
  // A change of mode rounds to nearest.
  const bool always_stochastic = &form.stage - form.rule.stages.data() != form.rule.mode_switch;
  return {reads,       writes,   scalars,   apply,  always_stochastic,
          common_case, repeated, floorless, floored};
}

Maths adding_terms(Maths maths) {
  const unsigned sums = maths.writes;
  maths.reads |= sums;
  maths.may_be_still |= sums;
  maths.apply = [sums, terms_of = maths.apply](std::vector<Expr>& x) {
    const std::vector<Expr> before = x;
    terms_of(x);
    for (size_t i = std::countr_zero(sums); i < x.size(); ++i) x[i] = before[i] + x[i];
  };
  return maths;
}

Callable prepare_pipeline(Rule& rule) {
  Expr variant = 0, stages = 0, broken = -1;
  const auto bit_if = [](const Expr& holds, int i) {
    return holds.defined() ? select(holds, 1 << i, 0) : 1 << i;
  };
  for (int i = 0; const Expr& used : rule.moment_conditions) variant += bit_if(used, i++);
  for (int i = 0; const Rule::Stage& stage : rule.stages) stages += bit_if(stage.when, i++);
  for (int i = 0; const Expr& met : rule.requirement_conditions) broken = select(met, broken, i++);

  // In the order of abi::Prepared.
  std::vector<Expr> values{variant, stages, broken, rule.sparse};
  const auto put = [&](abi::Prepared first, const std::vector<Expr>& more) {
    values.resize(first, 0);
    values.insert(values.end(), more.begin(), more.end());
  };
  put(abi::kNextCarried, rule.next_carried);
  put(abi::kInitialValues, rule.initial_values);
  put(abi::kLeastBits, least_bits(rule));
  put(abi::kRuleScalars, rule.scalar_values);
  for (Expr& value : values) value = Halide::cast<double>(value);

  const int count = static_cast<int>(values.size());
  const Halide::Var index("index");
  Halide::Func out("out");
  out(index) = mux(index, values);
  out.bound(index, 0, count).unroll(index).output_buffer().dim(0).set_bounds(0, count);
  rule.settings.dim(0).set_bounds(0, static_cast<int>(rule.defaults.size()));
  rule.context.dim(0).set_bounds(0, static_cast<int>(abi::kContextSize));
  return {{out}, {rule.settings, rule.context}, {"hyperparameters", "context", "out"}};
}

Callable decide_pipeline() {
  using abi::Clipping;
  constexpr int kStride = sizeof(Clipping) / sizeof(double);
  const Halide::Param<int32_t> count("count");
  Halide::ImageParam norms(Halide::Float(64), 1, "norms"), groups(Halide::Float(64), 1, "groups");
  norms.dim(0).set_bounds(0, count);
  groups.dim(0).set_bounds(0, count * kStride);
  const auto field = [&](const Expr& group, size_t offset) -> Expr {
    return groups(group * kStride + static_cast<int>(offset / sizeof(double)));
  };
  const auto clip_of = [&](const Expr& group) {
    return GroupClip{norms(group), field(group, offsetof(Clipping, max_group_norm)),
                     field(group, offsetof(Clipping, max_grad_norm))};
  };

  const Halide::RDom each(0, count);
  Halide::Func global_norm("global_norm"), all_clipped("all_clipped");
  global_norm() = Expr(0.0);
  global_norm() = join_norms(global_norm(), norms(each));
  all_clipped() = Expr(0.0);
  all_clipped() = join_norms(all_clipped(), clip_of(each).clipped_norm());
  global_norm.compute_root();
  all_clipped.compute_root();

  const Halide::Var index("index");
  Halide::Func factors("factors"), out("out");
  factors(index) =
      clip_of(index).among_others(field(index, offsetof(Clipping, factor)), all_clipped());
  factors.output_buffer().dim(0).set_bounds(0, count);
  // In the order of abi::Decided.
  out(index) = mux(index, {Expr(global_norm()), Halide::cast<double>(skips(global_norm()))});
  constexpr int kSize = abi::kDecidedSize;
  out.bound(index, 0, kSize).unroll(index).output_buffer().dim(0).set_bounds(0, kSize);
  return {{factors, out}, {count, norms, groups}, {"count", "norms", "groups", "factors", "out"}};
}

}  // namespace optim::gen
