// version1.safetensors must load for ever: never regenerate it.
//
// It is AdamW with the options below, on weights that were all 1. Every micro-batch had the
// gradients of gradient(). One window overflowed, one was applied, and a third holds two of four.
#include <cmath>

#include "tests/checkpoint/fixture.h"

namespace optim_test {
namespace {

// Powers of two, so that each low-bit moment has one clear code.
Values gradient(int64_t param, int64_t size) {
  Values values;
  for (int64_t i = 0; i < size; ++i) {
    values.push_back(std::ldexp(i % 2 == 0 ? 1 : -1, param == 2 ? 0 : -(i % 3)));
  }
  return values;
}

// Half the gradient. In 8 bits, a value is a float of 3 mantissa bits less 2, in units that put the
// block's largest at the top code.
Values first_moment(int64_t param, const Values& grad) {
  if (param != 0) return times(grad, 0.5);
  constexpr double kTop = 0x1.ep16;
  Values values;
  for (const double value : grad) {
    values.push_back(std::copysign(0.5 * (kTop * std::abs(value) - 2) / (kTop - 2), value));
  }
  return values;
}

Optimizer version1_model() {
  Optimizer optimizer("adamw");
  optimizer.add(Tensor(OPTIM_BF16, filled(130, 1)).view({2, 65}), 0, "weight");
  optimizer.add(f32(filled(3, 1)), 0, "bias");
  optimizer.add(f32(filled(70, 1)), optimizer.add_group(), "embedding");
  return optimizer;
}

TEST(Version1, LoadsWithItsKnownValues) {
  const Optimizer optimizer = version1_model();
  check(optim_load(optimizer.c(), VERSION_1_FILE));

  const Options options{{"lr", 0x1p-10},
                        {"beta1", 0.5},
                        {"beta2", 0.75},
                        {"eps", 1e-12},
                        {"weight_decay", 0.0},
                        {"state_bits", 8},
                        {"master_bits", 24},
                        {"min_quantized_size", 64},
                        {"seed", 7},
                        {"loss_scale", "dynamic"},
                        {"init_scale", 1024.0},
                        {"accumulation_steps", 4}};
  for (const auto& [key, value] : options) EXPECT_EQ(optimizer.get(key, 0), value) << key;
  EXPECT_EQ(optimizer.get("state_bits", 1), Option(4));
  EXPECT_EQ(optimizer.loss_scale(), 512);
  EXPECT_EQ(optimizer.stats().clean_steps, 1);
  EXPECT_EQ(optimizer.stats().overflows, 1);
  EXPECT_EQ(optimizer.window().count, 2);

  for (int64_t i = 0; i < optimizer.count(); ++i) {
    const Values grad = gradient(i, optimizer.params[i].size());
    Values second_moment;
    for (const double value : grad) second_moment.push_back(value * value / 4);
    EXPECT_EQ(optimizer.param(i).steps, 1);
    EXPECT_TRUE(optimizer.slot(i, "exp_avg").ready);
    EXPECT_TRUE(near(optimizer.state(i, "exp_avg"), first_moment(i, grad), 0, 1e-6));
    EXPECT_TRUE(near(optimizer.state(i, "exp_avg_sq"), second_moment, 0, 1e-6));
    EXPECT_EQ(optimizer.state(i, "grad_sum"), times(grad, 2));
  }

  // Adam's first step is lr long, which is too short to move a bf16 weight of 1.
  Values master;
  for (const double value : gradient(0, 130)) master.push_back(1 - std::copysign(0x1p-10, value));
  EXPECT_EQ(optimizer.master(0), master);
  EXPECT_EQ(optimizer.flush().outcome, OPTIM_APPLIED);
}

}  // namespace
}  // namespace optim_test
