// NAdam (Dozat, 2016), as torch.optim has it: Adam that looks ahead along its first moment, with a
// momentum that warms up from half of beta1.
#include "generators/rule.h"

namespace optim::gen {
namespace {

void nadam(Rule& rule) {
  const Expr lr = rule.number("lr", 2e-3, kScheduled, "Learning rate.");
  const Expr beta1 = rule.number("beta1", 0.9, kBelowOne, "Decay of the first moment.");
  const Expr beta2 = rule.number("beta2", 0.999, kBelowOne, "Decay of the second moment.");
  const Expr eps = rule.number("eps", 1e-8, kNonNegative, "Added to the denominator.");
  const Expr decay = rule.number("weight_decay", 0, kScheduled, "Weight decay.");
  const Expr pace = rule.number("momentum_decay", 4e-3, kNonNegative, "Pace of the warm-up.");

  const Moment m = rule.moment("exp_avg", Sign::kAny);
  const Moment v = rule.moment("exp_avg_sq", Sign::kNonNegative);
  const Expr shrink = rule.either_decay(lr, decay);

  const auto mu_at = [&](const Expr& step) {
    return beta1 * (1 - pow(Expr(0.96), step * pace) / 2);
  };
  const Expr mu = mu_at(rule.step()), next_mu = mu_at(rule.step() + 1);
  const Expr product = rule.carry("mu_product", 1, [&](const Expr& before) { return before * mu; });

  // The second moment's correction is moved out of the root, into the step sizes and epsilon.
  const Expr root_correction = sqrt(1 - pow(beta2, rule.step()));
  const Expr of_grad = rule.per_step(lr * root_correction * (1 - mu) / (1 - product));
  const Expr of_moment = rule.per_step(lr * root_correction * next_mu / (1 - product * next_mu));
  const Expr epsilon = rule.root_epsilon(eps * root_correction, beta2, Dividend::kMoment);
  const Expr keep1 = rule.per_step(beta1), gain1 = rule.per_step(1 - beta1);
  const Expr keep2 = rule.per_step(beta2), gain2 = rule.per_step(1 - beta2);

  rule.update([=](Element& e) {
    e[m] = keep1 * e[m] + gain1 * e.grad;
    e[v] = keep2 * e[v] + gain2 * e.grad * e.grad;
    e.weight = shrink * e.weight - (of_grad * e.grad + of_moment * e[m]) / (sqrt(e[v]) + epsilon);
  });
}

const RegisterRule kNadam("nadam", nadam);

}  // namespace
}  // namespace optim::gen
