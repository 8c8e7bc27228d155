// Floating-point instructions and conversions. Only those with one right result are known: a `mul`
// without `.rn` may be fused with an `add`, and `.approx` and `.full` have no documented bits.
#include <algorithm>
#include <cmath>
#include <limits>

#include "tests/cuda_stand_in/ptx/decoder.h"

namespace stand_in::ptx {
namespace {

// How a float or a double is held in a register, with or without `.ftz`.
template <typename Real>
struct Format {
  using Word = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  static constexpr Word kMagnitude = ~Word{0} >> 1;

  explicit Format(bool flushes)
      : least(flushes && sizeof(Real) == 4 ? std::bit_cast<Word>(std::numeric_limits<Real>::min())
                                           : 0) {}

  [[nodiscard]] Word flush(Word word) const {
    return (word & kMagnitude) < least ? word & ~kMagnitude : word;
  }
  [[nodiscard]] Real read(Bits bits) const { return std::bit_cast<Real>(flush(bits)); }
  // As on the hardware, a NaN loses its sign and has every bit of its payload set.
  [[nodiscard]] Bits write(Real value) const {
    return std::isnan(value) ? kMagnitude : flush(std::bit_cast<Word>(value));
  }

  Word least;
};

template <typename Real>
Action decode_float_comparison(Decoder& d, Format<Real> f) {
  // A bit each for less, equal, greater and unordered.
  static constexpr std::array kNames{"",    "lt",  "eq",  "le",  "gt",  "ne",  "ge", "num",
                                     "nan", "ltu", "equ", "leu", "gtu", "neu", "geu"};
  for (size_t outcomes = 1; outcomes < kNames.size(); ++outcomes) {
    if (!d.take(kNames[outcomes])) continue;
    return d.compute([=](Bits a, Bits b) {
      const Real x = f.read(a), y = f.read(b);
      return outcomes >> (std::isunordered(x, y) ? 3 : int{x >= y} + int{x > y});
    });
  }
  return {};
}

// A number beats a NaN, and -0 is less than +0.
template <typename Real>
Real least_of(Real x, Real y) {
  return std::isnan(y) || x < y || (x == y && std::signbit(x)) ? x : y;
}

template <typename Real>
Action decode_real(Decoder& d) {
  const std::string& op = d.statement.opcode;
  const Format<Real> f(d.take("ftz"));
  const auto unary = [&](auto function) {
    return d.compute([=](Bits a) { return f.write(function(f.read(a))); });
  };
  const auto binary = [&](auto function) {
    return d.compute([=](Bits a, Bits b) { return f.write(function(f.read(a), f.read(b))); });
  };
  if (op == "setp") return decode_float_comparison(d, f);
  if (op == "neg") return unary(std::negate());
  if (op == "abs") return unary([](Real x) { return std::abs(x); });
  if (op == "min") return binary([](Real x, Real y) { return least_of(x, y); });
  if (op == "max") return binary([](Real x, Real y) { return -least_of(-x, -y); });
  const bool names_rounding = d.take("rn");
  if (op == "add") return binary(std::plus());
  if (op == "sub") return binary(std::minus());
  if (!names_rounding) return {};
  if (op == "mul") return binary(std::multiplies());
  if (op == "div") return binary(std::divides());
  if (op == "rcp") return unary([](Real x) { return 1 / x; });
  if (op == "sqrt") return unary([](Real x) { return std::sqrt(x); });
  if (op == "fma") {
    return d.compute(
        [f](Bits a, Bits b, Bits c) { return f.write(std::fma(f.read(a), f.read(b), f.read(c))); });
  }
  return {};
}

// Holds every value of every type, so that a conversion rounds once.
using Exact = long double;
static_assert(std::numeric_limits<Exact>::digits >= 64);

Exact read_exact(Type type, bool flushes, Bits bits) {
  if (type.kind == 's') return static_cast<int64_t>(type.extend(bits));
  if (type.kind != 'f') return type.extend(bits);
  if (type.bits == 16) return std::bit_cast<_Float16>(static_cast<uint16_t>(bits));
  return type.bits == 32 ? Format<float>(flushes).read(bits) : Format<double>(false).read(bits);
}

Bits write_exact(Type type, bool flushes, Exact value) {
  if (type.kind != 'f') {
    if (std::isnan(value)) return 0;
    const Exact least = -Exact(type.sign);
    const Exact clamped = std::clamp(value, least, least + type.mask);
    return clamped < 0 ? -static_cast<Bits>(-clamped) : static_cast<Bits>(clamped);
  }
  if (type.bits == 16) {
    return std::isnan(value) ? 0x7fff : std::bit_cast<uint16_t>(static_cast<_Float16>(value));
  }
  return type.bits == 32 ? Format<float>(flushes).write(static_cast<float>(value))
                         : Format<double>(false).write(static_cast<double>(value));
}

using Rounding = Exact (*)(Exact);

Rounding take_rounding(Decoder& d) {
  if (d.take("rni")) return nearbyintl;
  if (d.take("rzi")) return truncl;
  if (d.take("rmi")) return floorl;
  if (d.take("rpi")) return ceill;
  d.take("rn");
  return [](Exact value) { return value; };
}

}  // namespace

Action decode_float(Decoder& decoder, Type type) {
  if (type.bits == 32) return decode_real<float>(decoder);
  return type.bits == 64 ? decode_real<double>(decoder) : Action();
}

Action decode_conversion(Decoder& d, Type from) {
  const Type to = d.take_type();
  if (from.kind != 'f' && to.kind != 'f') {
    return d.compute([=](Bits a) { return to.extend(from.extend(a)); });
  }
  const bool flushes = d.take("ftz");
  return d.compute([=, round = take_rounding(d)](Bits a) {
    return write_exact(to, flushes, round(read_exact(from, flushes, a)));
  });
}

}  // namespace stand_in::ptx
