// Moments stored in 16, 8 and 4 bits.
#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "tests/support/support.h"

namespace optim_test {
namespace {

Values minus(Values left, const Values& right) {
  for (size_t i = 0; i < left.size(); ++i) left[i] -= right[i];
  return left;
}

double relative_error(const Values& actual, const Values& expected) {
  return actual == expected ? 0 : l2_norm(minus(actual, expected)) / l2_norm(expected);
}

// What stochastic rounding may leave, as the root mean square over a tensor: half the widest gap
// between codes, which is 2^-7 in bf16, 2^-3 with three fraction bits, and the value itself at 4.
double rounding_allowance(int bits) { return bits == 16 ? 0x1p-8 : bits == 8 ? 0x1p-4 : 0.5; }

class LowBit : public testing::TestWithParam<int> {
 protected:
  static int bits() { return GetParam(); }
  static Options low_bit(const Options& options) {
    return options | Options{{"state_bits", bits()}};
  }

  // Steps the reference from the library's decoded state, so only this step's rounding is left.
  static void expect_one_rounding(const Variant& variant, optim_dtype dtype, const Shape& shape) {
    const Tensor weight = weights(shape, dtype);
    const int64_t size = weight.size();
    SCOPED_TRACE(variant.name + " " + name_of(dtype) + " " + std::to_string(size));
    const double lr = variant.rule == "rprop" ? 0x1p-6 : 0.01;  // Its state starts at this.
    Lockstep run(variant.rule,
                 low_bit(variant.options | Options{{"lr", lr}, {"min_quantized_size", 1}}),
                 {weight});
    ReferenceParam& expected = run.reference.params[0];
    for (int step = 0; step < 3; ++step) {
      run.train(1);
      EXPECT_TRUE(near(run.library.master(0), expected.weight,
                       5e-7 + std::exchange(expected.slack, 0), 5e-7));
      expected.weight = run.library.master(0);
      for (auto& [name, values] : expected.state) {
        const Values stored = run.library.state(0, name);
        EXPECT_LE(relative_error(stored, values), (size < 64 ? 2 : 1) * rounding_allowance(bits()))
            << name;
        values = stored;
      }
    }
  }
};

TEST_P(LowBit, EveryRuleUpdatesExactlyFromItsDecodedStateAndRoundsOnce) {
  for (const Variant& variant : all_variants()) {
    for (const optim_dtype dtype : {OPTIM_F32, OPTIM_F16})
      expect_one_rounding(variant, dtype, {1031});
    for (const optim_dtype dtype : {OPTIM_F64, OPTIM_BF16})
      expect_one_rounding(variant, dtype, {7, 147});
  }
}

TEST_P(LowBit, MuonUpdatesFromItsDecodedMomentumWhichKeepsEightBits) {
  for (const Variant& variant : matrix_variants()) {
    for (const optim_dtype dtype : kFloatDtypes) expect_one_rounding(variant, dtype, {7, 147});
  }
  const Optimizer muon("muon", low_bit({}), {weights({64, 64})});
  EXPECT_EQ(muon.slot(0, "momentum_buffer").bytes, bits() == 16 ? 2 * 4096 : 66 * 64);
}

TEST_P(LowBit, WorksAtAnyLength) {
  for (const int64_t size : {1, 2, 63, 64, 65, 127, 4097, 70'001}) {
    expect_one_rounding({"adamw", "adamw", {}}, OPTIM_F32, {size});
  }
}

TEST_P(LowBit, IsPerGroupAndSparesTensorsUnderTheMinimumSize) {
  Optimizer adam("adam", low_bit({}), {weights(4095), weights(4096)});
  adam.add_group({{"state_bits", 32}}, {weights(4096)});
  adam.add_group({{"min_quantized_size", 10}}, {weights(9), weights(10)});
  adam.train(1);
  std::vector<bool> narrow(adam.count());
  for (int64_t p = 0; p < adam.count(); ++p) {
    narrow[p] = adam.slot(p, "exp_avg").dtype != OPTIM_F32;
  }
  EXPECT_EQ(narrow, (std::vector{false, true, false, false, true}));
}

TEST_P(LowBit, EveryRuleFitsANoisyQuadratic) {
  const Options rates{{"rmsprop", 0.005}, {"adagrad", 0.2},
                      {"adadelta", 5},    {"radam", 0.04},
                      {"prodigy", 0.2},   {"rowwise_adagrad", 0.2},
                      {"ademamix", 0.01}, {"adamw_schedule_free", 0.05}};
  for (const Variant& variant : widest_variants()) {
    const auto final_distance = [&](int width) {
      const Options options{{"lr", number(rates, variant.rule, 0.02)},
                            {"state_bits", width},
                            {"min_quantized_size", 1}};
      const Optimizer optimizer(variant.rule, variant.options | options, {weights(1024)});
      Random random(1);
      for (int step = 0; step < 200; ++step) {
        optimizer.step({f32(minus(optimizer.params[0].values(), random.values(1024, 0.5)))});
      }
      return l2_norm(optimizer.params[0].values());
    };
    const double wide = final_distance(32);
    EXPECT_LT(wide, l2_norm(weights(1024).values()) / 4) << variant.name;
    EXPECT_LT(final_distance(bits()), wide * (1 + rounding_allowance(bits()))) << variant.name;
  }
}

TEST_P(LowBit, IdleMomentsDecayBesideABusyNeighbour) {
  const int64_t size = 8192;
  const auto idle = [](Values values) {
    for (int64_t i = 0; i < size; i += 64) values[i] = 0;
    return values;
  };
  const Optimizer adam("adam", low_bit({}), {weights(size)});
  adam.step({f32(filled(size, 1))});
  const double initial = mean(idle(adam.state(0, "exp_avg_sq")));

  const Tensors grads{f32(minus(filled(size, 0.05), idle(filled(size, 0.05))))};
  for (int step = 0; step < 900; ++step) adam.step(grads);
  const Values settled = idle(adam.params[0].values());
  for (int step = 0; step < 100; ++step) adam.step(grads);
  EXPECT_NEAR(mean(idle(adam.state(0, "exp_avg_sq"))) / initial, 0.368, 0.02);
  EXPECT_TRUE(near(idle(adam.state(0, "exp_avg")), filled(size, 0), 1e-30));
  EXPECT_TRUE(near(idle(adam.params[0].values()), settled, 0));
}

TEST_P(LowBit, AMomentumBuildsUpFromZeroBesideAMuchLargerOne) {
  for (const auto& [momentum, ratio] : {std::pair{0.9, 1e4}, {0.995, 1e3}}) {
    const Optimizer sgd("sgd", low_bit({{"momentum", momentum}}), {weights(16384)});
    Values grad = filled(16384, 0);
    for (const double small : {0, 1}) {
      for (size_t i = 0; i < grad.size(); ++i) grad[i] = i % 64 == 0 ? ratio : small;
      const Tensors grads{f32(grad)};
      for (int step = 0; step < 5 / (1 - momentum); ++step) sgd.step(grads);
    }
    Values velocity = sgd.state(0, "momentum_buffer");
    for (size_t i = 0; i < grad.size(); i += 64) velocity[i] = velocity[i + 1];
    EXPECT_NEAR(mean(velocity) * (1 - momentum), 1, 0.15) << momentum;
  }
}

TEST_P(LowBit, GradientsSevenDecadesApartTakeBoundedStepsAndZerosTakeNone) {
  const int64_t size = 1031;
  const double lr = 1e-3;
  const Values initial = weights(size).values();
  const Values decades{1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5, 1e-6, 1e-7, 0};
  for (const char* rule : {"adam", "adagrad", "adadelta", "adamax", "nadam", "radam", "lion"}) {
    const Optimizer optimizer(rule, low_bit({{"lr", lr}, {"min_quantized_size", 1}}),
                              {weights(size)});
    Random random(1);
    Values before = initial;
    for (int step = 0; step < 200; ++step) {
      Values grad = random.values(size);
      for (int64_t i = 0; i < size; ++i) grad[i] *= random.chance(0.3) ? 0 : decades[i % 9];
      optimizer.step({f32(grad)});
      const Values after = optimizer.params[0].values();
      ASSERT_TRUE(near(after, before, 10 * lr)) << rule << ", step " << step;
      before = after;
    }
    for (int64_t i = 8; i < size; i += 9) ASSERT_EQ(before[i], initial[i]) << rule << " " << i;
  }
}

TEST_P(LowBit, ASecondMomentIsRaisedToItsFloorAtFourBitsAlone) {
  const int64_t size = 4099;
  const double beta1 = 0.9, beta2 = 0.95;
  const double k = (1 - beta2) * (1 - beta1 * beta1 / beta2) / std::pow(1 - beta1, 2);
  Values first(size), second(size);
  for (int64_t i = 0; i < size; ++i) {
    first[i] = std::ldexp(i % 2 == 0 ? 1 : -1, -static_cast<int>(i % 5));
    second[i] = std::ldexp(1, -2 * static_cast<int>(i % 7));
  }
  for (const char* rule : {"adam", "adamw", "nadam", "radam", "lamb", "ademamix", "sparse_adam"}) {
    // A limit on values takes a kernel's other loop.
    for (const Options& more : {Options{}, Options{{"max_grad_value", 100}}}) {
      for (const optim_dtype dtype : {OPTIM_F32, OPTIM_F64, OPTIM_BF16}) {
        SCOPED_TRACE(std::string(rule) + " " + name_of(dtype));
        Lockstep run(rule, low_bit(more | Options{{"lr", 0.01}, {"beta2", beta2}}),
                     {weights(size, dtype)});
        ReferenceParam& expected = run.reference.params[0];
        run.train(6);  // RAdam divides from its sixth step on.
        check(optim_write_state(run.library.c(), 0, "exp_avg", f32(first).c()));
        check(optim_write_state(run.library.c(), 0, "exp_avg_sq", f32(second).c()));
        expected.weight = run.library.master(0);
        for (auto& [name, values] : expected.state) values = run.library.state(0, name);
        for (int64_t i = 0; bits() == 4 && i < size; ++i) {
          expected.state["exp_avg_sq"][i] = std::max(second[i], k * std::pow(first[i] / 1.5, 2));
        }
        run.train(1);
        EXPECT_TRUE(near(run.library.master(0), expected.weight, 5e-7, 5e-7));
      }
    }
  }
}

TEST_P(LowBit, CenteredRmspropHasThatFloorToo) {
  const Optimizer rmsprop("rmsprop", low_bit({{"centered", true}, {"alpha", 0.5}}),
                          {weights(4096)});
  check(optim_write_state(rmsprop.c(), 0, "grad_avg", f32(filled(4096, 3)).c()));
  check(optim_write_state(rmsprop.c(), 0, "square_avg", f32(filled(4096, 1)).c()));
  rmsprop.step({f32(filled(4096, 0))});
  EXPECT_NEAR(mean(rmsprop.state(0, "square_avg")), bits() == 4 ? 2 : 0.5, 1e-2);
}

TEST_P(LowBit, AdadeltasStepsDoNotFeedOnTheirOwnRounding) {
  const auto late_step = [](int width) {
    const Optimizer adadelta("adadelta", {{"state_bits", width}, {"min_quantized_size", 1}},
                             {weights(256)});
    Random random(1);
    for (int step = 0; step < 3000; ++step) {
      Values grad = random.values(256);
      grad[0] *= 1000;  // Which coarsens its block at 4 bits.
      adadelta.step({f32(grad)});
    }
    return std::sqrt(mean(adadelta.state(0, "acc_delta")));
  };
  EXPECT_NEAR(late_step(bits()) / late_step(32), 1, rounding_allowance(std::max(bits(), 8)));
}

TEST_P(LowBit, ReencodingKeepsOrderAndZeroAndFindsTheSameCodesTheSecondTime) {
  const int64_t size = 4096;
  const Optimizer adam("adam", low_bit({}), {weights(size)});
  for (const char* slot : {"exp_avg", "exp_avg_sq"}) {
    const auto through_storage = [&](const Values& values) {
      const Tensor wide = f32(values);
      const Tensor narrow = adam.memory_for(0, slot);
      check(optim_bind_state(adam.c(), 0, slot, wide.c()));
      check(optim_move_state(adam.c(), 0, slot, narrow.c()));
      Values decoded = adam.state(0, slot);
      check(optim_bind_state(adam.c(), 0, slot, nullptr));
      return decoded;
    };
    // Each block rises from zero to a peak between 1e-12 and 1.
    Values values(size);
    for (int64_t i = 0; i < size; ++i) {
      values[i] = std::pow(i % 64 / 63.0, 4) * std::pow(1e-12, static_cast<int>(i / 64) / 63.0);
    }
    const Values once = through_storage(values);
    EXPECT_EQ(through_storage(once), once) << slot;
    for (int64_t block = 0; block < size; block += 64) {
      EXPECT_EQ(once[block], 0) << slot;
      EXPECT_TRUE(std::is_sorted(&once[block], &once[block] + 64)) << slot << " " << block;
      const auto [less, more] = std::minmax(once[block + 63], values[block + 63]);
      EXPECT_NEAR(less / more, 1, rounding_allowance(bits())) << slot;
    }
  }
}

TEST_P(LowBit, ALiveOptimizerNarrowsAndWidensAtItsNextUpdate) {
  const Optimizer adam("adam", {{"lr", 0.01}}, {weights(70'001)});
  adam.train(2);
  const Tensors zero{Tensor::zeros(OPTIM_F32, {70'001})};
  for (const int width : {bits(), 32}) {
    const Values first = adam.state(0, "exp_avg");
    const Values second = adam.state(0, "exp_avg_sq");
    adam.set({{"state_bits", width}});
    EXPECT_EQ(adam.slot(0, "exp_avg").ready, 0);
    adam.step(zero);
    EXPECT_EQ(adam.slot(0, "exp_avg").ready, 1);
    EXPECT_EQ(adam.stats().state_bytes, adam.plan().state_bytes);
    const double allowance = width == 32 ? 1e-7 : rounding_allowance(width);
    EXPECT_LE(relative_error(adam.state(0, "exp_avg"), times(first, 0.9)), allowance);
    EXPECT_LE(relative_error(adam.state(0, "exp_avg_sq"), times(second, 0.999)), allowance);
  }
  EXPECT_EQ(adam.param(0).steps, 4);
}

TEST_P(LowBit, TakesTheSameStepsWhateverTheMagnitudeOfTheGradients) {
  const auto trained = [](double magnitude) {
    const Optimizer adam("adam", low_bit({{"lr", 0.01}, {"eps", 1e-4 * magnitude}}),
                         {weights(4099)});
    Random random(1);
    for (int step = 0; step < 5; ++step) adam.step(random_like(adam.params, random, magnitude));
    return adam.params[0].values();
  };
  // Much lower, and the least code of a second moment would fall under f32's own least number.
  for (const double magnitude : {0x1p-32, 0x1p32}) {
    EXPECT_TRUE(near(trained(magnitude), trained(1), 0)) << magnitude;
  }
}

TEST_P(LowBit, RoundsByItsSeed) {
  const auto trained = [](int seed) {
    const Optimizer adam("adam", low_bit({{"seed", seed}}), {weights(4099)});
    adam.train(2);
    return adam.snapshot();
  };
  EXPECT_EQ(trained(1), trained(1));
  EXPECT_NE(trained(1), trained(2));
}

TEST_P(LowBit, FavoursNeitherSignOfGradient) {
  const auto trained = [](double sign) {
    const Optimizer adam("adam", low_bit({{"beta2", 0.95}}), {Tensor::zeros(OPTIM_F32, {4099})});
    Random random(1);
    for (int step = 0; step < 20; ++step) adam.step({f32(times(random.values(4099), sign))});
    return times(adam.params[0].values(), sign);
  };
  EXPECT_EQ(trained(1), trained(-1));
}

TEST_P(LowBit, AGradientWhoseSquareOverflowsLeavesItsBlockFinite) {
  for (const char* rule : {"adam", "rmsprop", "adagrad", "adadelta", "nadam", "radam"}) {
    const Optimizer optimizer(rule, low_bit({}), {weights(4099)});
    Values grad = filled(4099, 1);
    grad[0] = 1e21, grad[1] = 0;
    optimizer.step({f32(grad)});
    optimizer.train(2);
    EXPECT_TRUE(std::isfinite(l2_norm(optimizer.params[0].values()))) << rule;
  }
}

TEST_P(LowBit, AGradientWhoseSquareOverflowsStopsItsWeight) {
  for (const char* rule : {"adam", "nadam", "ademamix", "sparse_adam"}) {
    for (const double beta1 : {0.9, 0.99}) {
      const Optimizer optimizer(rule, low_bit({{"beta1", beta1}, {"beta2", 0.95}}),
                                {weights(4099)});
      const double before = optimizer.params[0].values()[0];
      Values grad = filled(4099, 1);
      grad[0] = 1e30;
      optimizer.step({f32(grad)});
      optimizer.train(3);
      EXPECT_EQ(optimizer.params[0].values()[0], before) << rule << " " << beta1;
    }
  }
}

TEST_P(LowBit, IsPlannedForAMomentThatWasTurnedOff) {
  const Optimizer adam("adam", {{"amsgrad", true}}, {weights(4099)});
  adam.train(1);
  adam.set(low_bit({{"amsgrad", false}}));
  const int64_t planned = adam.plan().state_bytes;
  adam.train(1);
  EXPECT_EQ(planned, adam.stats().state_bytes);
}

TEST(LeastWidth, FollowsTheRuleAndItsOptionsAndIsPlanned) {
  const struct {
    const char* rule;
    Options options;
    const char* slot;
    int64_t block_bytes;
  } cases[] = {{"adam", {}, "exp_avg", 42},
               {"adam", {}, "exp_avg_sq", 34},
               {"adam", {{"beta1", 0.95}}, "exp_avg", 42},
               {"adam", {{"beta1", 0.97}}, "exp_avg", 66},
               {"adam", {{"beta1", 0.999}}, "exp_avg", 128},
               {"adam", {{"amsgrad", true}}, "exp_avg_sq", 128},
               {"adam", {{"amsgrad", true}}, "max_exp_avg_sq", 66},
               {"sgd", {{"momentum", 0.9}}, "momentum_buffer", 42},
               {"sgd", {{"momentum", 0.995}}, "momentum_buffer", 66},
               {"rmsprop", {{"momentum", 0.99}}, "momentum_buffer", 66},
               {"rmsprop", {{"centered", true}}, "grad_avg", 66},
               {"lion", {{"beta2", 0.5}}, "exp_avg", 66},
               {"adamax", {}, "exp_inf", 66},
               {"ademamix", {}, "exp_avg_slow", 128},
               {"prodigy", {}, "exp_avg_sq", 66},
               {"prodigy", {}, "s", 128},
               {"prodigy", {}, "p0", 256},
               {"adamw_schedule_free", {}, "z", 256},
               {"rprop", {}, "step_size", 128},
               {"adadelta", {}, "acc_delta", 66}};
  for (const auto& [rule, options, slot, block_bytes] : cases) {
    const Optimizer optimizer(rule, options | Options{{"state_bits", 4}}, {weights(4096)});
    const int64_t planned = optimizer.plan().state_bytes;
    optimizer.train(1);
    EXPECT_EQ(optimizer.slot(0, slot).bytes, 64 * block_bytes) << rule << describe(options);
    EXPECT_EQ(optimizer.stats().state_bytes, planned) << rule << describe(options);
  }
}

TEST(LeastWidth, FollowsAMomentumThatChangesInOneGroup) {
  Optimizer sgd("sgd", {{"momentum", 0.9}, {"state_bits", 4}}, {weights(4096)});
  sgd.add_group({}, {weights(4096)});
  for (const auto& [momentum, block_bytes] : {std::pair{0.9, 42}, {0.99, 66}, {0.5, 42}}) {
    sgd.set({{"momentum", momentum}}, 1);
    sgd.train(1);
    EXPECT_EQ(sgd.stats().state_bytes, 2 * 8 + 64 * (42 + block_bytes)) << momentum;
  }
}

INSTANTIATE_TEST_SUITE_P(, LowBit, testing::Values(16, 8, 4), testing::PrintToStringParamName());

}  // namespace
}  // namespace optim_test
