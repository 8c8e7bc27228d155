// Integer and bitwise instructions. All widths are worked in 64 bits.
#include <algorithm>

#include "tests/cuda_stand_in/ptx/decoder.h"

namespace stand_in::ptx {
namespace {

using Wide = __int128_t;

constexpr Type kU32('u', 32);

Wide number(Type type, Bits value) {
  return type.kind == 's' ? Wide{static_cast<int64_t>(type.extend(value))}
                          : Wide{type.extend(value)};
}

Bits low_bits(Bits count) { return count >= 64 ? ~Bits{0} : (Bits{1} << count) - 1; }

Bits shift_right(Type type, Bits value, Bits count) {
  return static_cast<Bits>(number(type, value) >> std::min<Bits>(count, 64));
}

Action decode_product(Decoder& d, Type t) {
  const bool adds = d.statement.opcode == "mad";
  if (d.take("hi") && !adds) {
    return d.compute([t](Bits a, Bits b) {
      return static_cast<Bits>(static_cast<__uint128_t>(number(t, a)) * number(t, b) >> t.bits);
    });
  }
  if (!d.take("lo") && !d.take("wide")) return {};
  if (adds) return d.compute([t](Bits a, Bits b, Bits c) { return t.extend(a) * t.extend(b) + c; });
  return d.compute([t](Bits a, Bits b) { return t.extend(a) * t.extend(b); });
}

Action decode_comparison(Decoder& d, Type t) {
  // A bit each for less, equal and greater.
  for (const auto& [name, outcomes] :
       {std::pair{"lt", 1}, {"eq", 2}, {"le", 3}, {"gt", 4}, {"ne", 5}, {"ge", 6}}) {
    if (!d.take(name)) continue;
    return d.compute([t, outcomes = outcomes](Bits a, Bits b) {
      return outcomes >> (int{t.rank(a) >= t.rank(b)} + int{t.rank(a) > t.rank(b)});
    });
  }
  return {};
}

Action decode_funnel_shift(Decoder& d) {
  const bool left = d.take("l");
  const bool wraps = d.take("wrap");
  if ((!left && !d.take("r")) || (!wraps && !d.take("clamp"))) return {};
  return d.compute([=](Bits low, Bits high, Bits amount) {
    const Bits count = wraps ? amount % 32 : std::min<Bits>(kU32.extend(amount), 32);
    return (high << 32 | kU32.extend(low)) >> (left ? 32 - count : count);
  });
}

// Each nibble of `selector` picks one of eight bytes, or with its top bit that byte's sign.
Bits permute(Bits a, Bits b, Bits selector) {
  const Bits bytes = b << 32 | kU32.extend(a);
  Bits result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    const Bits byte = bytes >> (8 * (selector & 7)) & 0xff;
    result |= ((selector & 8) != 0 ? (byte >> 7) * 0xff : byte) << (8 * i);
  }
  return result;
}

Bits extract_field(Type type, Bits value, Bits position, Bits length) {
  if (length == 0) return 0;
  const Bits field = shift_right(type, value, position);
  return Type(type.kind, static_cast<int>(std::min<Bits>(length, 64))).extend(field);
}

Bits insert_field(Bits field, Bits value, Bits position, Bits length) {
  if (position >= 64) return value;
  const Bits place = low_bits(length) << position;
  return (value & ~place) | (field << position & place);
}

}  // namespace

Action decode_integer(Decoder& d, Type t) {
  const std::string& op = d.statement.opcode;
  if (op == "add") return d.compute([](Bits a, Bits b) { return a + b; });
  if (op == "sub") return d.compute([](Bits a, Bits b) { return a - b; });
  if (op == "neg") return d.compute([](Bits a) { return -a; });
  if (op == "abs") return d.compute([t](Bits a) { return (a & t.sign) != 0 ? -a : a; });
  if (op == "min") return d.compute([t](Bits a, Bits b) { return t.rank(a) < t.rank(b) ? a : b; });
  if (op == "max") return d.compute([t](Bits a, Bits b) { return t.rank(a) > t.rank(b) ? a : b; });
  if (op == "mul" || op == "mad") return decode_product(d, t);
  if (op == "div" || op == "rem") {
    return d.compute([t, is_quotient = op == "div"](Bits a, Bits b) {
      if (t.extend(b) == 0) return ~Bits{0};  // Unspecified, but no fault.
      return static_cast<Bits>(is_quotient ? number(t, a) / number(t, b)
                                           : number(t, a) % number(t, b));
    });
  }
  if (op == "setp") return decode_comparison(d, t);

  if (op == "and") return d.compute([](Bits a, Bits b) { return a & b; });
  if (op == "or") return d.compute([](Bits a, Bits b) { return a | b; });
  if (op == "xor") return d.compute([](Bits a, Bits b) { return a ^ b; });
  if (op == "not") return d.compute([](Bits a) { return ~a; });
  if (op == "clz") {
    return d.compute([t](Bits a) { return std::countl_zero(a & t.mask) - (64 - t.bits); });
  }
  if (op == "shl") {
    return d.compute([](Bits a, Bits n) { return kU32.extend(n) < 64 ? a << kU32.extend(n) : 0; });
  }
  if (op == "shr")
    return d.compute([t](Bits a, Bits n) { return shift_right(t, a, kU32.extend(n)); });
  if (op == "shf") return decode_funnel_shift(d);
  if (op == "prmt") return d.compute([](Bits a, Bits b, Bits c) { return permute(a, b, c); });
  if (op == "bfe") {
    return d.compute(
        [t](Bits a, Bits at, Bits n) { return extract_field(t, a, at & 0xff, n & 0xff); });
  }
  if (op == "bfi") {
    return d.compute(
        [](Bits a, Bits b, Bits at, Bits n) { return insert_field(a, b, at & 0xff, n & 0xff); });
  }
  return {};
}

}  // namespace stand_in::ptx
