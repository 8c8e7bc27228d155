#include "generators/schedules/gpu/elementary.h"

#include <cmath>
#include <functional>
#include <numbers>

namespace optim::gen::gpu {
namespace {

using Halide::cast;
using Halide::Expr;
using Halide::reinterpret;

constexpr double kUnbounded = std::numeric_limits<double>::infinity();
constexpr int kExponentBias = 1023, kFractionBits = 52;
// The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0x1.62e42feep-1, kLn2Low = 0x1.a39ef35793c76p-33;
constexpr double kHalfPi = std::numbers::pi / 2, kHalfPiLow = 0x1.1a62633145c07p-54;

// A rounded number, and what the rounding lost.
struct TwoParts {
  Expr high, low;
};

TwoParts exact_sum(const Expr& a, const Expr& b) {
  const Expr sum = a + b, of_b = sum - a;
  return {sum, (a - (sum - of_b)) + (b - of_b)};
}

// Dekker's, from halves whose products are exact.
TwoParts exact_product(const Expr& a, const Expr& b) {
  const auto halves = [](const Expr& x) {
    const Expr spread = x * Expr(0x1p27 + 1), high = spread - (spread - x);
    return TwoParts{high, x - high};
  };
  const auto [a1, a2] = halves(a);
  const auto [b1, b2] = halves(b);
  const Expr product = a * b;
  return {product, (a1 * b1 - product + a1 * b2 + a2 * b1) + a2 * b2};
}

Expr series(const Expr& x, int terms, const std::function<double(int)>& coefficient) {
  Expr sum(coefficient(terms - 1));
  for (int n = terms - 2; n >= 0; --n) sum = sum * x + Expr(coefficient(n));
  return sum;
}

double over_factorial(int n) {
  double factorial = 1;
  for (; n > 1; --n) factorial *= n;
  return 1 / factorial;
}

Expr nearest(const Expr& x) { return floor(x + Expr(0.5)); }
Expr is_negative(const Expr& x) { return reinterpret<int64_t>(x) < 0; }
Expr negated_if(const Expr& condition, const Expr& x) { return select(condition, x * -1, x); }

Expr power_of_two(const Expr& exponent) {
  return reinterpret<double>(cast<uint64_t>(exponent + kExponentBias) << kFractionBits);
}

// exp(x) - 1 - x
Expr exp_tail(const Expr& x, int terms) {
  return x * x * series(x, terms, [](int n) { return over_factorial(n + 2); });
}

Expr exp_of(const TwoParts& x) {
  const Expr saturated(800.0), inside = abs(x.high) < saturated;
  const Expr high = select(inside, x.high, x.high < 0, saturated * -1, saturated);
  const Expr twos = nearest(high * Expr(std::numbers::log2e));
  const auto [rest, lost] =
      exact_sum(high - twos * Expr(kLn2High), select(inside, x.low, 0) - twos * Expr(kLn2Low));
  const TwoParts head = exact_sum(Expr(1.0), rest);
  const Expr fraction = head.high + (head.low + lost * head.high + exp_tail(rest, 13));
  const Expr exponent = cast<int32_t>(twos), half = exponent >> 1;
  return select(is_nan(x.high), x.high,
                fraction * power_of_two(half) * power_of_two(exponent - half));
}

// By the series of 2 atanh((m - 1) / (m + 1)), for a fraction m near 1.
TwoParts log_of(const Expr& x) {
  constexpr int kLift = 54;
  const Expr tiny = x < Expr(std::numeric_limits<double>::min());
  const Expr bits = reinterpret<int64_t>(select(tiny, x * Expr(std::ldexp(1, kLift)), x));
  const Expr exponent = (bits - reinterpret<int64_t>(Expr(std::sqrt(0.5)))) >> kFractionBits;
  const Expr fraction = reinterpret<double>(reinterpret<uint64_t>(bits) -
                                            (reinterpret<uint64_t>(exponent) << kFractionBits));
  const Expr twos = cast<double>(cast<int32_t>(exponent) - select(tiny, kLift, 0));

  const TwoParts divisor = exact_sum(fraction, Expr(1.0));
  const Expr ratio = (fraction - 1) / divisor.high, square = ratio * ratio;
  const TwoParts back = exact_product(ratio, divisor.high);
  const Expr lost = (fraction - 1 - back.high - back.low - ratio * divisor.low) / divisor.high;
  const Expr tail = ratio * square * series(square, 11, [](int n) { return 2.0 / (2 * n + 3); });
  const TwoParts head = exact_sum(twos * Expr(kLn2High), 2 * ratio);
  const TwoParts sum =
      exact_sum(head.high, head.low + 2 * lost * (1 + square) + twos * Expr(kLn2Low) + tail);
  const Expr otherwise = select(x == 0, Expr(-kUnbounded), sqrt(x));
  return {select(0 < x && x < Expr(kUnbounded), sum.high, otherwise), sum.low};
}

Expr pow_of(const Expr& x, const Expr& y) {
  const TwoParts log = log_of(abs(x)), product = exact_product(y, log.high);
  const Expr is_whole = floor(y) == y, is_odd = is_whole && floor(y * Expr(0.5)) * 2 != y;
  const Expr is_one = y == 0 || x == 1 || (x == -1 && is_whole);
  const Expr magnitude = select(is_one, 1, exp_of({product.high, product.low + y * log.low}));
  const Expr has_no_root = x < 0 && Expr(-kUnbounded) < x && !is_whole;
  return select(has_no_root, sqrt(x), negated_if(is_odd && is_negative(x), magnitude));
}

Expr tanh_of(const Expr& x) {
  const Expr twice = 2 * abs(x);
  const Expr grown = select(twice < 1, twice + exp_tail(twice, 18), exp_of({twice, Expr(0.0)}) - 1);
  return negated_if(is_negative(x), select(40 < twice, 1, grown / (grown + 2)));
}

// The sine, so many quarter turns further on.
Expr sin_of(const Expr& x, int quarter_turns) {
  const Expr turns = nearest(x * Expr(1 / kHalfPi));
  const TwoParts whole = exact_product(turns, Expr(kHalfPi));
  const Expr rest = x - whole.high - whole.low - turns * Expr(kHalfPiLow);
  const Expr step = rest * rest * -1, quadrant = cast<int64_t>(turns) + quarter_turns;
  const Expr sine = rest * series(step, 10, [](int n) { return over_factorial(2 * n + 1); });
  const Expr cosine = series(step, 10, [](int n) { return over_factorial(2 * n); });
  return negated_if((quadrant & 2) != 0, select((quadrant & 1) != 0, cosine, sine));
}

Expr atan2_of(const Expr& y, const Expr& x) {
  const Expr steep = abs(x) < abs(y);
  const Expr slope = select(y == 0 && !is_nan(x), Expr(0.0), abs(x) == abs(y), Expr(1.0), steep,
                            abs(x / y), abs(y / x));
  const Expr turned = Expr(0.5) < slope;
  const Expr rest = select(turned, (slope - 1) / (slope + 1), slope);
  Expr angle = rest * series(rest * rest * -1, 27, [](int n) { return 1.0 / (2 * n + 1); });
  angle = select(turned, Expr(kHalfPi / 2) + angle, angle);
  angle = select(steep, Expr(kHalfPi) - angle, angle);
  return negated_if(is_negative(y), select(is_negative(x), Expr(2 * kHalfPi) - angle, angle));
}

}  // namespace

Expr spell_out(const std::string& function, const std::vector<Expr>& arguments) {
  if (function == "pow_f64") return pow_of(arguments[0], arguments[1]);
  if (function == "exp_f64") return exp_of({arguments[0], Expr(0.0)});
  if (function == "log_f64") return log_of(arguments[0]).high;
  if (function == "tanh_f64") return tanh_of(arguments[0]);
  if (function == "sin_f64") return sin_of(arguments[0], 0);
  if (function == "cos_f64") return sin_of(arguments[0], 1);
  if (function == "atan2_f64") return atan2_of(arguments[0], arguments[1]);
  return {};
}

}  // namespace optim::gen::gpu
