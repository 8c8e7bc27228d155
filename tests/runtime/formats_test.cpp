// The bits of docs/reference/formats.md, read here by a decoder written from that page.
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <numeric>

#include "tests/support/support.h"

namespace optim_test {
namespace {

constexpr int kBlock = 64;

struct Packing {
  const char* slot;  // Of Adam, in a format of version 1, or null for a compressed gradient.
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
template <typename Format>
void transcode(const Format& packing, std::vector<float>& values, Bytes& bytes, bool encodes) {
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
  ASSERT_EQ(optim_bind_state(adam.c(), 0, packing.slot, &plain), OPTIM_OK);
  ASSERT_EQ(encodes ? optim_read_state(adam.c(), 0, packing.slot, &packed)
                    : optim_write_state(adam.c(), 0, packing.slot, &packed),
            OPTIM_OK);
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

      if (packing.slot != nullptr) continue;  // Those are only read.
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
  transcode(Packing{nullptr, 4}, values, bytes, /*encodes=*/true);
  expected[0] = 0x27, expected[4] = 0x0f, expected[31] = 0x90;
  expected[34] = 0x80, expected[35] = 0x3f;
  EXPECT_EQ(bytes, expected);
}

struct Grid {
  const char* slot;
  int bits;
  bool is_signed;
  int widest_shift;

  struct Block {
    int base, shift, knee;
    std::array<unsigned, kBlock> codes;  // With the sign above the magnitude.
  };

  [[nodiscard]] int top() const { return (1 << (is_signed ? bits - 1 : bits)) - 1; }
  [[nodiscard]] bool has_knee() const { return bits == 5; }
  [[nodiscard]] int finest_shift() const { return has_knee() ? 5 : 4; }
  [[nodiscard]] size_t block_bytes() const { return 8 * bits + 2; }

  static float magnitude(int half) { return std::bit_cast<float>(half << 16); }

  [[nodiscard]] float value_of(const Block& block, int element) const {
    const int code = static_cast<int>(block.codes[element]), steps = code & top();
    const int half_steps = steps + std::min(steps, block.knee);
    const float size = steps == 0 ? 0 : magnitude(block.base + (half_steps << (block.shift - 1)));
    return code > top() ? -size : size;
  }

  [[nodiscard]] Bytes pack(const Block& block) const {
    Bytes bytes(block_bytes());
    const int field = bits == 8 ? 8 : 4, words = 2 * field;
    for (int i = 0; i < kBlock; ++i) {
      const int at = i % words * 32 + i / words * field;
      bytes[at / 8] |= block.codes[i] % (1U << field) << at % 8;
      if (bits == 5) bytes[32 + i % 8] |= block.codes[i] >> 4 << i / 8;
    }
    const auto header = static_cast<uint16_t>(
        (has_knee() ? 2 * block.base + 4 * block.knee : block.base) + block.shift - 4);
    std::memcpy(&bytes[bytes.size() - 2], &header, 2);
    return bytes;
  }

