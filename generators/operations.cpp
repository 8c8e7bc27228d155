#include "generators/operations.h"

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

}  // namespace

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
  return {kBoth, kSecond, scalars, [=](std::vector<Expr>& x) { x[1] += read.in_full(x[0]); }};
}

Maths remainder_maths(Halide::Type type) {
  return {kBoth, kSecond, Scalars(type), [](std::vector<Expr>& x) {
            const Expr difference = x[1] - x[0];
            x[1] = select(is_finite(difference), difference, 0);
          }};
}

Maths update_maths(const Rule& rule, unsigned variant) {
  Scalars scalars = rule.scalars;
  const Reading read(scalars);
  const Expr common_case = read.is_simple() && rule.l2 == 0;
  const auto apply = [=, &rule](std::vector<Expr>& x) {
    const Expr grad = read.in_full(x[0]);
    // No decay must not turn an infinite weight into NaN.
    const Expr decayed = select(rule.l2 == 0, grad, grad + rule.l2 * x[1]);
    x[0] = select(common_case, read.simply(x[0]), decayed);
    Element element{x[0], x[1], {}};
    for (size_t moment = 0, operand = 2; moment < rule.moments.size(); ++moment) {
      element.moments.push_back((variant >> moment & 1) != 0 ? x[operand++] : Expr());
    }
    rule.apply(element);
    x = {x[0], element.weight};
    for (const Expr& moment : element.moments) {
      if (moment.defined()) x.push_back(moment);
    }
  };
  const unsigned operands = (1U << (2 + std::popcount(variant))) - 1;
  return {operands, operands & ~kFirst, scalars, apply, /*always_stochastic=*/true, common_case};
}

Callable prepare_pipeline(Rule& rule) {
  Expr variant = 0, broken = -1;
  for (int i = 0; const Expr& used : rule.moment_conditions) {
    const int bit = 1 << i++;
    variant += used.defined() ? select(used, bit, 0) : bit;
  }
  for (int i = 0; const Expr& met : rule.requirement_conditions) broken = select(met, broken, i++);

  // In the order of abi::Prepared.
  std::vector<Expr> values{variant, broken, rule.next_carried};
  values.insert(values.end(), rule.initial_values.begin(), rule.initial_values.end());
  values.resize(abi::kRuleScalars, 0);
  values.insert(values.end(), rule.scalar_values.begin(), rule.scalar_values.end());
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
