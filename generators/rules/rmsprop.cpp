// RMSprop (Tieleman and Hinton, 2012) and its centered form (Graves, 2013), as torch.optim has
// them: epsilon is outside the root. Unlike there, the centered variance has a floor.
#include "generators/rule.h"

namespace optim::gen {
namespace {

void rmsprop(Rule& rule) {
  const Expr lr = rule.number("lr", 1e-2, kScheduled, "Learning rate.");
  const Expr alpha = rule.number("alpha", 0.99, kUpToOne, "Decay of the averages.");
  const Expr eps = rule.number("eps", 1e-8, kNonNegative, "Added to the denominator.");
  const Expr decay = rule.number("weight_decay", 0, kScheduled, "L2 penalty.");
  const Expr momentum = rule.number("momentum", 0, kNonNegative, "Decay of the velocity.");
  const Expr centered = rule.flag("centered", "Divide by the gradient's standard deviation.");

  const Moment square = rule.moment("square_avg", Sign::kNonNegative);
  const Moment velocity = rule.moment("momentum_buffer", Sign::kAny, momentum > 0);
  const Moment mean = rule.moment("grad_avg", Sign::kAny, centered);
  rule.l2_decay(decay);

  const Expr step_size = rule.per_step(lr), inertia = rule.per_step(momentum);
  const Expr epsilon = rule.root_epsilon(eps, alpha, Dividend::kGradient);
  const Expr keep = rule.per_step(alpha), gain = rule.per_step(1 - alpha);
  // Above 0, so that a square that has overflowed gives an infinite variance, and not NaN.
  const Expr resolution = rule.per_step(max(rule.state_resolution(), Expr(0x1p-126)));

  rule.update([=](Element& e) {
    const Expr g = e.grad;
    e[square] = keep * e[square] + gain * g * g;
    Expr variance = e[square];
    if (e.has(mean)) {
      e[mean] = e[mean] + gain * (g - e[mean]);
      // A difference under the moments' rounding noise means nothing, and may be negative.
      const Expr noise = resolution * e[square];
      variance = e[square] - e[mean] * e[mean];
      variance = select(noise < variance, variance, noise);
    }
    Expr direction = g / (sqrt(variance) + epsilon);
    if (e.has(velocity)) direction = e[velocity] = inertia * e[velocity] + direction;
    e.weight = e.weight - step_size * direction;
  });
}

const RegisterRule kRmsprop("rmsprop", rmsprop);

}  // namespace
}  // namespace optim::gen
