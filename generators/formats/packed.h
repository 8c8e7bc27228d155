// What the block formats share: an f32 unit for each block, and codes packed into words.
//
// Column c of a block holds elements c, c + 8, ..., c + 56 as one little-endian string of bits, and
// the eight columns' words are interleaved. A vector of eight elements then packs and unpacks by
// shifts alone, with no shuffle.
#pragma once

#include "generators/formats/codec.h"

namespace optim::gen {

class PackedCodec : public Codec {
 public:
  // The block's largest magnitude becomes `top` units.
  PackedCodec(int bits, float top, bool is_signed);

  [[nodiscard]] std::vector<Plane> planes() const final;
  [[nodiscard]] Expr decode(const std::vector<Halide::ImageParam>& planes) const final;
  [[nodiscard]] Encoded encode(const Halide::Func& value, const Rounding& rounding) const final;

 protected:
  // Codes are u32, and bits above their width may hold anything when passed to value_of.
  [[nodiscard]] virtual Expr value_of(const Expr& code, const Expr& unit) const = 0;
  [[nodiscard]] virtual Expr code_of(const Expr& value, const Expr& units,
                                     const std::function<Expr(int bits)>& fraction) const = 0;

  int bits_;
  bool is_signed_;

 private:
  [[nodiscard]] BlockScale scale_of(const Halide::Func& value) const;
  [[nodiscard]] int words_per_column() const { return kColumns * bits_ / word_bits_; }

  float top_;
  int word_bits_;
};

}  // namespace optim::gen
