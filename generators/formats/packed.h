// What the block formats share: an f32 unit for each block, and codes packed into words.
//
// Column c of a block holds elements c, c + 8, ..., c + 56 as one little-endian string of bits, and
// the eight columns' words are interleaved. A vector of eight elements then packs and unpacks by
// shifts alone, with no shuffle.
#pragma once

#include "generators/formats/codec.h"

namespace optim::gen {

inline constexpr int kColumns = 8;
inline constexpr int kRows = abi::kBlock / kColumns;

// The value of one unit of code. It is what component 1 holds.
struct Unit {
  Expr value, inverse;
};

class PackedCodec : public Codec {
 public:
  // The block's largest magnitude becomes `top` units.
  PackedCodec(int bits, float top, bool is_signed);

  [[nodiscard]] std::vector<Component> components() const final;
  [[nodiscard]] Expr decode(const ComponentReader& read, const Expr& lane) const final;

  // Encoding, in order. A block's peak is the largest of 0 and its elements' magnitudes, as i32.
  [[nodiscard]] Expr magnitude(const Expr& value) const;
  [[nodiscard]] Unit unit(const Expr& peak) const;
  [[nodiscard]] Expr code(const Expr& value, const Unit& unit, const Rounding& rounding) const;
  // What component 0 holds at `index`.
  [[nodiscard]] Expr word(const Expr& index,
                          const std::function<Expr(const Expr& lane)>& code_at) const;

 protected:
  // Codes are u32, and bits above their width may hold anything when passed to value_of.
  [[nodiscard]] virtual Expr value_of(const Expr& code, const Expr& unit) const = 0;
  [[nodiscard]] virtual Expr code_of(const Expr& value, const Expr& units,
                                     const Rounding& rounding) const = 0;

  int bits_;
  bool is_signed_;

 private:
  [[nodiscard]] int words_per_column() const { return kColumns * bits_ / word_bits_; }

  float top_;
  int word_bits_;
};

}  // namespace optim::gen
