#include "generators/formats/rounding.h"

#include "generators/formats/codec.h"

namespace optim::gen {
namespace {

// The finaliser of SplitMix64.
Expr mix(Expr x) {
  x = (x ^ (x >> 30)) * Expr(uint64_t{0xbf58476d1ce4e5b9});
  x = (x ^ (x >> 27)) * Expr(uint64_t{0x94d049bb133111eb});
  return x ^ (x >> 31);
}

}  // namespace

// Each block hashes once, and its elements take offset + multiple * stride. The top bits of those
// are uniform and pairwise independent, which gives sums of rounding errors the same variance as a
// hash per element would, for one multiply and add per vector.
Rounding::Rounding(bool always_stochastic)
    : stochastic(always_stochastic ? Halide::cast<bool>(1) : key != 0) {
  using Halide::cast;
  const Expr position = cast<uint64_t>(first_block + cast<uint32_t>(block()));
  const Expr hash = mix(key + position * Expr(uint64_t{0x9e3779b97f4a7c15}));
  const auto top_half = [](const Expr& bits) { return cast<uint32_t>(bits) << 16; };
  draw(block()) = {select(stochastic, top_half(hash), u32(kSignBit)),
                   select(stochastic, top_half(hash >> 16), 0)};
}

Expr Rounding::fraction(const Expr& index, int bits) const {
  // A constant once unrolled. With the index itself, all pairs at one distance would agree
  // together.
  const Expr i = Halide::cast<uint32_t>(index);
  const Expr multiple = i * (i * u32(0x9e36) + 1);
  return (draw(block())[0] + multiple * draw(block())[1]) >> (32 - bits);
}

}  // namespace optim::gen
