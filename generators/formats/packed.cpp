#include "generators/formats/packed.h"

#include <numeric>

namespace optim::gen {

using Halide::cast;

namespace {

// Keeps the unit's inverse finite, and the smallest code from flushing to zero.
constexpr float kSmallestUnit = 0x1p-120F;

constexpr int32_t kLargestFloatBits = 0x7f7fffff;

}  // namespace

PackedCodec::PackedCodec(int bits, float top, bool is_signed)
    : bits_(bits), is_signed_(is_signed), top_(top), word_bits_(8 * std::gcd(bits, 4)) {}

std::vector<Component> PackedCodec::components() const {
  return {{Halide::UInt(word_bits_), kColumns * words_per_column()}, {Halide::Float(32), 1}};
}

Expr PackedCodec::decode(const ComponentReader& read, const Expr& lane) const {
  const Expr first_bit = lane / kColumns * bits_;
  const auto word = [&](const Expr& index) {
    return cast<uint32_t>(read(0, index * kColumns + lane % kColumns));
  };
  Expr window = word(first_bit / word_bits_);
  if (word_bits_ % bits_ != 0) {
    window = window | word((first_bit + bits_ - 1) / word_bits_) << word_bits_;
  }
  return value_of(window >> cast<uint32_t>(first_bit % word_bits_), read(1, 0));
}

// Compared as integers, inf and NaN come out largest, and so reach the unit.
Expr PackedCodec::magnitude(const Expr& value) const {
  const Expr bits = Halide::reinterpret<int32_t>(value);
  return is_signed_ ? bits & INT32_MAX : bits;
}

Unit PackedCodec::unit(const Expr& peak) const {
  // A square can overflow where its gradient did not, and must not turn its block into NaN.
  const Expr exact = float_of(is_signed_ ? peak : min(peak, kLargestFloatBits)) * (1 / top_);
  const Expr unit = select(exact < kSmallestUnit, kSmallestUnit, exact);
  return {unit, 1 / unit};
}

Expr PackedCodec::code(const Expr& value, const Unit& unit, const Rounding& rounding) const {
  // With so low a top, the unit can be so large that its inverse flushes to zero.
  return code_of(value, top_ < 4 ? value / unit.value : value * unit.inverse, rounding);
}

Expr PackedCodec::word(const Expr& index, const std::function<Expr(const Expr&)>& code_at) const {
  if (word_bits_ % bits_ == 0) {
    // No code spans two words, so this one needs only its own rows.
    const int rows = word_bits_ / bits_;
    const Expr first = index / kColumns * (rows * kColumns) + index % kColumns;
    Expr word = code_at(first);
    for (int i = 1; i < rows; ++i) word = word | code_at(first + i * kColumns) << i * bits_;
    return cast(Halide::UInt(word_bits_), word);
  }
  std::vector<Expr> words(words_per_column(), u32(0));
  for (int row = 0; row < kRows; ++row) {
    const Expr code = code_at(row * kColumns + index % kColumns);
    const int word = row * bits_ / word_bits_;
    const int shift = row * bits_ % word_bits_;
    words[word] = words[word] | code << shift;
    if (shift + bits_ > word_bits_) words[word + 1] = code >> (word_bits_ - shift);
  }
  const Expr word = words.size() == 1 ? words[0] : mux(index / kColumns, words);
  return cast(Halide::UInt(word_bits_), word);
}

}  // namespace optim::gen
