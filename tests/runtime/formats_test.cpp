// The bits of docs/formats.md, read here by a decoder written from that page.
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "tests/support/support.h"

namespace optim_test {
namespace {

constexpr int kBlock = 64;

struct Packing {
  const char* slot;  // Of Adam, or null for a compressed gradient.
  int bits;
  int mantissa_bits = 0;  // 0 for an integer.
  bool is_signed = true;

  [[nodiscard]] double value_of(unsigned code) const {
    const unsigned sign = is_signed ? code & 1U << (bits - 1) : 0;
    if (mantissa_bits == 0) return static_cast<int>(code) - 2 * static_cast<int>(sign);
    const unsigned steps = 1U << mantissa_bits;
    const unsigned magnitude = code - sign;
    const double fraction = static_cast<double>(magnitude % steps) / steps;
    const double value = std::ldexp(1 + fraction, static_cast<int>(magnitude / steps) + 1) - 2;
    return sign != 0 ? -value : value;
  }

  [[nodiscard]] unsigned top() const { return (1U << (is_signed ? bits - 1 : bits)) - 1; }

  [[nodiscard]] Bytes pack(const std::vector<unsigned>& codes, float unit) const {
    const int word_bits = 8 * std::gcd(bits, 4);
    Bytes bytes(codes.size() * bits / 8);
    for (int element = 0; const unsigned code : codes) {
      for (int bit = 0; bit < bits; ++bit) {
        const int in_column = element % kBlock / 8 * bits + bit;
        const int word = in_column / word_bits * 8 + element % 8;
        const int at = element / kBlock * kBlock * bits + word * word_bits + in_column % word_bits;
        bytes[at / 8] |= (code >> bit & 1) << at % 8;
      }
      ++element;
    }
    const auto unit_bytes = std::bit_cast<std::array<uint8_t, 4>>(unit);
    for (size_t block = 0; block < codes.size() / kBlock; ++block) {
      bytes.insert(bytes.end(), unit_bytes.begin(), unit_bytes.end());
    }
    return bytes;
  }
};

optim_tensor view_of(void* data, optim_dtype dtype, const int64_t& size) {
  return OPTIM_TENSOR(data, dtype, 1, &size);
}

// Encodes `values` into `bytes`, or decodes them from it.
void transcode(const Packing& packing, std::vector<float>& values, Bytes& bytes, bool encodes) {
  const int64_t size = std::ssize(values), byte_count = std::ssize(bytes);
  const optim_tensor plain = view_of(values.data(), OPTIM_F32, size);
  if (packing.slot == nullptr) {
    const optim_tensor packed = view_of(bytes.data(), OPTIM_Q2 + packing.bits - 2, size);
    ASSERT_EQ(encodes ? optim_encode(&plain, &packed, nullptr) : optim_decode(&packed, &plain),
              OPTIM_OK);
    return;
  }
  const Optimizer adam("adam", {}, {Tensor::zeros(OPTIM_F32, {size})});
  const optim_tensor packed = view_of(bytes.data(), OPTIM_U8, byte_count);
  ASSERT_EQ(optim_bind_state(adam.c(), 0, packing.slot, encodes ? &plain : &packed), OPTIM_OK);
  ASSERT_EQ(optim_read_state(adam.c(), 0, packing.slot, encodes ? &packed : &plain), OPTIM_OK);
}

const Packing kE4M3{"exp_avg", 8, 3}, kUE5M3{"exp_avg_sq", 8, 3, false};
const Packing kInt4{"exp_avg", 4}, kUE3M1{"exp_avg_sq", 4, 1, false};

std::vector<Packing> packings() {
  std::vector<Packing> all{kE4M3, kUE5M3, kInt4, kUE3M1};
  for (int bits = 2; bits <= 8; ++bits) all.push_back({nullptr, bits});
  return all;
}

TEST(Formats, EveryCodeHasItsDocumentedValueAndPlaceAndComesBack) {
  for (const Packing& packing : packings()) {
    // Each block has the top code, so that encoding finds the same unit.
    std::vector<unsigned> codes(8 * kBlock);
    for (unsigned i = 0, next = 0; i < codes.size(); ++i) {
      codes[i] = i % kBlock == 5 ? packing.top() : next++ * 37 % (1U << packing.bits);
      if (packing.mantissa_bits == 0 && codes[i] == packing.top() + 1) codes[i] = 0;
    }
    for (const float unit : {0x1p-100F, 0x1p-40F, 1.0F}) {
      SCOPED_TRACE(testing::Message() << packing.bits << " bits, m" << packing.mantissa_bits);
      Bytes bytes = packing.pack(codes, unit);
      std::vector<float> values(codes.size());
      transcode(packing, values, bytes, /*encodes=*/false);
      for (size_t i = 0; i < codes.size(); ++i) {
        ASSERT_EQ(values[i], static_cast<float>(packing.value_of(codes[i])) * unit) << codes[i];
      }

      Bytes again(bytes.size());
      transcode(packing, values, again, /*encodes=*/true);
      const size_t code_bytes = codes.size() * packing.bits / 8;
      ASSERT_TRUE(std::equal(bytes.data(), bytes.data() + code_bytes, again.data()));
      float found = 0;
      std::memcpy(&found, &again[code_bytes], sizeof(found));
      EXPECT_FLOAT_EQ(found, unit);
    }
  }
}

TEST(Formats, TheDocumentedExampleHasTheseBytes) {
  std::vector<float> values(kBlock);
  values[0] = 7, values[1] = -1, values[8] = 2.4F, values[63] = -7;
  Bytes bytes(36), expected(36);
  transcode(kInt4, values, bytes, /*encodes=*/true);
  expected[0] = 0x27, expected[4] = 0x0f, expected[31] = 0x90;
  expected[34] = 0x80, expected[35] = 0x3f;
  EXPECT_EQ(bytes, expected);
}

TEST(Formats, ATinySecondMomentKeepsTheSmallestCodeAndZeroStaysZero) {
  for (const Packing& packing : {kUE5M3, kUE3M1}) {
    std::vector<float> values(kBlock);
    values[0] = 1, values[1] = 1e-30F, values[2] = -0.0F;
    Bytes bytes(8 * packing.bits + 4);
    transcode(packing, values, bytes, /*encodes=*/true);
    transcode(packing, values, bytes, /*encodes=*/false);
    EXPECT_FLOAT_EQ(values[1], packing.value_of(1) / packing.value_of(packing.top()));
    EXPECT_EQ(values[2], 0);
  }
}

TEST(Formats, AWeightAndItsResidualSplitAsDocumented) {
  struct Case {
    optim_dtype dtype;
    int64_t master_bits;
    float value;
    uint16_t code;
    double residual;  // In units of the weight's last place.
  };
  for (const auto& [dtype, master_bits, value, code, residual] :
       {Case{OPTIM_BF16, 32, 0x1.004002p0F, 0x3f80, 0x2001p-16},
        Case{OPTIM_BF16, 32, -0x1.018p0F, 0xbf81, -0.25},
        Case{OPTIM_BF16, 32, 0x1.01p0F, 0x3f81, -0.5},
        Case{OPTIM_BF16, 24, 0x1.00418p0F, 0x3f80, 0x21p-8},
        Case{OPTIM_F16, 32, 0x1.001002p0F, 0x3c00, 0x4008p-16},
        Case{OPTIM_F16, 32, 0x1.4p-24F, 0x0001, 0.25},
        Case{OPTIM_F16, 32, 0x1p-26F, 0x0000, 0x4001p-16},
        Case{OPTIM_F16, 24, 0x1.003p0F, 0x3c01, -0.25}}) {
    const Optimizer sgd("sgd", {{"master_bits", master_bits}}, {Tensor::zeros(dtype, {1})});
    ASSERT_EQ(optim_write_master(sgd.c(), 0, sgd.params[0].c(), f32({value}).c()), OPTIM_OK);
    EXPECT_EQ(sgd.params[0].bytes(), (Bytes{uint8_t(code), uint8_t(code >> 8)})) << value;
    EXPECT_EQ(sgd.state(0, "residual"), Values{residual}) << value;
  }
}

// A change here changes every resumed low-bit run, and so needs a new checkpoint version.
TEST(Formats, RandomRoundingIsTheDocumentedFunction) {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  const auto mix = [](uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  };
  constexpr int64_t kSize = 20'001, kSeed = 42;
  const Tensor weight(OPTIM_BF16, filled(kSize, 1));
  const Optimizer sgd("sgd", {{"lr", 1.0}, {"master_bits", 16}, {"seed", kSeed}},
                      {f32({1}), weight});
  sgd.step({Tensor(), f32(filled(kSize, -0x1p-9))});

  uint64_t key = 0;
  for (const uint64_t part : {kSeed, /*parameter=*/1L, /*step=*/1L})
    key = mix(key + part + kGolden);
  Values expected;
  for (uint64_t i = 0; i < kSize; ++i) {
    const uint64_t hash = mix((key | 1) + i / kBlock * kGolden);
    const uint64_t lane = i % kBlock;
    const auto random = static_cast<uint16_t>(hash + lane * (0x9e36 * lane + 1) * (hash >> 16));
    expected.push_back(random >= 0xc000 ? 1 + 0x1p-7 : 1);
  }
  EXPECT_EQ(weight.values(), expected);
}

TEST(Formats, MayLieAtAnyByteAddress) {
  constexpr int64_t kSize = 203;
  for (const optim_dtype dtype : kFloatDtypes) {
    const Tensor aligned(dtype, Random(1).values(kSize)), grad(dtype, Random(2).values(kSize));
    const auto shifted = [](const Tensor& tensor) {
      Bytes bytes = tensor.bytes();
      bytes.insert(bytes.begin(), 0);
      return bytes;
    };
    Bytes weight_bytes = shifted(aligned), grad_bytes = shifted(grad);
    const optim_tensor odd_weight = view_of(&weight_bytes[1], dtype, kSize);
    const optim_tensor odd_grad = view_of(&grad_bytes[1], dtype, kSize);
    const Options options{{"lr", 0.1}, {"max_grad_norm", 1.0}};
    const Optimizer usual("adamw", options, {aligned}), odd("adamw", options, {aligned});
    usual.step({grad});
    ASSERT_EQ(optim_step(odd.c(), &odd_weight, &odd_grad, 1, nullptr), OPTIM_OK);
    EXPECT_EQ(weight_bytes, shifted(aligned)) << name_of(dtype);
  }
}

}  // namespace
}  // namespace optim_test
