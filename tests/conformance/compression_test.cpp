// Gradient compression: optim_encode(), optim_decode() and error feedback.
#include <algorithm>
#include <cmath>
#include <limits>
#include <vector>

#include "tests/support/support.h"

namespace optim_test {
namespace {

Tensor encode(const Tensor& values, optim_dtype dtype, const optim_tensor* error = nullptr) {
  Tensor encoded = Tensor::zeros(dtype, values.shape());
  check(optim_encode(values.c(), encoded.c(), error));
  return encoded;
}

Values decode(const Tensor& encoded, optim_dtype dtype = OPTIM_F32) {
  const Tensor values = Tensor::zeros(dtype, encoded.shape());
  check(optim_decode(encoded.c(), values.c()));
  return values.values();
}

int64_t encoded_size(optim_dtype dtype, int64_t elements) {
  int64_t bytes = -1;
  check(optim_encoded_size(dtype, elements, &bytes));
  return bytes;
}

// The gap between codes, if the largest stands for the block's peak.
double code_gap(optim_dtype dtype, double peak) { return peak / ((1 << (bits_of(dtype) - 1)) - 1); }

std::vector<optim_dtype> compressed_dtypes() {
  std::vector<optim_dtype> dtypes(kPackedDtypes.begin(), kPackedDtypes.end());
  dtypes.insert(dtypes.end(), kHalfDtypes.begin(), kHalfDtypes.end());
  return dtypes;
}

TEST(Compression, ReallyPacksWithOneScaleForEachStartedBlock) {
  for (const optim_dtype dtype : kPackedDtypes) {
    const int64_t block = 8 * bits_of(dtype) + 4;
    EXPECT_EQ((Shape{encoded_size(dtype, 0), encoded_size(dtype, 1), encoded_size(dtype, 64),
                     encoded_size(dtype, 65), encoded_size(dtype, int64_t{64} << 32)}),
              (Shape{0, block, block, 2 * block, block << 32}));
  }
  for (const optim_dtype dtype : kFloatDtypes) {
    EXPECT_EQ(encoded_size(dtype, 37), 37 * bits_of(dtype) / 8);
  }
  int64_t bytes = 0;
  EXPECT_TRUE(refused(optim_encoded_size(OPTIM_NONE, 1, &bytes)));
  EXPECT_TRUE(refused(optim_encoded_size(17, 1, &bytes)));
  EXPECT_TRUE(refused(optim_encoded_size(OPTIM_F64, std::numeric_limits<int64_t>::max(), &bytes)));
}

TEST(Compression, To16BitsRoundsToNearestEven) {
  Values values{0, 1 + 0x1p-8, 1 + 3 * 0x1p-8, 1 + 0x1p-11, 1 + 3 * 0x1p-11, 65519, 65520, 0x1p-25};
  Random random(1);
  for (int exponent = -30; exponent < 20; ++exponent) {
    for (const double value : random.values(21, std::ldexp(1, exponent))) values.push_back(value);
  }
  const Tensor source = f32(values);
  for (const optim_dtype dtype : kHalfDtypes) {
    const Tensor encoded = encode(source, dtype);
    EXPECT_TRUE(near(encoded.values(), Tensor(dtype, source.values()).values(), 0))
        << name_of(dtype);
    EXPECT_TRUE(near(decode(encoded), encoded.values(), 0)) << name_of(dtype);
  }
}

TEST(Compression, ToIntegersErrsByHalfACodeOfEachBlocksOwnScale) {
  const Values scales{1, 1e-20, 0, 1e20, 1e-3};
  for (const optim_dtype dtype : kPackedDtypes) {
    for (const int64_t size : {1, 63, 64, 65, 20'011}) {
      Values values = Random(size).values(size);
      for (int64_t i = 0; i < size; ++i) values[i] *= i % 7 == 3 ? 0 : scales[i / 64 % 5];
      const Values decoded = decode(encode(f32(values), dtype));
      for (int64_t i = 0; i < size; ++i) {
        const double allowed = values[i] == 0 ? 0 : 0.5001 * code_gap(dtype, scales[i / 64 % 5]);
        ASSERT_LE(std::abs(decoded[i] - values[i]), allowed) << name_of(dtype) << " at " << i;
      }
    }
  }
}

TEST(Compression, ReadsAndWritesAnyFloatDtypeAndStridesInRowMajorOrder) {
  const Values values = weights(15 * 9, OPTIM_BF16).values();
  const Tensor expected = encode(f32(values).view({15, 9}), OPTIM_Q5);
  for (const optim_dtype dtype : kFloatDtypes) {
    const Tensor transposed = Tensor::zeros(dtype, {15 * 9}).view({15, 9}, {1, 15});
    transposed.assign(values);
    EXPECT_EQ(encode(transposed, OPTIM_Q5).bytes(), expected.bytes()) << name_of(dtype);
    check(optim_decode(expected.c(), transposed.c()));
    EXPECT_EQ(transposed.values(), Tensor(dtype, decode(expected)).values()) << name_of(dtype);
  }
}

TEST(Compression, KeepsAnInfOrANanVisibleAndInsideItsBlock) {
  const auto finite = [](double value) { return std::isfinite(value); };
  for (const optim_dtype dtype : compressed_dtypes()) {
    for (const double bad : {kInf, -kInf, kNan}) {
      for (const int64_t position : {64, 101, 130}) {
        SCOPED_TRACE(name_of(dtype) + " at " + std::to_string(position));
        Values values = Random(1).values(131);
        values[position] = bad;
        const Tensor encoded = encode(f32(values), dtype);
        const Values decoded = decode(encoded);
        EXPECT_FALSE(finite(decoded[position]));
        EXPECT_TRUE(std::all_of(decoded.begin(), decoded.begin() + 64, finite));
        const Optimizer sgd("sgd", {{"skip_nonfinite", true}}, {weights(131)});
        EXPECT_EQ(sgd.step({encoded}).outcome, OPTIM_SKIPPED);
      }
    }
  }
}

TEST(ErrorFeedback, LosesNothingOverManyCalls) {
  for (const optim_dtype dtype : compressed_dtypes()) {
    const Tensor grad = weights(131);
    const Tensor error = Tensor::zeros(OPTIM_F32, {131});
    Values sent = filled(131, 0);
    for (int call = 0; call < 100; ++call) {
      const Values decoded = decode(encode(grad, dtype, error.c()));
      for (size_t i = 0; i < sent.size(); ++i) sent[i] += decoded[i];
    }
    const Values owed = error.values();
    EXPECT_TRUE(near(owed, filled(131, 0), is_packed(dtype) ? code_gap(dtype, 1) : ulp(dtype, 1)));
    for (size_t i = 0; i < sent.size(); ++i) sent[i] += owed[i];
    EXPECT_TRUE(near(sent, times(grad.values(), 100), 100 * 0x1p-23)) << name_of(dtype);
  }
}

TEST(ErrorFeedback, DoesNotCarryAnOverflowIntoLaterCalls) {
  for (const optim_dtype dtype : compressed_dtypes()) {
    const Tensor error = Tensor::zeros(OPTIM_F32, {3});
    encode(f32({0.3, kInf, kNan}), dtype, error.c());
    EXPECT_TRUE(std::isfinite(l2_norm(decode(encode(weights(3), dtype, error.c())))))
        << name_of(dtype);
  }
}

TEST(Compression, RefusesTensorsThatDoNotFit) {
  const Tensor values = weights(64);
  const Tensor encoded = encode(values, OPTIM_Q4);
  const Bytes before = encoded.bytes();
  for (const Tensor& wrong :
       {weights(63), weights(64).view({8, 8}), Tensor::zeros(OPTIM_I8, {64})}) {
    EXPECT_TRUE(refused(optim_encode(wrong.c(), encoded.c(), nullptr)));
    EXPECT_TRUE(refused(optim_encode(values.c(), wrong.c(), nullptr)));
    EXPECT_TRUE(refused(optim_encode(values.c(), encoded.c(), wrong.c())));
    EXPECT_TRUE(refused(optim_decode(encoded.c(), wrong.c())));
  }
  EXPECT_TRUE(refused(optim_encode(values.c(), encoded.c(), weights(64, OPTIM_F16).c())));
  EXPECT_TRUE(refused(optim_encode(values.c(), encoded.c(), values.c())));
  EXPECT_TRUE(refused(optim_decode(encoded.view({32}, {2}).c(), weights(32).c())));
  optim_tensor unaligned = *encoded.c();
  unaligned.byte_offset += 2;
  EXPECT_TRUE(refused(optim_decode(&unaligned, values.c())));
  EXPECT_EQ(encoded.bytes(), before);
}

TEST(Compression, KeepsValuesNearTheTopOfF32) {
  const Values values{0x1.8p127, -0x1.8p127, 0};
  for (const optim_dtype dtype : kPackedDtypes) {
    const Tensor decoded = Tensor::zeros(OPTIM_F32, {3});
    check(optim_decode(Tensor(dtype, values).c(), decoded.c()));
    EXPECT_TRUE(near(decoded.values(), values, 0, 0x1p-22)) << name_of(dtype);
  }
}

}  // namespace
}  // namespace optim_test
