// Float formats and seeded data, worked out in f64 without the library's help.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <random>
#include <string>
#include <vector>

#include "liboptim.h"

namespace optim_test {

using Values = std::vector<double>;

inline constexpr double kInf = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr std::array<optim_dtype, 4> kFloatDtypes{OPTIM_F32, OPTIM_F64, OPTIM_BF16,
                                                         OPTIM_F16};
inline constexpr std::array<optim_dtype, 2> kHalfDtypes{OPTIM_BF16, OPTIM_F16};
inline constexpr std::array<optim_dtype, 7> kPackedDtypes{OPTIM_Q2, OPTIM_Q3, OPTIM_Q4, OPTIM_Q5,
                                                          OPTIM_Q6, OPTIM_Q7, OPTIM_Q8};

bool is_packed(optim_dtype dtype);
int bits_of(optim_dtype dtype);
std::string name_of(optim_dtype dtype);

// The spacing of a float dtype's numbers around `value`.
double ulp(optim_dtype dtype, double value);
// To nearest, ties to even.
double round_to(optim_dtype dtype, double value);

double load(optim_dtype dtype, const uint8_t* element);
void store(optim_dtype dtype, double value, uint8_t* element);

Values filled(int64_t count, double value);
Values times(Values values, double factor);
double mean(const Values& values);
double l2_norm(const Values& values);

// The same numbers on every platform, which the standard's distributions do not promise.
class Random {
 public:
  explicit Random(uint64_t seed) : engine_(seed) {}

  double uniform(double low, double high);
  int64_t below(int64_t bound);
  bool chance(double probability) { return uniform(0, 1) < probability; }
  // Either sign, with magnitudes from scale / 16 to scale.
  Values values(int64_t count, double scale = 1);

 private:
  std::mt19937_64 engine_;
};

}  // namespace optim_test
