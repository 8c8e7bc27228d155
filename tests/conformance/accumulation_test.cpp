// Accumulation: windows of micro-batches.
#include "tests/support/support.h"

namespace optim_test {
namespace {

Optimizer windowed_sgd(int64_t length, const Options& options = {}) {
  return Optimizer("sgd", Options{{"lr", 1}, {"accumulation_steps", length}} | options, {f32({0})});
}

double weight_of(const Optimizer& optimizer) { return optimizer.params[0].values()[0]; }

TEST(Accumulation, EqualsOneLargeBatch) {
  for (const Variant& variant : widest_variants()) {
    const Options options = variant.options | Options{{"lr", 0.02}, {"max_grad_norm", 1}};
    const Optimizer large(variant.rule, options, {weights(131, OPTIM_F64)});
    const Optimizer small(variant.rule, options | Options{{"accumulation_steps", 3}},
                          {weights(131, OPTIM_F64)});
    Random random(1);
    for (int step = 0; step < 3; ++step) {
      Values average = filled(131, 0);
      for (const double samples : {5, 2, 9}) {
        const Values grad = random.values(131);
        small.step({Tensor(OPTIM_F64, grad)}, samples);
        for (size_t i = 0; i < grad.size(); ++i) average[i] += grad[i] * samples / 16;
      }
      large.step({Tensor(OPTIM_F64, average)});
    }
    EXPECT_TRUE(near(small.params[0].values(), large.params[0].values(), 1e-14)) << variant.name;
  }
}

TEST(Accumulation, TakesEveryGradientDtypeAsAMeanOrASum) {
  for (const char* mode : {"mean", "sum"}) {
    for (const optim_dtype dtype : kFloatDtypes) {
      Lockstep run("sgd",
                   {{"lr", 0.1},
                    {"accumulation_steps", 3},
                    {"accumulation_mode", mode},
                    {"loss_scale", 10},
                    {"max_grad_norm", 5}},
                   {weights(5, dtype), weights(131, dtype)});
      for (const optim_dtype grads : kFloatDtypes) run.train(2, grads);
      for (const optim_dtype grads : kPackedDtypes) run.train(1, grads);
      EXPECT_TRUE(run.agrees()) << mode << " " << name_of(dtype);
    }
  }
}

TEST(Accumulation, WeighsMicroBatches) {
  const Optimizer sgd = windowed_sgd(2);
  EXPECT_EQ(sgd.step({f32({1})}, 10).outcome, OPTIM_ACCUMULATED);
  EXPECT_EQ(weight_of(sgd), 0);
  EXPECT_EQ(sgd.step({f32({2})}, 90).outcome, OPTIM_APPLIED);
  EXPECT_NEAR(weight_of(sgd), -1.9, 2e-7);
}

TEST(Accumulation, NeverReadsAMicroBatchOfWeightZeroAndSkipsAWindowOfThem) {
  const Optimizer sgd = windowed_sgd(2, {{"weight_decay", 0.5}});
  sgd.step({f32({kNan})}, 0);
  sgd.step({f32({3})});
  EXPECT_EQ(weight_of(sgd), -3);

  sgd.step({f32({kNan})}, 0);
  const optim_result result = sgd.step({f32({1})}, 0);
  EXPECT_EQ(result.outcome, OPTIM_SKIPPED);
  EXPECT_EQ(result.reason, OPTIM_REASON_EMPTY);
  EXPECT_EQ(weight_of(sgd), -3);
}

TEST(Accumulation, RefusesAWeightThatIsNegativeOrInfinite) {
  const Optimizer sgd = windowed_sgd(2);
  const Tensor grad = f32({1});
  for (const double weight : {-1.0, kInf}) {
    EXPECT_TRUE(refused(optim_accumulate(sgd.c(), grad.c(), 1, weight, nullptr), {"weight"}));
    EXPECT_TRUE(refused(
        optim_step_weighted(sgd.c(), sgd.params[0].c(), grad.c(), 1, weight, nullptr), {"weight"}));
  }
  EXPECT_EQ(sgd.window().count, 0);
}

TEST(Accumulation, FlushesAShortWindowAsItsOwnMeanAndAnEmptyOneAsNoStep) {
  const Optimizer sgd = windowed_sgd(4);
  for (int i = 0; i < 6; ++i) sgd.step({f32({1})});
  EXPECT_EQ(weight_of(sgd), -1);
  EXPECT_EQ(sgd.flush().outcome, OPTIM_APPLIED);
  EXPECT_EQ(sgd.flush().reason, OPTIM_REASON_EMPTY);
  EXPECT_EQ(weight_of(sgd), -2);
  EXPECT_EQ(sgd.stats().steps, 2);
}

TEST(Accumulation, ClipsAndDecaysOnceAWindow) {
  const Options options{{"lr", 0.1}, {"weight_decay", 0.5}, {"max_grad_norm", 1}};
  const Optimizer adamw("adamw", options | Options{{"accumulation_steps", 2}}, {f32({1, 1})});
  adamw.step({f32({10, 0})});
  EXPECT_EQ(adamw.step({f32({-10, 1})}).grad_norm, 0.5);
  EXPECT_TRUE(near(adamw.params[0].values(), {0.95, 0.85}, 2e-7));
  EXPECT_TRUE(near(adamw.state(0, "exp_avg"), {0, 0.05}, 1e-8));
  EXPECT_EQ(adamw.param(0).steps, 1);
}

TEST(Accumulation, SumsBf16GradientsInF32) {
  const Optimizer sgd("sgd",
                      {{"lr", 1}, {"accumulation_steps", 1024}, {"accumulation_mode", "sum"}},
                      {Tensor(OPTIM_BF16, {0})});
  const Tensors one{Tensor(OPTIM_BF16, {1})};
  for (int i = 0; i < 1024; ++i) sgd.step(one);
  EXPECT_EQ(weight_of(sgd), -1024);
}

TEST(Accumulation, CountsAMissingGradientAsZeroUnlessItIsMissingThroughout) {
  const Optimizer sgd("sgd", {{"lr", 1}, {"weight_decay", 0.5}, {"accumulation_steps", 2}},
                      {f32({8}), f32({8}), f32({8})});
  sgd.step({f32({2}), Tensor(), Tensor()});
  sgd.step({Tensor(), f32({6}), Tensor()});
  sgd.step({Tensor(), Tensor(), f32({4})});
  sgd.flush();
  for (const auto& [param, weight] : {std::pair{0, 3.0}, {1, 1.0}, {2, 0.0}}) {
    EXPECT_EQ(sgd.params[param].values(), Values{weight});
    EXPECT_EQ(sgd.param(param).steps, 1);
  }
}

TEST(Accumulation, TellsWhereTheWindowStandsAndFollowsANewLength) {
  const Optimizer sgd = windowed_sgd(4);
  sgd.step({f32({1})}, 2);
  sgd.step({f32({1})}, 0.5);
  const optim_window window = sgd.window();
  EXPECT_EQ((Shape{window.length, window.count, window.next_updates}), (Shape{4, 2, 0}));
  EXPECT_EQ(window.weight, 2.5);

  sgd.set({{"accumulation_steps", 1}});
  EXPECT_EQ(sgd.window().next_updates, 1);
  sgd.step({f32({3})}, 2.5);
  EXPECT_EQ(weight_of(sgd), -2);
}

TEST(Accumulation, ByItsOwnCallNeverUpdatesAndMayBeDiscarded) {
  const Optimizer sgd = windowed_sgd(1);
  sgd.accumulate({f32({kNan})});
  check(optim_discard(sgd.c()));
  for (const double value : {1, 2, 3}) {
    EXPECT_EQ(sgd.accumulate({f32({value})}).outcome, OPTIM_ACCUMULATED);
  }
  EXPECT_EQ(weight_of(sgd), 0);
  sgd.step({f32({6})});
  EXPECT_EQ(weight_of(sgd), -3);
  EXPECT_EQ(sgd.stats().steps, 1);
}

TEST(Accumulation, OneOverflowDropsItsWindowAndMovesTheScaleOnceAtItsEnd) {
  for (int bad = 0; bad < 3; ++bad) {
    const Optimizer sgd = windowed_sgd(3, {{"loss_scale", "dynamic"}, {"init_scale", 8}});
    for (int i = 0; i < 3; ++i) {
      EXPECT_EQ(sgd.loss_scale(), 8);
      EXPECT_EQ(sgd.step({f32({i == bad ? kInf : 8})}).outcome,
                i < 2 ? OPTIM_ACCUMULATED : OPTIM_SKIPPED);
    }
    EXPECT_EQ(sgd.loss_scale(), 4);
    for (int i = 0; i < 3; ++i) sgd.step({f32({4})});
    EXPECT_EQ(weight_of(sgd), -1);
    EXPECT_EQ(sgd.stats().clean_steps, 1);
  }
}

TEST(Accumulation, SkipsAWindowWhoseSumAloneOverflows) {
  const Optimizer sgd = windowed_sgd(2, {{"skip_nonfinite", true}, {"accumulation_mode", "sum"}});
  sgd.step({f32({3e38})});
  EXPECT_EQ(sgd.step({f32({3e38})}).reason, OPTIM_REASON_INF);
  EXPECT_EQ(weight_of(sgd), 0);
}

TEST(Accumulation, UnscalesEachMicroBatchByTheScaleThatItCarried) {
  const Optimizer sgd = windowed_sgd(2, {{"loss_scale", 4}});
  sgd.step({f32({4 * 1})});
  sgd.set({{"loss_scale", 64}});
  sgd.step({f32({64 * 3})});
  EXPECT_EQ(weight_of(sgd), -2);
}

TEST(Accumulation, HasAccumulatorsOnlyOnceTheyAreNeeded) {
  const Optimizer sgd("sgd", {{"loss_scale", 4}}, {Tensor(OPTIM_F32, {0, 0}), weights(37)});
  sgd.step({f32({4, 8}), weights(37)}, 3);
  EXPECT_EQ(sgd.slot(0, "grad_sum").owner, OPTIM_OWNER_NONE);
  sgd.accumulate({f32({4, 8}), Tensor()}, 3);
  EXPECT_EQ(sgd.state(0, "grad_sum"), (Values{3, 6}));
  EXPECT_EQ(sgd.slot(1, "grad_sum").owner, OPTIM_OWNER_NONE);
}

}  // namespace
}  // namespace optim_test
