// What cannot be captured in a CUDA graph is refused, and spoils neither it nor the optimizer.
#include <optional>

#include "tests/gpu/gpu.h"

namespace optim_test {
namespace {

// The capture is still good if a copy that follows `body` in it can be replayed.
void expect_capture_survives(const std::function<void()>& body) {
  const Tensor source = f32({7}), target = f32({0});
  const Graph graph([&] {
    body();
    queue_copy(source, target);
  });
  EXPECT_EQ(target.values(), Values{0});
  graph.replay();
  EXPECT_EQ(target.values(), Values{7});
}

void expect_refusal(optim_status status, const char* cause) {
  EXPECT_TRUE(fails(status, OPTIM_ERROR_UNSUPPORTED, {"CUDA graph", cause}));
}

TEST_F(Cuda, ACaptureIsRefusedWhileTheLastOutcomeIsStillOnTheDevice) {
  const Options options{{"max_grad_norm", 1}, {"loss_scale", "dynamic"}};
  const Optimizer adam("adam", options, {weights(99)}), twin("adam", options, {weights(99)});
  const Tensors grads{weights(99)};
  for (int step = 0; step < 2; ++step) check(adam.try_step(grads));
  expect_capture_survives([&] { expect_refusal(adam.try_step(grads), "capturable"); });
  adam.step(grads);
  for (int step = 0; step < 3; ++step) twin.step(grads);
  EXPECT_EQ(adam.snapshot(), twin.snapshot());
  EXPECT_EQ(adam.stats().micro_batches, 3);
}

TEST_F(Cuda, EveryOtherCallThatNamesACapturedStreamIsRefused) {
  const Optimizer adam("adam", {}, {weights(99)});
  const Tensor grad = weights(99);
  adam.step({grad});
  const Snapshot before = adam.snapshot();
  const optim_tensor* weight = adam.params[0].c();
  expect_capture_survives([&] {
    double norm = 0;
    expect_refusal(optim_measure(adam.c(), grad.c(), 1, 1, &norm, 1), "across ranks");
    expect_refusal(optim_begin_step(adam.c(), weight, grad.c(), 1, 1, nullptr, 0, OPTIM_BACKGROUND),
                   "background");
    expect_refusal(optim_write_state(adam.c(), 0, "exp_avg", grad.c()), "this call");
    expect_refusal(optim_write_master(adam.c(), 0, weight, grad.c()), "this call");
    expect_refusal(optim_norm(grad.c(), 1, &norm), "this call");
  });
  EXPECT_EQ(adam.snapshot(), before);
}

TEST_F(Cuda, AnOptimizerCanBeAskedAndDestroyedDuringSomeoneElsesCapture) {
  const Tensors params{weights(99)}, grads{weights(99)};
  std::optional<Optimizer> adam(std::in_place, "adam", Options{{"max_grad_norm", 1}}, params);
  for (int step = 0; step < 2; ++step) check(adam->try_step(grads));
  expect_capture_survives([&] {
    EXPECT_EQ(adam->stats().applied_steps, 2);
    adam.reset();
  });
}

}  // namespace
}  // namespace optim_test
