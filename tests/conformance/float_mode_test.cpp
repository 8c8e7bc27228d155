// The caller's floating-point mode is as it left it, and does not change the results.
#include <vector>

#include "tests/conformance/machine.h"
#include "tests/support/support.h"

namespace optim_test {
namespace {

const std::vector<uint64_t> kModes = float_modes();
const uint64_t kDefaultMode = kModes[0];

template <typename Function, typename... Args>
optim_status call_in_mode(uint64_t mode, Function function, Args... args) {
  set_float_mode(mode);
  const optim_status status = function(args...);
  const uint64_t after = float_mode();
  set_float_mode(kDefaultMode);
  EXPECT_EQ(after, mode);
  return status;
}

TEST(FloatMode, IsLeftAloneByEveryCallThatComputes) {
  const Tensor values = f32({1e-40, 3e38, 1});
  const Tensor encoded = Tensor::zeros(OPTIM_Q8, {3});
  const Tensor spoiled = f32({kInf, kNan, 0});
  const Tensor out = weights(3);
  const Optimizer adam("adam", {{"max_grad_norm", 1}}, {weights(3, OPTIM_F16)});
  const optim_tensor* weight = adam.params[0].c();
  double norm = 0;
  for (const uint64_t mode : kModes) {
    check(call_in_mode(mode, optim_step, adam.c(), weight, values.c(), 1, nullptr));
    check(call_in_mode(mode, optim_step, adam.c(), weight, spoiled.c(), 1, nullptr));
    check(call_in_mode(mode, optim_accumulate, adam.c(), values.c(), 1, 1, nullptr));
    check(call_in_mode(mode, optim_flush, adam.c(), weight, 1, nullptr));
    check(call_in_mode(mode, optim_read_master, adam.c(), 0, weight, out.c()));
    check(call_in_mode(mode, optim_read_state, adam.c(), 0, "exp_avg", out.c()));
    check(call_in_mode(mode, optim_norm, values.c(), 1, &norm));
    check(call_in_mode(mode, optim_clip, out.c(), 1, 1e-3, kInf, &norm));
    check(call_in_mode(mode, optim_encode, spoiled.c(), encoded.c(), nullptr));
    check(call_in_mode(mode, optim_decode, encoded.c(), out.c()));
    EXPECT_TRUE(refused(call_in_mode(mode, optim_step, adam.c(), weight, weight, 1, nullptr)));
  }
}

TEST(FloatMode, DoesNotReachTheResults) {
  const ThreadCount threads(2);
  const Tensor grad = weights(140'001);
  std::vector<Snapshot> results;
  for (const uint64_t mode : kModes) {
    const Optimizer adam("adam", {{"max_grad_norm", 1}}, {grad.clone()});
    check(call_in_mode(mode, optim_step, adam.c(), adam.params[0].c(), grad.c(), 1, nullptr));
    results.push_back(adam.snapshot());
    EXPECT_EQ(results.back(), results.front()) << "mode " << mode;
  }
}

TEST(FloatMode, MomentsThatDieAwayNeverBecomeDenormal) {
  SKIP_ON_A_GPU("they do not slow a GPU, which keeps them");
  const Optimizer adam("adam", {}, {weights(37)});
  adam.step({f32(filled(37, 1e-3))});
  const Tensors zero{f32(filled(37, 0))};
  for (int step = 0; step < 1200; ++step) adam.step(zero);
  EXPECT_EQ(adam.state(0, "exp_avg"), filled(37, 0));
  EXPECT_EQ(float_mode(), kDefaultMode);
}

}  // namespace
}  // namespace optim_test
