// How each abi::Format turns into numbers and back.
#pragma once

#include <Halide.h>

#include <memory>
#include <optional>
#include <vector>

#include "generators/abi.h"
#include "generators/formats/rounding.h"

namespace optim::gen {

// A plane is a 2-D array: `lanes` values of `type` for each block.
struct Plane {
  Halide::Type type;
  int lanes;
};

// What a packed format computes for a whole block before it can encode any of it.
struct BlockScale {
  Halide::Func column_peak;  // (lane, block): the largest magnitude in each of 8 columns.
  Halide::Func peak;         // (block), reduced over `columns`.
  Halide::RDom columns;
  Halide::Func unit;   // (block): the value of one unit of code, and its inverse.
  Halide::Func codes;  // (lane, block), before packing.
};

struct Encoded {
  std::vector<Expr> planes;  // At (lane, block).
  std::optional<BlockScale> scale = {};
};

class Codec {
 public:
  virtual ~Codec() = default;

  [[nodiscard]] virtual std::vector<Plane> planes() const = 0;
  // The number at (lane, block): f64 for kF64, f32 for all others.
  [[nodiscard]] virtual Expr decode(const std::vector<Halide::ImageParam>& planes) const = 0;
  [[nodiscard]] virtual Encoded encode(const Halide::Func& value,
                                       const Rounding& rounding) const = 0;
};

std::unique_ptr<Codec> codec_for(abi::Format format);

// The families, one to a file.
enum class Half : uint8_t { kBF16, kF16 };
std::unique_ptr<Codec> plain_codec(Halide::Type type);
std::unique_ptr<Codec> fraction_codec(int bits);
std::unique_ptr<Codec> half_codec(Half half, int residual_bits);
std::unique_ptr<Codec> small_float_codec(bool is_signed, int exponent_bits, int mantissa_bits);
std::unique_ptr<Codec> small_int_codec(int bits);

inline Expr u32(uint32_t value) { return Expr(value); }
inline Expr bits_of(const Expr& value) { return Halide::reinterpret<uint32_t>(value); }
inline Expr float_of(const Expr& bits) { return Halide::reinterpret<float>(bits); }
inline constexpr uint32_t kSignBit = 0x80000000;

}  // namespace optim::gen
