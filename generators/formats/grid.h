// Packed moments. The bits of a bf16 grow about as its logarithm does, and a code picks one of a
// block's evenly spaced magnitudes among them: `base + (code << shift)`, or else 0.
//
// Spacings are powers of two, and a base is a multiple of its spacing. So a block's grid stays put
// when its largest element moves, and an element that does not change is seldom rounded again.
//
// A first moment of few bits is rounded anew in every step, which adds to the gradient's noise. So
// the codes that its block's range leaves over halve the spacing from a knee upwards.
#pragma once

#include "generators/formats/packed.h"

namespace optim::gen {

// All its maths is on the top 16 bits of the unsigned `lane_type`. With u16, the caller can give it
// either half of each word, and a lane under 32: the upper halves are those 32 elements on.
class GridCodec final : public PackedCodec {
 public:
  explicit GridCodec(abi::Format format, Halide::Type lane_type = Halide::UInt(32));

  [[nodiscard]] std::vector<Plane> planes() const override;
  [[nodiscard]] Expr decode(const PlaneReader& read, const Expr& lane) const override;

  [[nodiscard]] Expr keep(const Expr& value, const Draw& draw) const override;
  [[nodiscard]] std::vector<Expr> extremes(const Expr& kept) const override;
  [[nodiscard]] std::vector<Expr> scale(const std::vector<Expr>& extremes,
                                        const Draw& draw) const override;
  [[nodiscard]] Expr code(const Expr& kept, const std::vector<Expr>& scale,
                          const Rounding& rounding) const override;
  [[nodiscard]] Expr word(int plane, const Expr& index, const CodeReader& code_at) const override;

  // What scale() gives for a block with that header.
  [[nodiscard]] std::vector<Expr> scale_from(const Expr& header, const Draw& draw) const;
  // What decode() reads as an f32.
  [[nodiscard]] Expr bits_at(const PlaneReader& read, const Expr& lane) const;

 private:
  [[nodiscard]] bool adapts() const { return magnitude_bits_ == 4; }
  // A code of 5 bits has its sign apart: plane 1 is a byte for each column, and a bit for each row.
  [[nodiscard]] bool has_sign_plane() const { return is_signed_ && adapts(); }
  [[nodiscard]] bool has_knee() const { return is_signed_ && adapts(); }
  [[nodiscard]] bool lacks_infinity() const { return !is_signed_ && adapts(); }
  [[nodiscard]] int field_bits() const { return adapts() ? 4 : 8; }
  [[nodiscard]] int words() const { return abi::kBlock * field_bits() / 32; }
  [[nodiscard]] int spare_bits() const { return type_.bits() - 16; }
  [[nodiscard]] Expr on_top(const Expr& half) const;
  [[nodiscard]] Expr base_in(const Expr& header) const;
  [[nodiscard]] Expr shift_in(const Expr& header) const;
  [[nodiscard]] Expr magnitude(const Expr& kept) const;
  [[nodiscard]] Expr widest_needed(const Expr& peak, const Expr& least) const;

  bool is_signed_;
  int magnitude_bits_;
  Halide::Type type_;
};

}  // namespace optim::gen
