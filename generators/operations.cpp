#include "generators/operations.h"

#include <bit>

namespace optim::gen {
namespace {

constexpr unsigned kFirst = 0b01;
constexpr unsigned kSecond = 0b10;
constexpr unsigned kBoth = 0b11;

Halide::ImageParam new_scalars() { return {Halide::Float(64), 1, "scalars"}; }

// The comparisons are written so that a NaN passes through.
Expr as_gradient(const Expr& raw, const Halide::ImageParam& scalars) {
  const auto scalar = [&](abi::GradScalar index) { return cast(raw.type(), scalars(index)); };
  const Expr limit = scalar(abi::kLimit);
  Expr grad = raw * scalar(abi::kCoarseFactor) * scalar(abi::kFineFactor);
  grad = select(limit < grad, limit, grad);
  return select(grad < -limit, -limit, grad);
}

}  // namespace

Maths copy_maths() {
  return {kFirst, kSecond, new_scalars(), [](std::vector<Expr>& x) { x[1] = x[0]; }};
}

Maths scale_maths() {
  const auto scalars = new_scalars();
  return {kFirst, kSecond, scalars,
          [=](std::vector<Expr>& x) { x[1] = as_gradient(x[0], scalars); }};
}

Maths add_maths() {
  const auto scalars = new_scalars();
  return {kBoth, kSecond, scalars,
          [=](std::vector<Expr>& x) { x[1] += as_gradient(x[0], scalars); }};
}

Maths remainder_maths() {
  return {kBoth, kSecond, new_scalars(), [](std::vector<Expr>& x) {
            const Expr difference = x[1] - x[0];
            x[1] = select(is_finite(difference), difference, 0);
          }};
}

Maths update_maths(const Rule& rule, unsigned variant) {
  const unsigned operands = (1U << (2 + std::popcount(variant))) - 1;
  const auto apply = [&rule, variant](std::vector<Expr>& x) {
    Element element{as_gradient(x[0], rule.scalars), x[1], {}};
    for (size_t moment = 0, operand = 2; moment < rule.moments.size(); ++moment) {
      element.moments.push_back((variant >> moment & 1) != 0 ? x[operand++] : Expr());
    }
    rule.apply(element);
    x = {x[0], element.weight};
    for (const Expr& moment : element.moments) {
      if (moment.defined()) x.push_back(moment);
    }
  };
  return {operands, operands & ~kFirst, rule.scalars, apply, /*always_stochastic=*/true};
}

Callable prepare_pipeline(Rule& rule) {
  std::vector<Expr> values;
  for (const Expr& when : rule.moment_conditions) values.push_back(when.defined() ? when : 1);
  for (const Expr& met : rule.requirement_conditions) values.push_back(met);
  for (const Expr& scalar : rule.scalar_values) values.push_back(scalar);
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

}  // namespace optim::gen
