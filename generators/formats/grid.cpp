#include "generators/formats/grid.h"

#include <bit>

namespace optim::gen {
namespace {

using Halide::cast;

constexpr int kOctave = 1 << 7;  // In a bf16's bits.

// Eight codes to an octave. At 8 bits that spans 16 octaves with a sign, and their squares without.
constexpr int kFinestShift = 4;

// At 4 bits a block takes the finest spacing that reaches its least element, up to these: 14
// octaves with a sign, and again their squares without. So a first moment can fall under its least
// code, where rounding may keep it up for many steps, only when the second has a floor as well.
constexpr int kWidestSignedShift = 7, kWidestUnsignedShift = 8;

// A square can overflow where its gradient did not, and must then outweigh any first moment. Inf is
// not on the widest grid, so at 4 bits 2^127 stands for it.
constexpr int kInfinite = 0x7f80, kInPlaceOfInfinite = 0x7f00;

// Of that magnitude, and likewise a bf16's bits. The exponent is added last, or it could underflow.
Expr random_part_of(const Expr& half, const Draw& draw) {
  constexpr int kOne = 0x3f80;
  const Expr mantissa = float_of(((half & (kOctave - 1)) | kOne) << 16);
  const Expr sixteen_bits = cast<float>(max(as_signed(draw.shared >> 16), 1));
  const Expr part = as_signed(bits_of(mantissa * sixteen_bits)) >> 16;
  return max((half & -kOctave) + part - (kOne + 16 * kOctave), 0);
}

Expr knee_in(const Expr& header) { return header >> 2 & 15; }

}  // namespace

GridCodec::GridCodec(abi::Format format, Halide::Type lane_type)
    : is_signed_(format == abi::Format::kG8 || format == abi::Format::kG5),
      magnitude_bits_(abi::block_bytes(format)[0] * 8 / abi::kBlock - (is_signed_ ? 1 : 0)),
      type_(lane_type) {}

std::vector<Plane> GridCodec::planes() const {
  std::vector<Plane> planes{{Halide::UInt(32), words()}};
  if (has_sign_plane()) planes.push_back({Halide::UInt(8), kColumns, 0, 4 * words()});
  planes.push_back({Halide::UInt(16), 1, /*component=*/1});
  return planes;
}

Expr GridCodec::on_top(const Expr& half) const { return cast(type_, half) << spare_bits(); }

Expr GridCodec::base_in(const Expr& header) const {
  if (has_knee()) return header >> 1 & 0x7fe0;
  return adapts() ? header & 0xfff0 : header;
}

Expr GridCodec::shift_in(const Expr& header) const {
  return adapts() ? (header & (has_knee() ? 3 : 7)) + kFinestShift : Expr(uint16_t{kFinestShift});
}

// ---- Decoding

Expr GridCodec::bits_at(const PlaneReader& read, const Expr& lane) const {
  const Expr header = read(has_sign_plane() ? 2 : 1, 0);
  const Expr code = read(0, lane % words()) >> cast(type_, lane / words() * field_bits());
  const Expr shift = cast(type_, shift_in(header));
  const Expr steps = code & ((1 << magnitude_bits_) - 1);
  const Expr rise = has_knee() ? (steps + min(steps, cast(type_, knee_in(header))))
                                     << (shift + spare_bits() - 1)
                               : steps << (shift + spare_bits());
  Expr magnitude = select(rise == 0, 0, on_top(base_in(header)) + rise);
  if (lacks_infinity()) {
    return select(magnitude == on_top(kInPlaceOfInfinite), on_top(kInfinite), magnitude);
  }
  if (!is_signed_) return magnitude;
  const Expr sign = has_sign_plane() ? cast(type_, read(1, lane % kColumns))
                                           << cast(type_, type_.bits() - 1 - lane / kColumns)
                                     : code << (type_.bits() - 8);
  return magnitude | (sign & on_top(0x8000));
}

Expr GridCodec::decode(const PlaneReader& read, const Expr& lane) const {
  return float_of(bits_at(read, lane));
}

// ---- Encoding

// Rounds to a bf16. That and code()'s rounding add up to one with a longer random fraction, whose
// last bits the block may as well share. NaN becomes inf, since its payload could carry.
Expr GridCodec::keep(const Expr& value, const Draw& draw) const {
  const auto top = std::bit_cast<float>((lacks_infinity() ? kInPlaceOfInfinite : kInfinite) << 16);
  return bits_of(select(value < top, value, top)) + (draw.shared & 0xffff);
}

// Without a sign, a negative element gives a negative one, and so counts as 0.
Expr GridCodec::magnitude(const Expr& kept) const {
  return kept & on_top(is_signed_ ? 0x7fff : 0xffff);
}

// The second is largest for the least magnitude above 0.
std::vector<Expr> GridCodec::extremes(const Expr& kept) const {
  if (!adapts()) return {as_signed(magnitude(kept))};
  return {as_signed(magnitude(kept)), as_signed(on_top(0x8000) - magnitude(kept))};
}

Expr GridCodec::widest_needed(const Expr& peak, const Expr& least) const {
  const int codes = (1 << magnitude_bits_) - 1;
  const int finest = kFinestShift + (has_knee() ? 1 : 0);
  Expr shift = finest;
  for (int k = finest; k < (is_signed_ ? kWidestSignedShift : kWidestUnsignedShift); ++k) {
    shift = select(peak > (least & -(1 << k)) + ((codes - 1) << k), k + 1, shift);
  }
  return shift;
}

std::vector<Expr> GridCodec::scale(const std::vector<Expr>& extremes, const Draw& draw) const {
  const Expr peak = extremes[0] >> 16;
  const Expr least = adapts() ? 0x8000 - (extremes[1] >> 16) : Expr();
  const Expr shift = adapts() ? widest_needed(peak, least) : kFinestShift;
  const Expr spacing = 1 << cast<uint32_t>(shift);
  const int codes = (1 << magnitude_bits_) - 1;
  Expr header = max(((peak + spacing - 1) & -spacing) - spacing * codes, 0);
  if (has_knee()) {
    const Expr base = max(header, (min(least, peak) & -spacing) - spacing);
    const Expr half_steps = (peak - base + spacing / 2 - 1) >> cast<uint32_t>(shift - 1);
    header = base << 1 | max(half_steps - codes, 1) << 2;
  }
  return scale_from(cast<uint16_t>(header | (shift - kFinestShift)), draw);
}

// The header; with a sign, the threshold for an element under the least code; and any knee's bits.
std::vector<Expr> GridCodec::scale_from(const Expr& header, const Draw& draw) const {
  if (!is_signed_) return {header};
  const auto bits_of_code = [&](const Expr& code) {
    return base_in(header) + (cast<uint16_t>(code) << shift_in(header));
  };
  std::vector scale{header, cast<uint16_t>(random_part_of(cast<int32_t>(bits_of_code(1)), draw))};
  if (has_knee()) scale.push_back(bits_of_code(knee_in(header)));
  return scale;
}

Expr GridCodec::code(const Expr& kept, const std::vector<Expr>& scale,
                     const Rounding& rounding) const {
  const Expr size = magnitude(kept);
  const Expr shift = cast(type_, shift_in(scale[0]));
  // What lies above the knee counts twice.
  const Expr place = has_knee() ? size + (max(size, on_top(scale[2])) - on_top(scale[2])) : size;
  const Expr rounded = place + (rounding.noise >> (16 - shift));
  const Expr rise = as_signed(rounded - on_top(base_in(scale[0])));
  // Under the least code, a signed element rounds to that or to 0 without bias, or small additions
  // to a momentum would never add up. An unsigned one is a divisor, and must not vanish.
  const Expr steps = max(rise >> (shift + spare_bits()), 1);
  if (!is_signed_) return cast(type_, max(min(steps, as_signed(size)), 0));
  const Expr code = cast(type_, select(as_signed(size) > as_signed(on_top(scale[1])), steps, 0));
  return code | (kept >> (type_.bits() - 1)) << magnitude_bits_;
}

Expr GridCodec::word(int plane, const Expr& index, const CodeReader& code_at) const {
  const int fields = type_.bits() / field_bits();
  const auto field = [&](int i) {
    const Expr code = code_at(index + i * words());
    if (plane == 1) return (code >> magnitude_bits_) << i;
    return (has_sign_plane() ? code & 0xf : code) << i * field_bits();
  };
  Expr word = field(0);
  for (int i = 1; i < fields; ++i) word = word | field(i);
  return type_.bits() == 32 ? cast(planes()[plane].type, word) : word;
}

}  // namespace optim::gen
