// Blocks of two's-complement integers, symmetric about zero: compressed gradients, and signed
// moments at 4 bits.
#include "generators/formats/packed.h"

namespace optim::gen {
namespace {

// Adding this to a number under 128 leaves it in the low bits, as two's-complement fixed point.
constexpr float kFixedPointOffset = 384;
constexpr int kFractionBits = 15;

class SmallInt final : public PackedCodec {
 public:
  explicit SmallInt(int bits)
      : PackedCodec(bits, static_cast<float>((1 << (bits - 1)) - 1), true) {}

 private:
  [[nodiscard]] Expr value_of(const Expr& code, const Expr& unit) const override {
    const Expr integer = Halide::reinterpret<int32_t>(code << (32 - bits_)) >> (32 - bits_);
    return Halide::cast<float>(integer) * unit;
  }

  [[nodiscard]] Expr code_of(const Expr& value, const Expr& units,
                             const Rounding& rounding) const override {
    // The fraction always rounds the magnitude up. The second moment rounds up with the same bits,
    // so if this rounded towards +inf, the ratio of the two would push every weight one way.
    const Expr flip = bits_of(Halide::reinterpret<int32_t>(value) >> 31) >> (32 - kFractionBits);
    Expr fixed = bits_of(units + kFixedPointOffset) + (rounding.fraction(kFractionBits) ^ flip);
    // The offset's own 128 is above every narrower code.
    if (bits_ == 8) fixed = fixed ^ u32(128 << kFractionBits);
    return (fixed >> kFractionBits) & u32((1U << bits_) - 1);
  }
};

}  // namespace

std::unique_ptr<PackedCodec> small_int_codec(int bits) { return std::make_unique<SmallInt>(bits); }

}  // namespace optim::gen
