// Formats with one independent number for each element: f32, f64, and a residual on its own.
#include "generators/formats/codec.h"

namespace optim::gen {
namespace {

class Plain final : public Codec {
 public:
  explicit Plain(Halide::Type type) : type_(type) {}

  [[nodiscard]] std::vector<Plane> planes() const override { return {{type_, abi::kBlock}}; }

  [[nodiscard]] Expr decode(const std::vector<Halide::ImageParam>& planes) const override {
    return planes[0](lane(), block());
  }

  [[nodiscard]] Encoded encode(const Halide::Func& value, const Rounding&) const override {
    return {{cast(type_, value(lane(), block()))}};
  }

 private:
  Halide::Type type_;
};

// A signed fraction of a weight's last place, in [-1/2, 1/2).
class Fraction final : public Codec {
 public:
  explicit Fraction(int bits) : type_(Halide::Int(bits)), one_(static_cast<float>(1 << bits)) {}

  [[nodiscard]] std::vector<Plane> planes() const override { return {{type_, abi::kBlock}}; }

  [[nodiscard]] Expr decode(const std::vector<Halide::ImageParam>& planes) const override {
    return Halide::cast<float>(planes[0](lane(), block())) * (1 / one_);
  }

  [[nodiscard]] Encoded encode(const Halide::Func& value, const Rounding&) const override {
    const Expr steps = Halide::cast<int32_t>(round(value(lane(), block()) * one_));
    return {{saturating_cast(type_, steps)}};
  }

 private:
  Halide::Type type_;
  float one_;
};

}  // namespace

std::unique_ptr<Codec> plain_codec(Halide::Type type) { return std::make_unique<Plain>(type); }
std::unique_ptr<Codec> fraction_codec(int bits) { return std::make_unique<Fraction>(bits); }

}  // namespace optim::gen
