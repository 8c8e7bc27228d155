// RAdam (Liu et al., 2020), as torch.optim has it: momentum alone until the second moment stands
// for more than 5 samples, and then Adam with a step that is shortened for its variance.
#include "generators/rule.h"

namespace optim::gen {
namespace {

// coth(x / 2) - 2 / x, to the last bit for x under 1/4.
Expr coth_series(const Expr& x) {
  const Expr square = x * x;
  return x / 6 * (1 - square / 60 * (1 - square / 42 * (1 - square / 40 * (1 - square * 5 / 198))));
}

// The paper's rho. Early on its formula is a small difference of large numbers, which the f32
// scalars of JAX cannot take.
Expr samples_at(const Expr& step, const Expr& beta2, const Expr& limit) {
  const Expr rate = -log(beta2), faded = pow(beta2, step);
  return select(4 * step * rate < 1, step + coth_series(rate) - step * coth_series(step * rate),
                limit - 2 * step * faded / (1 - faded));
}

void radam(Rule& rule) {
  const Expr lr = rule.number("lr", 1e-3, kScheduled, "Learning rate.");
  const Expr beta1 = rule.number("beta1", 0.9, kBelowOne, "Decay of the first moment.");
  const Expr beta2 = rule.number("beta2", 0.999, kBelowOne, "Decay of the second moment.");
  const Expr eps = rule.number("eps", 1e-8, kNonNegative, "Added to the denominator.");
  const Expr decay = rule.number("weight_decay", 0, kScheduled, "Weight decay.");

  const Moment m = rule.moment("exp_avg", Sign::kAny);
  const Moment v = rule.moment("exp_avg_sq", Sign::kNonNegative);
  const Expr shrink = rule.either_decay(lr, decay);

  const Expr limit = 2 / (1 - beta2) - 1, rho = samples_at(rule.step(), beta2, limit);
  const Expr rectifier = (rho - 4) * (rho - 2) * limit / ((limit - 4) * (limit - 2) * rho);
  const Expr factor = select(rho > 5, sqrt(rectifier * (1 - pow(beta2, rule.step()))), 1);
  const Expr step_size = rule.per_step(lr * factor / (1 - pow(beta1, rule.step())));
  const Expr adapts = rule.per_step(select(rho > 5, 1, 0));
  const Expr epsilon = rule.root_epsilon(eps, beta2, Dividend::kMoment);
  const Expr keep1 = rule.per_step(beta1), gain1 = rule.per_step(1 - beta1);
  const Expr keep2 = rule.per_step(beta2), gain2 = rule.per_step(1 - beta2);

  rule.update([=](Element& e) {
    e[m] = keep1 * e[m] + gain1 * e.grad;
    e[v] = keep2 * e[v] + gain2 * e.grad * e.grad;
    const Expr denominator = select(adapts == 0, 1, sqrt(e[v]) + epsilon);
    e.weight = shrink * e.weight - step_size * e[m] / denominator;
  });
}

const RegisterRule kRadam("radam", radam);

}  // namespace
}  // namespace optim::gen