  // `halves` are the top 16 bits of the elements, after the first rounding. `random` gives r.
  [[nodiscard]] Block encode(const std::vector<int>& halves, const std::function<int(int)>& random,
                             double fraction) const {
    int peak = 0, least = 0x8000;
    for (const int half : halves) {
      peak = std::max(peak, half & 0x7fff);
      if ((half & 0x7fff) > 0) least = std::min(least, half & 0x7fff);
    }
    Block block{.base = 0, .shift = finest_shift(), .knee = top(), .codes = {}};
    const auto highest = [&] { return (peak + (1 << block.shift) - 1) >> block.shift; };
    while (block.shift < widest_shift && highest() - (least >> block.shift) >= top()) ++block.shift;
    block.base = std::max(highest() - top(), 0) << block.shift;
    if (has_knee()) {
      while (block.base + (2 << block.shift) <= std::min(least, peak))
        block.base += 1 << block.shift;
      block.knee = 1;
      while (block.base + ((top() + block.knee) << (block.shift - 1)) < peak) ++block.knee;
    }
    for (int i = 0; i < kBlock; ++i) {
      const int size = halves[i] & 0x7fff;
      const int above = std::max(size - block.base - (block.knee << block.shift), 0);
      int steps = (size + above + (random(i) >> (16 - block.shift)) - block.base) >> block.shift;
      const double floor = is_signed ? fraction * magnitude(block.base + (1 << block.shift)) : 0;
      steps = magnitude(size) > floor ? std::max(steps, 1) : 0;
      block.codes[i] = steps + (halves[i] >> 15) * (top() + 1);
    }
    return block;
  }
};

constexpr std::array kGrids{Grid{"exp_avg", 8, true, 4}, Grid{"exp_avg_sq", 8, false, 4},
                            Grid{"exp_avg", 5, true, 7}, Grid{"exp_avg_sq", 4, false, 8}};

TEST(Formats, EveryCodeOfAGridHasItsDocumentedValueAndPlaceAndComesBack) {
  for (const Grid& grid : kGrids) {
    for (int shift = grid.finest_shift(); shift <= grid.widest_shift; ++shift) {
      for (unsigned first = 0; first < 256; first += 18) {
        const int knee = grid.has_knee() ? 2 + static_cast<int>(first / 18 % 14) : grid.top();
        SCOPED_TRACE(testing::Message() << grid.bits << " bits, shift " << shift << ", " << knee);
        // Each block has the top code and the least, so that encoding finds the same grid.
        Grid::Block block{0x3000, shift, knee, {1, static_cast<unsigned>(grid.top())}};
        for (unsigned i = 2; i < kBlock; ++i) block.codes[i] = (first + i) * 37 % (1U << grid.bits);
        Bytes bytes = grid.pack(block), again(bytes.size());
        std::vector<float> values(kBlock);
        transcode(grid, values, bytes, /*encodes=*/false);
        for (int i = 0; i < kBlock; ++i) ASSERT_EQ(values[i], grid.value_of(block, i)) << i;
        transcode(grid, values, again, /*encodes=*/true);
        ASSERT_EQ(again, bytes);
      }
    }
  }
}

// Sizes that span a random number of octaves, and some zeros.
Values uneven_block(Random& random, int round) {
  Values values = random.values(kBlock);
  const Values octaves = random.values(kBlock, round % 8);
  for (int i = 0; i < kBlock; ++i) {
    values[i] =
        random.chance(0.1) ? 0 : (round % 3 + values[i] / (1 + round % 5)) * std::exp2(octaves[i]);
  }
  return values;
}

TEST(Formats, AGridIsChosenAndRoundedToAsDocumented) {
  Random random(1);
  for (const Grid& grid : kGrids) {
    for (int round = 0; round < 300; ++round) {
      std::vector<float> values;
      std::vector<int> halves;
      for (const double value : uneven_block(random, round)) {
        values.push_back(static_cast<float>(grid.is_signed ? value : value * value));
        halves.push_back(static_cast<int>(std::bit_cast<uint32_t>(values.back()) >> 16));
      }
      Bytes bytes(grid.block_bytes());
      transcode(grid, values, bytes, /*encodes=*/true);
      const auto half = [](int) { return 0x8000; };
      ASSERT_EQ(bytes, grid.pack(grid.encode(halves, half, 0.5))) << grid.bits << " " << round;

      std::vector<float> again(kBlock);
      transcode(grid, values, bytes, /*encodes=*/false);
      transcode(grid, values, bytes, /*encodes=*/true);
      transcode(grid, again, bytes, /*encodes=*/false);
      ASSERT_EQ(again, values) << grid.bits << " " << round;
    }
  }
}

TEST(Formats, AGridTakesWhatItCannotHoldAsDocumented) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  for (const Grid& grid : kGrids) {
    std::vector<float> values(kBlock);
    values[0] = std::bit_cast<float>(0xffffffff), values[1] = -kInfinity, values[2] = -0.0F;
    values[3] = kInfinity;
    Bytes bytes(grid.block_bytes());
    transcode(grid, values, bytes, /*encodes=*/true);
    transcode(grid, values, bytes, /*encodes=*/false);
    values.resize(5);
    EXPECT_EQ(values,
              (std::vector{kInfinity, grid.is_signed ? -kInfinity : 0, 0.0F, kInfinity, 0.0F}));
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

// Of the first step. A change here changes every resumed low-bit run, and so needs a new checkpoint
// version.
uint64_t hash_of(uint64_t seed, uint64_t parameter, uint64_t block) {
  constexpr uint64_t kGolden = 0x9e3779b97f4a7c15;
  const auto mix = [](uint64_t x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9;
    x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return x ^ x >> 31;
  };
  uint64_t key = 0;
  for (const uint64_t part : {seed, parameter, /*step=*/uint64_t{1}})
    key = mix(key + part + kGolden);
  return mix((key | 1) + block * kGolden);
}

int random_of(uint64_t hash, uint64_t lane) {
  return static_cast<uint16_t>(hash + lane * (0x9e36 * lane + 1) * (hash >> 16));
}

TEST(Formats, RandomRoundingIsTheDocumentedFunction) {
  constexpr int64_t kSize = 20'001, kSeed = 42;
  const Tensor weight(OPTIM_BF16, filled(kSize, 1));
  const Optimizer sgd("sgd", {{"lr", 1.0}, {"master_bits", 16}, {"seed", kSeed}},
                      {f32({1}), weight});
  sgd.step({Tensor(), f32(filled(kSize, -0x1p-9))});

  Values expected;
  for (uint64_t i = 0; i < kSize; ++i) {
    const int random = random_of(hash_of(kSeed, /*parameter=*/1, i / kBlock), i % kBlock);
    expected.push_back(random >= 0xc000 ? 1 + 0x1p-7 : 1);
  }
  EXPECT_EQ(weight.values(), expected);
}

TEST(Formats, AStepRoundsToAGridByTheDocumentedRandomBits) {
  constexpr int64_t kBlocks = 300, kSeed = 7;
  Random random(1);
  Values grad;
  for (int block = 0; block < kBlocks; ++block) {
    for (const double value : uneven_block(random, block))
      grad.push_back(static_cast<float>(value));
  }
  for (const Grid& grid : kGrids) {
    // With no decay, the moments are the gradient and its square.
    const Optimizer adam(
        "adam",
        {{"beta1", 0.0}, {"beta2", 0.0}, {"state_bits", grid.bits / 4 * 4}, {"seed", kSeed}},
        {weights(kBlocks * kBlock)});
    adam.step({f32(grad)});
    const Values stored = adam.state(0, grid.slot);
    for (int number = 0; number < kBlocks; ++number) {
      const uint64_t hash = hash_of(kSeed, 0, number);
      std::vector<int> halves;
      for (int i = 0; i < kBlock; ++i) {
        const auto value = static_cast<float>(grad[number * kBlock + i]);
        const auto bits = std::bit_cast<uint32_t>(grid.is_signed ? value : value * value);
        halves.push_back(static_cast<int>((bits + static_cast<uint16_t>(hash >> 32)) >> 16));
      }
      const double fraction = std::max(static_cast<double>(hash >> 48), 1.0) / 0x10000;
      const Grid::Block block =
          grid.encode(halves, [&](int i) { return random_of(hash, i); }, fraction);
      for (int i = 0; i < kBlock; ++i) {
        ASSERT_EQ(stored[number * kBlock + i], grid.value_of(block, i))
            << grid.bits << " " << number;
      }
    }
  }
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
