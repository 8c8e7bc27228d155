#include "generators/schedules/hvx/passes.h"

namespace optim::gen::hvx {
namespace {

using namespace Halide;
using namespace Halide::Internal;

constexpr int32_t kExponentMask = 0x7f800000;
constexpr int32_t kSmallestNormal = 0x00800000;
constexpr int32_t kQuietNan = 0x7fc00000;

Expr as_type(const Type& type, const Expr& value) {
  return reinterpret(type.with_lanes(value.type().lanes()), value);
}
Expr as_int(const Expr& value) { return as_type(Int(32), value); }
Expr as_float(const Expr& bits) { return as_type(Float(32), bits); }
Expr magnitude_bits(const Expr& value) { return as_int(value) & INT32_MAX; }
Expr has_nan_bits(const Expr& value) { return magnitude_bits(value) > kExponentMask; }

// A float's bits are roughly its logarithm, so halving and negating them gives 1 / sqrt(x) to 4%.
// Each Newton step then doubles the digits.
Expr root(const Expr& x) {
  Expr inverse = as_float(0x5f375a86 - (magnitude_bits(x) >> 1));
  for (int step = 0; step < 2; ++step) inverse *= 1.5F - x * inverse * inverse * 0.5F;
  const Expr estimate = x * inverse;
  const Expr refined = estimate + estimate * (0.5F - estimate * inverse * 0.5F);
  return as_float(select(magnitude_bits(x) < kSmallestNormal, as_int(x) & INT32_MIN, as_int(x) < 0,
                         kQuietNan, as_int(x) >= kExponentMask, as_int(x), as_int(refined)));
}

// The divisor is split into digits of magnitude 2 to 4, and a power of two. Inverting the bits of
// its exponent inverts that power, and swaps zero with infinity.
Expr quotient(const Expr& a, const Expr& b) {
  const Expr digits = as_float((as_int(b) & ~kExponentMask) | 0x40000000);
  const Expr power = select(has_nan_bits(b), as_int(b), ~as_int(b) & kExponentMask);
  Expr inverse = as_float(Expr(0x7ef311c7U) - as_type(UInt(32), digits));
  for (int step = 0; step < 2; ++step) inverse *= 2.0F - digits * inverse;
  inverse += inverse * (1.0F - digits * inverse);
  return a * inverse * as_float(power);
}

// HVX compares bits, which would make NaN equal itself, and the two zeros differ.
Expr equal(const Expr& a, const Expr& b) {
  return (as_int(a) == as_int(b) && !has_nan_bits(a)) ||
         (magnitude_bits(a) | magnitude_bits(b)) == 0;
}

// To nearest, and ties to even.
Expr rounded(const Expr& x) {
  const Expr exponent = magnitude_bits(x) >> 23;
  const Expr dropped = clamp(150 - exponent, 0, 23);
  const Expr mask = (1 << dropped) - 1;
  const Expr odd = (as_int(x) | kSmallestNormal) >> dropped & mask & 1;
  const Expr whole = (as_type(UInt(32), x) + as_type(UInt(32), (mask >> 1) + odd));
  const Expr sign = as_int(x) & INT32_MIN;
  const Expr small = select(magnitude_bits(x) > 0x3f000000, sign | 0x3f800000, sign);
  return as_float(select(exponent < 127, small, as_int(whole) & ~mask));
}

using Arguments = std::vector<Expr>;

Expr approximation_of(const Call& call, const Arguments& x) {
  if (call.name == "sqrt_f32") return root(x[0]);
  if (call.is_intrinsic(Call::strict_div)) return quotient(x[0], x[1]);
  return {};
}

Expr bitwise_form_of(const Call& call, const Arguments& x) {
  if (call.is_intrinsic(Call::strict_eq)) return equal(x[0], x[1]);
  if (call.is_intrinsic(Call::round)) return rounded(x[0]);
  if (call.is_intrinsic(Call::abs)) return as_float(magnitude_bits(x[0]));
  if (call.name == "is_nan_f32") return has_nan_bits(x[0]);
  if (call.name == "is_inf_f32") return magnitude_bits(x[0]) == kExponentMask;
  if (call.name == "is_finite_f32") return magnitude_bits(x[0]) < kExponentMask;
  return {};
}

// Replaces each call on f32 vectors for which there is a formula.
class Formulas final : public IRMutator {
 public:
  explicit Formulas(Expr (*formula_for)(const Call&, const Arguments&))
      : formula_for_(formula_for) {}

 private:
  using IRMutator::visit;

  // Halide emulates casts of f16 itself, but too late for these passes to see the parts.
  Expr visit(const Cast* cast) override {
    const bool is_f16 =
        cast->type.element_of() == Float(16) || cast->value.type().element_of() == Float(16);
    return is_f16 ? mutate(lower_float16_cast(cast)) : IRMutator::visit(cast);
  }

  Expr visit(const Call* call) override {
    if (call->type.is_scalar() || call->args.empty() ||
        call->args[0].type().element_of() != Float(32)) {
      return IRMutator::visit(call);
    }
    Arguments named = call->args;
    for (Expr& argument : named) argument = Variable::make(argument.type(), unique_name('t'));
    Expr result = formula_for_(*call, named);
    if (!result.defined()) return IRMutator::visit(call);
    result = strict_float(common_subexpression_elimination(result));
    for (size_t i = 0; i < named.size(); ++i) {
      result = Let::make(named[i].as<Variable>()->name, mutate(call->args[i]), result);
    }
    return result;
  }

  Expr (*formula_for_)(const Call&, const Arguments&);
};

}  // namespace

Stmt approximate_roots_and_quotients(const Stmt& code) {
  return Formulas(approximation_of).mutate(code);
}

Stmt classify_floats_by_bits(const Stmt& code) { return Formulas(bitwise_form_of).mutate(code); }

}  // namespace optim::gen::hvx
