// A GPU gives the CPU's very bits, wherever no norm and no subnormal number is involved.
#include <tuple>

#include "tests/gpu/gpu.h"

namespace optim_test {
namespace {

// A fused kernel takes the whole blocks of the first, and a general one all the rest.
Tensors at_both_alignments(const Device& device, const Tensor& source) {
  return {source.to(device, 0), source.to(device, 1)};
}

Snapshot trained_on(const Device& device, const Variant& variant, const Options& options,
                    const Tensor& weight, const Tensors& grads) {
  const Optimizer optimizer(variant.rule, variant.options | options,
                            at_both_alignments(device, weight));
  for (const Tensor& grad : grads) optimizer.step(at_both_alignments(device, grad));
  return optimizer.snapshot();
}

void expect_same_bits(const Variant& variant, const Options& options, optim_dtype dtype,
                      optim_dtype grad_dtype, int64_t size) {
  const Tensor model = Tensor::zeros(cpu(), dtype, {size});
  Random random(size);
  const Tensor weight = random_like({model}, random)[0];
  const Tensors grads = random_like({model, model, model, model}, random, 1, grad_dtype);
  const Options all = Options{{"lr", 0.01}, {"min_quantized_size", 1}} | options;
  EXPECT_EQ(trained_on(test_device(), variant, all, weight, grads),
            trained_on(cpu(), variant, all, weight, grads))
      << variant.name << ", " << name_of(dtype) << " weights, " << name_of(grad_dtype)
      << " gradients," << describe(options);
}

using Case = std::tuple<Variant, optim_dtype>;

class SameBits : public Gpu, public testing::WithParamInterface<Case> {};

TEST_P(SameBits, AtEveryWidth) {
  const auto& [variant, dtype] = GetParam();
  for (const int state_bits : {32, 16, 8, 4}) {
    for (const int master_bits : {32, 24, 16}) {
      if (master_bits < 32 && bits_of(dtype) > 16) continue;
      expect_same_bits(variant, {{"state_bits", state_bits}, {"master_bits", master_bits}}, dtype,
                       dtype, 3 * 64 + 37);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(, SameBits,
                         testing::Combine(testing::ValuesIn(all_variants()),
                                          testing::ValuesIn(kFloatDtypes)),
                         [](const testing::TestParamInfo<Case>& test) {
                           return std::get<0>(test.param).name + "_" +
                                  name_of(std::get<1>(test.param));
                         });

const Variant kAdamW{"adamw", "adamw", {}};

TEST_F(Gpu, GivesTheSameBitsOverSeveralChunks) {
  for (const optim_dtype dtype : {OPTIM_F32, OPTIM_BF16}) {
    for (const int bits : {32, 8, 4}) {
      expect_same_bits(kAdamW, {{"state_bits", bits}}, dtype, dtype, 2 * 8192 + 1500);
    }
  }
}

TEST_F(Gpu, GivesTheSameBitsWhenItUnscalesClampsAndAccumulatesAnyGradient) {
  std::vector<optim_dtype> grad_dtypes(kFloatDtypes.begin(), kFloatDtypes.end());
  grad_dtypes.insert(grad_dtypes.end(), kPackedDtypes.begin(), kPackedDtypes.end());
  for (const optim_dtype grads : grad_dtypes) {
    for (const optim_dtype dtype : {OPTIM_F32, OPTIM_F64}) {
      for (const int window : {1, 2}) {
        const Options options{{"loss_scale", 3.0},
                              {"max_grad_value", 0.2},
                              {"maximize", true},
                              {"weight_decay", 0.1},
                              {"accumulation_steps", window}};
        expect_same_bits(kAdamW, options, dtype, grads, 229);
      }
    }
  }
}

// Small enough for a race detector, and passes each kind of barrier on more than one tile.
TEST_F(Gpu, GivesTheSameBitsUnderALimitThatIsNotReached) {
  expect_same_bits(kAdamW, {{"state_bits", 8}, {"max_grad_norm", 100}}, OPTIM_F32, OPTIM_F32, 576);
}

TEST_F(Gpu, EncodesAndDecodesToTheSameBits) {
  const auto round_trip = [](const Device& device, optim_dtype dtype) {
    const Tensor values = weights(1031).to(device);
    const Tensor encoded = Tensor::zeros(device, dtype, values.shape());
    const Tensor error = Tensor::zeros(device, OPTIM_F32, values.shape());
    for (int call = 0; call < 2; ++call) check(optim_encode(values.c(), encoded.c(), error.c()));
    check(optim_decode(encoded.c(), values.c()));
    return std::tuple(encoded.bytes(), error.bytes(), values.bytes());
  };
  std::vector<optim_dtype> dtypes(kHalfDtypes.begin(), kHalfDtypes.end());
  dtypes.insert(dtypes.end(), kPackedDtypes.begin(), kPackedDtypes.end());
  for (const optim_dtype dtype : dtypes) {
    EXPECT_TRUE(round_trip(test_device(), dtype) == round_trip(cpu(), dtype)) << name_of(dtype);
  }
}

}  // namespace
}  // namespace optim_test
