// Statistics are counted, not assumed.
#include <chrono>
#include <thread>

#include "tests/support/support.h"

namespace optim_test {
namespace {

Shape counts_of(const optim_stats& stats) {
  return {stats.steps, stats.applied_steps, stats.skipped_steps, stats.overflows,
          stats.micro_batches};
}

TEST(Statistics, StartAtZeroWithoutANan) {
  const optim_stats stats = Optimizer("adam", {}, {weights(3)}).stats();
  EXPECT_EQ(counts_of(stats), Shape(5, 0));
  EXPECT_EQ((Values{stats.overflow_rate, stats.total_seconds, stats.mean_seconds,
                    stats.steps_per_second}),
            filled(4, 0));
  EXPECT_EQ(stats.success_rate, 1);
  EXPECT_EQ(stats.loss_scale, 1);
  EXPECT_EQ(stats.stable, 1);
  EXPECT_EQ(stats.peak_bytes, 0);
  EXPECT_STREQ(stats.advice, "");
}

TEST(Statistics, CountWindowsAndMicroBatchesApart) {
  const Optimizer sgd("sgd", {{"accumulation_steps", 2}, {"skip_nonfinite", true}}, {f32({1})});
  sgd.train(4);
  for (int i = 0; i < 2; ++i) sgd.step({f32({kInf})});
  for (int i = 0; i < 2; ++i) sgd.step({f32({1})}, 0);
  sgd.train(1);
  const optim_stats stats = sgd.stats();
  EXPECT_EQ(counts_of(stats), (Shape{4, 2, 2, 1, 9}));
  EXPECT_EQ(stats.overflow_rate, 0.25);
  EXPECT_EQ(stats.success_rate, 0.5);
}

TEST(Statistics, TimeOnlyWhatPassesInsideTheLibrary) {
  using Clock = std::chrono::steady_clock;
  const Optimizer adam("adam", {}, {weights(4099)});
  const Tensors grads{weights(4099)};
  std::chrono::duration<double> around_the_calls{0};
  for (int i = 0; i < 4; ++i) {
    const double before = adam.stats().total_seconds;
    const Clock::time_point start = Clock::now();
    i % 2 == 0 ? adam.accumulate(grads) : adam.flush();
    around_the_calls += Clock::now() - start;
    EXPECT_GT(adam.stats().total_seconds, before);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  const optim_stats stats = adam.stats();
  EXPECT_LE(stats.total_seconds, around_the_calls.count());
  EXPECT_DOUBLE_EQ(stats.mean_seconds, stats.total_seconds / 2);
  EXPECT_DOUBLE_EQ(stats.steps_per_second, 2 / stats.total_seconds);
}

TEST(Statistics, ThePeakCountsReencodingOneSlotAtATime) {
  const Optimizer adam("adam", {}, {weights(4096), weights(4096)});
  adam.train(1);
  const int64_t wide = 2 * (8 + 2 * 4 * 4096);
  EXPECT_EQ(adam.stats().peak_bytes, wide);
  adam.set({{"state_bits", 16}});
  adam.train(1);
  EXPECT_EQ(adam.stats().state_bytes, 2 * (8 + 2 * 2 * 4096));
  EXPECT_GE(adam.stats().peak_bytes, wide);
  EXPECT_LE(adam.stats().peak_bytes, wide + 2 * 4096);
}

TEST(Statistics, AResetClearsCountsTimesAndThePeakButNotWhatSteersTraining) {
  const Optimizer adam("adam", {{"loss_scale", "dynamic"}}, {weights(4096)});
  adam.step({f32(filled(4096, kInf))});
  adam.train(1);
  adam.set({{"state_bits", 8}});
  adam.train(2);
  adam.accumulate({weights(4096)});
  const Snapshot before = adam.snapshot();

  check(optim_reset_stats(adam.c()));
  const optim_stats stats = adam.stats();
  EXPECT_EQ(counts_of(stats), Shape(5, 0));
  EXPECT_EQ(stats.total_seconds, 0);
  EXPECT_EQ(stats.peak_bytes, stats.state_bytes);
  EXPECT_EQ(stats.clean_steps, 3);
  EXPECT_EQ(stats.loss_scale, 32768);
  EXPECT_EQ(adam.window().count, 1);
  EXPECT_EQ(adam.snapshot(), before);
}

}  // namespace
}  // namespace optim_test
