// Blocks of small floats, for moments that span many decades.
//
// A code is the exponent and leading mantissa bits of the f32 `2 + |value| / unit`. The offset
// makes zero exact and the smallest codes evenly spaced, with no subnormals and no special case.
#include <cmath>

#include "generators/formats/packed.h"

namespace optim::gen {
namespace {

// 2 has a biased exponent of 128, so a code's exponent can be or-ed in.
constexpr float kOffset = 2;
constexpr uint32_t kOffsetBits = 0x40000000;

float largest_magnitude(int exponent_bits, int mantissa_bits) {
  return std::ldexp(2 - std::ldexp(1.0F, -mantissa_bits), 1 << exponent_bits) - kOffset;
}

class SmallFloat final : public PackedCodec {
 public:
  SmallFloat(bool is_signed, int exponent_bits, int mantissa_bits)
      : PackedCodec(static_cast<int>(is_signed) + exponent_bits + mantissa_bits,
                    largest_magnitude(exponent_bits, mantissa_bits), is_signed),
        dropped_bits_(23 - mantissa_bits),
        magnitude_mask_((1U << (exponent_bits + mantissa_bits)) - 1) {}

 private:
  [[nodiscard]] Expr value_of(const Expr& code, const Expr& unit) const override {
    const Expr offset = float_of((code & u32(magnitude_mask_)) << dropped_bits_ | u32(kOffsetBits));
    Expr magnitude = (offset - kOffset) * unit;
    if (!is_signed_) return magnitude;
    return float_of(bits_of(magnitude) ^ ((code << (32 - bits_)) & u32(kSignBit)));
  }

  [[nodiscard]] Expr code_of(const Expr& value, const Expr& units,
                             const Rounding& rounding) const override {
    // An unsigned moment is a divisor: it must not round to zero while the dividend survives.
    const Expr floor = select(value == 0, 0.0F, std::ldexp(kOffset, dropped_bits_ - 23));
    // On a GPU, abs() would compare and negate.
    const Expr magnitude = is_signed_ ? float_of(bits_of(units) & u32(~kSignBit))
                                      : select(floor < units, units, floor);
    // The fraction's slack absorbs the few ulps by which the largest value may exceed the top.
    const Expr rounded = bits_of(magnitude + kOffset) + rounding.fraction(dropped_bits_);
    const Expr code = (rounded >> dropped_bits_) & u32(magnitude_mask_);
    return is_signed_ ? code | (bits_of(value) >> 31) << (bits_ - 1) : code;
  }

  int dropped_bits_;
  uint32_t magnitude_mask_;
};

}  // namespace

std::unique_ptr<PackedCodec> small_float_codec(bool is_signed, int exponent_bits,
                                               int mantissa_bits) {
  return std::make_unique<SmallFloat>(is_signed, exponent_bits, mantissa_bits);
}

}  // namespace optim::gen
