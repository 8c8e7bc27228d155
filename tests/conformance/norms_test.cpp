// optim_norm() and optim_clip(), which need no optimizer.
#include <algorithm>
#include <cmath>

#include "tests/support/support.h"

namespace optim_test {
namespace {

double norm_of(const Tensors& tensors) {
  double norm = -1;
  check(optim_norm(c_array(tensors).data(), std::ssize(tensors), &norm));
  return norm;
}

double clip(const Tensors& tensors, double max_norm, double max_value) {
  double norm = -1;
  check(optim_clip(c_array(tensors).data(), std::ssize(tensors), max_norm, max_value, &norm));
  return norm;
}

TEST(Norm, MatchesF64ForEveryDtypeAndLength) {
  std::vector<optim_dtype> dtypes(kFloatDtypes.begin(), kFloatDtypes.end());
  dtypes.insert(dtypes.end(), kPackedDtypes.begin(), kPackedDtypes.end());
  for (const optim_dtype dtype : dtypes) {
    for (const int64_t size : {1, 7, 63, 65, 1031, 70'001}) {
      const Tensor tensor = weights(size, dtype);
      EXPECT_NEAR(norm_of({tensor}) / l2_norm(tensor.values()), 1,
                  dtype == OPTIM_F64 ? 1e-13 : 2e-7)
          << size << " of " << name_of(dtype);
    }
  }
}

TEST(Norm, JoinsTensorsOfAnyDtypeAndStridesAndPassesOverMissingOnes) {
  EXPECT_DOUBLE_EQ(norm_of({Tensor(OPTIM_BF16, {3, 99, 4}).view({2}, {-2}, 2), Tensor(),
                            Tensor(OPTIM_F64, {6}).view({4}, {0}), f32({})}),
                   13);
  EXPECT_EQ(norm_of({Tensor()}), 0);
  EXPECT_EQ(norm_of({}), 0);
}

TEST(Norm, NeitherOverflowsNorUnderflows) {
  const std::vector<std::pair<optim_dtype, Values>> magnitudes{
      {OPTIM_F16, {65504, 0x1p-14, 0x1p-24}},
      {OPTIM_BF16, {0x1p127, 0x1p64, 0x1p-80, 0x1p-126}},
      {OPTIM_F32, {3e38, 2e19, 1e-23, 1e-30, 2e-38}},
      {OPTIM_F64, {1e306, 2e154, 1e-162, 1e-200, 1e-307}}};
  for (const auto& [dtype, values] : magnitudes) {
    for (const double value : values) {
      const Tensor tensor(dtype, filled(1250, -value));
      EXPECT_NEAR(norm_of({tensor, tensor}) / round_to(dtype, value), 50, 2e-5)
          << name_of(dtype) << " " << value;
    }
  }
}

TEST(Norm, KeepsSmallTermsBesideALargeOne) {
  Values values = filled(1 << 18, 0x1p-13);
  values[0] = 1;
  EXPECT_NEAR(norm_of({f32(values)}), l2_norm(values), 2e-7);
}

TEST(Norm, TellsAnInfFromANanAtEveryPosition) {
  for (const optim_dtype dtype : kFloatDtypes) {
    for (int64_t position = 0; position < 131; ++position) {
      Values values = filled(131, 1);
      values[position] = -kInf;
      ASSERT_EQ(norm_of({Tensor(dtype, values)}), kInf) << name_of(dtype) << " " << position;
      values[position] = kNan;
      ASSERT_TRUE(std::isnan(norm_of({Tensor(dtype, values)}))) << name_of(dtype) << position;
    }
  }
}

TEST(Clip, ScalesThenClampsInPlaceAndGivesTheNormBefore) {
  for (const optim_dtype dtype : kFloatDtypes) {
    for (const double max_norm : {2.0, 100.0, kInf}) {
      for (const double max_value : {0.125, kInf}) {
        const Tensor tensor = weights(131, dtype);
        const double norm = std::hypot(l2_norm(tensor.values()), 5);
        Values expected = times(tensor.values(), std::min(1.0, max_norm / (norm + 1e-6)));
        for (double& value : expected) value = std::clamp(value, -max_value, max_value);

        EXPECT_NEAR(clip({tensor, Tensor(), Tensor(dtype, {3, 4})}, max_norm, max_value), norm,
                    2e-6);
        const double rounding = ulp(dtype, 1) / 2 + 2 * ulp(math_dtype(dtype), 1);
        EXPECT_TRUE(near(tensor.values(), expected, 0, rounding))
            << name_of(dtype) << " " << max_norm << " " << max_value;
      }
    }
  }
}

TEST(Clip, WritesOnlyInsideAStridedView) {
  const Tensor buffer = f32({30, 7, -40, 7});
  EXPECT_EQ(clip({buffer.view({2}, {2})}, 5, kInf), 50);
  EXPECT_TRUE(near(buffer.values(), {3, 7, -4, 7}, 1e-6));
}

TEST(Clip, WritesNothingIfTheNormIsNotFinite) {
  for (const double value : {kInf, kNan}) {
    for (const double max_norm : {1.0, kInf}) {
      const Tensor first = f32({30, 40});
      EXPECT_FALSE(std::isfinite(clip({first, f32({1, value})}, max_norm, 1)));
      EXPECT_EQ(first.values(), (Values{30, 40}));
    }
  }
}

TEST(Clip, RefusesNegativeLimitsAndCompressedTensors) {
  const Tensor tensor = f32({30, 40});
  const Tensors mixed{tensor, weights(64, OPTIM_Q8)};
  EXPECT_TRUE(refused(optim_clip(tensor.c(), 1, -1, kInf, nullptr), {"max_norm"}));
  EXPECT_TRUE(refused(optim_clip(tensor.c(), 1, kInf, -1, nullptr), {"max_value"}));
  EXPECT_TRUE(refused(optim_clip(c_array(mixed).data(), 2, 1, kInf, nullptr)));
  EXPECT_EQ(tensor.values(), (Values{30, 40}));
}

}  // namespace
}  // namespace optim_test
