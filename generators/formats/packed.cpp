#include "generators/formats/packed.h"

#include <numeric>

namespace optim::gen {

using Halide::cast;

namespace {

constexpr int kRows = abi::kBlock / kColumns;

// Keeps the unit's inverse finite, and the smallest code from flushing to zero.
constexpr float kSmallestUnit = 0x1p-120F;

constexpr int32_t kLargestFloatBits = 0x7f7fffff;

}  // namespace

PackedCodec::PackedCodec(int bits, float top, bool is_signed)
    : bits_(bits), is_signed_(is_signed), top_(top), word_bits_(8 * std::gcd(bits, 4)) {}

std::vector<Plane> PackedCodec::planes() const {
  return {{Halide::UInt(word_bits_), kColumns * words_per_column()}, {Halide::Float(32), 1}};
}

Expr PackedCodec::decode(const std::vector<Halide::ImageParam>& planes) const {
  const Expr first_bit = lane() / kColumns * bits_;
  const auto word = [&](const Expr& index) {
    return cast<uint32_t>(planes[0](index * kColumns + lane() % kColumns, block()));
  };
  Expr window = word(first_bit / word_bits_);
  if (word_bits_ % bits_ != 0) {
    window = window | word((first_bit + bits_ - 1) / word_bits_) << word_bits_;
  }
  return value_of(window >> cast<uint32_t>(first_bit % word_bits_), planes[1](0, block()));
}

BlockScale PackedCodec::scale_of(const Halide::Func& value) const {
  BlockScale scale{Halide::Func("column_peak"), Halide::Func("peak"), Halide::RDom(0, kColumns),
                   Halide::Func("unit"), Halide::Func("codes")};
  // Compared as integers, inf and NaN come out largest, and so reach the unit.
  Expr largest;
  for (int row = 0; row < kRows; ++row) {
    const Expr bits = Halide::reinterpret<int32_t>(value(row * kColumns + lane(), block()));
    const Expr magnitude = is_signed_ ? bits & INT32_MAX : bits;
    largest = row == 0 ? magnitude : max(largest, magnitude);
  }
  scale.column_peak(lane(), block()) = largest;
  scale.peak(block()) = 0;
  scale.peak(block()) = max(scale.peak(block()), scale.column_peak(scale.columns, block()));

  // But a square can overflow where its gradient did not, and must not turn its block into NaN.
  const Expr peak = is_signed_ ? scale.peak(block()) : min(scale.peak(block()), kLargestFloatBits);
  const Expr exact = float_of(peak) * (1 / top_);
  const Expr unit = select(exact < kSmallestUnit, kSmallestUnit, exact);
  scale.unit(block()) = {unit, 1 / unit};
  return scale;
}

Encoded PackedCodec::encode(const Halide::Func& value, const Rounding& rounding) const {
  BlockScale scale = scale_of(value);
  const Expr element = value(lane(), block());
  // With so low a top, the unit can be so large that its inverse flushes to zero.
  const Expr units = top_ < 4 ? element / scale.unit(block())[0] : element * scale.unit(block())[1];
  scale.codes(lane(), block()) =
      code_of(element, units, [&](int bits) { return rounding.fraction(lane(), bits); });
  std::vector<Expr> words(words_per_column(), u32(0));
  for (int row = 0; row < kRows; ++row) {
    const Expr code = scale.codes(row * kColumns + lane() % kColumns, block());
    const int word = row * bits_ / word_bits_;
    const int shift = row * bits_ % word_bits_;
    words[word] = words[word] | code << shift;
    if (shift + bits_ > word_bits_) words[word + 1] = code >> (word_bits_ - shift);
  }
  const Expr word = words.size() == 1 ? words[0] : mux(lane() / kColumns, words);
  return {{cast(Halide::UInt(word_bits_), word), scale.unit(block())[0]}, scale};
}

}  // namespace optim::gen
