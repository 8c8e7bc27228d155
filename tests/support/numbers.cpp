#include "tests/support/numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>
#include <stdexcept>

namespace optim_test {
namespace {

struct FloatFormat {
  int fraction_bits;
  int max_exponent;

  [[nodiscard]] int min_exponent() const { return 1 - max_exponent; }
  [[nodiscard]] int exponent_of(double value) const {
    return std::clamp(std::ilogb(value), min_exponent(), max_exponent);
  }
  [[nodiscard]] int infinity_bits() const { return (2 * max_exponent + 1) << fraction_bits; }
};

FloatFormat format_of(optim_dtype dtype) {
  switch (dtype) {
    case OPTIM_F64:
      return {52, 1023};
    case OPTIM_F32:
      return {23, 127};
    case OPTIM_BF16:
      return {7, 127};
    case OPTIM_F16:
      return {10, 15};
    default:
      throw std::invalid_argument(name_of(dtype) + " is not a float dtype");
  }
}

constexpr int kSignBit = 0x8000;

double from_half_bits(FloatFormat format, int bits) {
  const double sign = (bits & kSignBit) != 0 ? -1 : 1;
  const int magnitude = bits & ~kSignBit;
  if (magnitude > format.infinity_bits()) return kNan;
  if (magnitude == format.infinity_bits()) return sign * kInf;
  const int binade = std::max((magnitude >> format.fraction_bits) - 1, 0);
  const int significand = magnitude - (binade << format.fraction_bits);
  return sign * std::ldexp(significand, binade + format.min_exponent() - format.fraction_bits);
}

int to_half_bits(FloatFormat format, double rounded) {
  const int sign = std::signbit(rounded) ? kSignBit : 0;
  if (std::isnan(rounded)) return ~kSignBit;
  if (std::isinf(rounded)) return sign | format.infinity_bits();
  const int exponent = format.exponent_of(rounded);
  const auto significand =
      static_cast<int>(std::ldexp(std::abs(rounded), format.fraction_bits - exponent));
  return sign | (((exponent - format.min_exponent()) << format.fraction_bits) + significand);
}

template <typename T>
T read_as(const uint8_t* element) {
  T value;
  std::memcpy(&value, element, sizeof value);
  return value;
}

template <typename T>
void write_as(T value, uint8_t* element) {
  std::memcpy(element, &value, sizeof value);
}

}  // namespace

bool is_packed(optim_dtype dtype) { return dtype >= OPTIM_Q2 && dtype <= OPTIM_Q8; }

int bits_of(optim_dtype dtype) {
  if (is_packed(dtype)) return dtype - OPTIM_Q2 + 2;
  return std::array{0, 32, 64, 16, 16, 16, 8, 8}.at(dtype);
}

std::string name_of(optim_dtype dtype) {
  if (is_packed(dtype)) return "q" + std::to_string(bits_of(dtype));
  return std::array{"none", "f32", "f64", "bf16", "f16", "i16", "i8", "u8"}.at(dtype);
}

double ulp(optim_dtype dtype, double value) {
  const FloatFormat format = format_of(dtype);
  return std::ldexp(1.0, format.exponent_of(value) - format.fraction_bits);
}

double round_to(optim_dtype dtype, double value) {
  if (!std::isfinite(value)) return value;
  const double spacing = ulp(dtype, value);
  const double rounded = std::nearbyint(value / spacing) * spacing;
  return std::ilogb(rounded) > format_of(dtype).max_exponent ? std::copysign(kInf, value) : rounded;
}

double load(optim_dtype dtype, const uint8_t* element) {
  if (dtype == OPTIM_F64) return read_as<double>(element);
  if (dtype == OPTIM_F32) return read_as<float>(element);
  return from_half_bits(format_of(dtype), read_as<uint16_t>(element));
}

void store(optim_dtype dtype, double value, uint8_t* element) {
  if (dtype == OPTIM_F64) {
    write_as(value, element);
  } else if (dtype == OPTIM_F32) {
    write_as(static_cast<float>(value), element);
  } else {
    write_as(static_cast<uint16_t>(to_half_bits(format_of(dtype), round_to(dtype, value))),
             element);
  }
}

Values filled(int64_t count, double value) {
  Values values(count, value);
  return values;
}

Values times(Values values, double factor) {
  for (double& value : values) value *= factor;
  return values;
}

double mean(const Values& values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double l2_norm(const Values& values) {
  return std::sqrt(std::inner_product(values.begin(), values.end(), values.begin(), 0.0));
}

double Random::uniform(double low, double high) {
  return low + (high - low) * 0x1p-53 * static_cast<double>(engine_() >> 11);
}

int64_t Random::below(int64_t bound) { return static_cast<int64_t>(engine_() >> 1) % bound; }

Values Random::values(int64_t count, double scale) {
  Values values(count);
  for (double& value : values) {
    const double draw = uniform(-15, 15);
    value = scale * (draw + std::copysign(1.0, draw)) / 16;
  }
  return values;
}

}  // namespace optim_test
