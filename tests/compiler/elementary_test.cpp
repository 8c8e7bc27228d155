// The functions that a GPU prepares a step with, run here on the CPU against the C library's.
#include "generators/schedules/gpu/elementary.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace {

using Exact = long double;
constexpr double kInf = std::numeric_limits<double>::infinity();

// Every pair of the special numbers, and then random ones of all sizes up to 2^`exponent`.
Halide::Buffer<double> arguments(int exponent) {
  const std::vector<double> special{0,    -0.0,  1,      -1,   2,     -3, 0.5,
                                    -0.5, 0.999, 1e-310, kInf, -kInf, NAN};
  Halide::Buffer<double> pairs(20000, 2);
  std::mt19937 random(1);  // NOLINT(cert-msc51-cpp): the same numbers each time.
  pairs.for_each_value([&](double& value) {
    const int power = std::uniform_int_distribution(-exponent, exponent)(random);
    value = std::ldexp(std::uniform_real_distribution(-1.0, 1.0)(random), power);
  });
  for (int index = 0; const double x : special) {
    for (const double y : special) pairs(index, 0) = x, pairs(index++, 1) = y;
  }
  return pairs;
}

void expect_within(double units, const std::string& name, int exponent,
                   const std::function<Exact(Exact, Exact)>& exact) {
  const Halide::Buffer<double> pairs = arguments(exponent);
  const Halide::Var index;
  Halide::Func function;
  function(index) = optim::gen::gpu::spell_out(name + "_f64", {pairs(index, 0), pairs(index, 1)});
  const Halide::Buffer<double> values = function.realize(
      {pairs.width()}, Halide::get_host_target().with_feature(Halide::Target::StrictFloat));
  for (int i = 0; i < pairs.width(); ++i) {
    const Exact wanted = exact(pairs(i, 0), pairs(i, 1));
    const auto rounded = static_cast<double>(wanted);
    if (values(i) == rounded || (std::isnan(rounded) && std::isnan(values(i)))) continue;
    const double unit = std::nextafter(std::abs(rounded), kInf) - std::abs(rounded);
    ASSERT_LE(std::abs(values(i) - wanted) / unit, units)
        << name << " of " << pairs(i, 0) << " and " << pairs(i, 1) << " is " << values(i);
  }
}

TEST(Elementary, FunctionsAreRightButForTheirLastPlaces) {
  expect_within(1, "pow", 4, [](Exact x, Exact y) { return std::pow(x, y); });
  expect_within(16, "pow", 12, [](Exact x, Exact y) { return std::pow(x, y); });
  expect_within(1, "exp", 11, [](Exact x, Exact) { return std::exp(x); });
  expect_within(1, "log", 1023, [](Exact x, Exact) { return std::log(x); });
  expect_within(3, "tanh", 10, [](Exact x, Exact) { return std::tanh(x); });
  expect_within(3, "sin", 40, [](Exact x, Exact) { return std::sin(x); });
  expect_within(3, "cos", 40, [](Exact x, Exact) { return std::cos(x); });
  expect_within(3, "atan2", 6, [](Exact y, Exact x) { return std::atan2(y, x); });
}

}  // namespace
