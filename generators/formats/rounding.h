// The coordinates of every kernel, and the random bits that formats round with.
#pragma once

#include <Halide.h>

namespace optim::gen {

using Halide::Expr;

// Element `lane` of block `block`. Packed formats see a block as 8 rows of 8 columns.
inline Halide::Var lane() { return Halide::Var("lane"); }
inline Halide::Var block() { return Halide::Var("block"); }
inline constexpr int kColumns = 8;

// A format rounds by adding a fraction of its last place and truncating: a random fraction for
// stochastic rounding, one half for nearest.
class Rounding {
 public:
  explicit Rounding(bool always_stochastic);

  // The fraction for element `index` of the block, in fixed point with `bits` bits. At most the
  // top 16 vary, so wider ones leave slack under 1.
  [[nodiscard]] Expr fraction(const Expr& index, int bits) const;

  Halide::Param<uint32_t> first_block{"first_block"};
  Halide::Param<uint64_t> key{"random_key"};
  Expr stochastic;
  Halide::Func draw{"draw"};  // (block): an offset and a stride.
};

}  // namespace optim::gen
