// Loss scaling: the scale's sequence, its limits, sharing it, and the advice about it.
#include <string>
#include <string_view>

#include "tests/support/support.h"

namespace optim_test {
namespace {

Optimizer dynamic_sgd(const Options& options = {}) {
  return Optimizer("sgd", Options{{"lr", 1}, {"loss_scale", "dynamic"}} | options, {f32({0})});
}

// One step for each character, '.' clean and 'x' overflowing; gives the scale after each.
Values play(const Optimizer& optimizer, std::string_view steps, double scaled_grad = 1000) {
  Values scales;
  for (const char step : steps) {
    optimizer.step({f32({step == 'x' ? kInf : scaled_grad})});
    scales.push_back(optimizer.loss_scale());
  }
  return scales;
}

std::string clean(size_t steps) {
  std::string script(steps, '.');
  return script;
}

TEST(Scaling, ByAPowerOfTwoChangesNoBit) {
  const Options options{{"max_grad_norm", 1}};
  const Optimizer plain("adamw", options, {weights(131)});
  plain.train(3);
  for (const Option& scale : {Option(1024), Option(0.125), Option("dynamic")}) {
    const Optimizer scaled("adamw", options | Options{{"loss_scale", scale}}, {weights(131)});
    scaled.train(3);
    EXPECT_EQ(scaled.snapshot(), plain.snapshot());
  }
}

TEST(Scaling, RescuesF16GradientsThatWouldVanishUnscaled) {
  const Optimizer sgd("sgd", {{"lr", 1}, {"loss_scale", 0x1p30}}, {f32({0, 0})});
  const optim_result result = sgd.step({Tensor(OPTIM_F16, {3, 4})});
  EXPECT_EQ(sgd.params[0].values(), (Values{-3 * 0x1p-30, -4 * 0x1p-30}));
  EXPECT_EQ(result.grad_norm, 5 * 0x1p-30);
  EXPECT_EQ(result.loss_scale, 0x1p30);
}

TEST(Scaling, GradientsAreRefusedUntilThePresentScaleHasBeenAskedFor) {
  const Optimizer sgd = dynamic_sgd({{"growth_interval", 1}, {"init_scale", 4}});
  const Tensor grad = f32({100});
  const optim_tensor* weight = sgd.params[0].c();
  double norm = 0;
  for (const double expected : {0.0, -25.0}) {  // At first, and once it has grown.
    for (const optim_status status :
         {optim_step(sgd.c(), weight, grad.c(), 1, nullptr),
          optim_accumulate(sgd.c(), grad.c(), 1, 1, nullptr),
          optim_measure(sgd.c(), grad.c(), 1, 1, &norm, 1),
          optim_begin_step(sgd.c(), weight, grad.c(), 1, 1, nullptr, 0, OPTIM_SLICED)}) {
      EXPECT_TRUE(fails(status, OPTIM_ERROR_STATE, {"scale(loss)"}));
    }
    EXPECT_EQ(sgd.params[0].values(), Values{expected});
    EXPECT_EQ(sgd.window().count, 0);
    EXPECT_EQ(sgd.step({grad}).outcome, OPTIM_APPLIED);
  }
}

TEST(Scaling, NeedsNoAskingIfTheProgramChoseTheNumberOrTheGradientsAreZero) {
  for (const auto& [scale, grad] : {std::pair(Option(4), 100.0), {Option("dynamic"), 0.0}}) {
    const Optimizer sgd = dynamic_sgd({{"loss_scale", scale}});
    check(optim_step(sgd.c(), sgd.params[0].c(), f32({grad}).c(), 1, nullptr));
    EXPECT_EQ(sgd.params[0].values(), Values{-grad / 4});
  }
}

TEST(Scaling, AStaticScaleNeverMoves) {
  const Optimizer sgd = dynamic_sgd({{"loss_scale", 100}, {"growth_interval", 1}});
  EXPECT_EQ(play(sgd, ".x."), filled(3, 100));
  EXPECT_EQ(sgd.stats().overflows, 1);
}

TEST(Scaling, StartsAt65536HalvesOnOverflowAndDoublesAfter2000CleanSteps) {
  const Optimizer sgd = dynamic_sgd();
  EXPECT_EQ(sgd.step({f32({kNan})}).loss_scale, 65536);
  EXPECT_EQ(play(sgd, clean(1999)), filled(1999, 32768));
  EXPECT_EQ(sgd.step({f32({1})}).loss_scale, 32768);
  EXPECT_EQ(sgd.loss_scale(), 65536);
}

TEST(Scaling, FollowsItsOptionsAndRestartsItsCountOnOverflow) {
  const Optimizer sgd = dynamic_sgd(
      {{"init_scale", 16}, {"growth_factor", 3}, {"backoff_factor", 0.25}, {"growth_interval", 3}});
  EXPECT_EQ(play(sgd, ".....x...xx."), (Values{16, 16, 48, 48, 48, 12, 12, 12, 36, 9, 2.25, 2.25}));
  const optim_stats stats = sgd.stats();
  EXPECT_EQ((Shape{stats.scale_growths, stats.scale_backoffs, stats.scale_floor_hits,
                   stats.clean_steps, stats.growth_interval}),
            (Shape{2, 3, 0, 1, 3}));
  EXPECT_EQ(stats.loss_scale, 2.25);
}

TEST(Scaling, StaysBetweenItsFloorAndItsCeiling) {
  const Optimizer sgd =
      dynamic_sgd({{"init_scale", 8}, {"min_scale", 3}, {"max_scale", 10}, {"growth_interval", 1}});
  EXPECT_EQ(play(sgd, "..xxx."), (Values{10, 10, 5, 3, 3, 6}));
  EXPECT_EQ(sgd.stats().scale_floor_hits, 2);
}

TEST(Scaling, StaysFiniteAndStillUnscalesAtItsDefaultCeiling) {
  const Optimizer sgd = dynamic_sgd({{"init_scale", 0x1p126}, {"growth_interval", 1}});
  for (int i = 0; i < 4; ++i) sgd.step({f32({sgd.loss_scale() / 2})});
  EXPECT_EQ(sgd.loss_scale(), 0x1p127);
  EXPECT_EQ(sgd.params[0].values(), Values{-2});
}

TEST(Scaling, StaysPositiveThrough200OverflowsAndReportsItsFloor) {
  const Optimizer sgd = dynamic_sgd();
  EXPECT_EQ(play(sgd, std::string(200, 'x')).back(), 0x1p-24);
  EXPECT_EQ(sgd.stats().scale_floor_hits, 200 - 39);
  sgd.step({f32({0x1p-24})});
  EXPECT_EQ(sgd.params[0].values(), Values{-1});
}

TEST(Scaling, AGroupMayOptOutAndKeepsItsClippingButSharesEveryOverflow) {
  Lockstep run("sgd", {{"lr", 0.5}, {"loss_scale", "dynamic"}, {"max_grad_norm", 1}}, {weights(2)});
  run.add_group({{"loss_scaled", false}, {"max_group_norm", 0.5}}, {weights(3)});
  run.train(2);
  EXPECT_EQ(run.step({f32({1, kInf}), weights(3)}).outcome, OPTIM_SKIPPED);
  EXPECT_EQ(run.step({weights(2), f32({1, kNan, 1})}).outcome, OPTIM_SKIPPED);
  run.train(2);
  EXPECT_TRUE(run.agrees());
}

TEST(Scaling, AResetReturnsToTheInitialScaleAndLeavesTheStepCounts) {
  const Optimizer sgd = dynamic_sgd({{"init_scale", 8}, {"min_scale", 2}, {"growth_interval", 2}});
  play(sgd, "xxx...");
  check(optim_reset_scaler(sgd.c()));
  const optim_stats stats = sgd.stats();
  EXPECT_EQ(stats.loss_scale, 8);
  EXPECT_EQ((Shape{stats.clean_steps, stats.scale_growths, stats.scale_backoffs,
                   stats.scale_floor_hits, stats.steps}),
            (Shape{0, 0, 0, 0, 6}));
}

TEST(AdaptiveInterval, HalvesOnCalmGrowthsDownToASixteenth) {
  const Optimizer sgd = dynamic_sgd({{"adaptive_interval", true}, {"growth_interval", 64}});
  for (const int64_t interval : {64, 32, 16, 8, 4, 4}) {
    EXPECT_EQ(sgd.stats().growth_interval, interval);
    const double scale = sgd.loss_scale();
    EXPECT_EQ(play(sgd, clean(interval - 1)).back(), scale);
    EXPECT_EQ(play(sgd, ".").back(), 2 * scale);
  }
}

TEST(AdaptiveInterval, DoublesOnceOverFivePercentOf64StepsOverflowedUpToSixteenTimes) {
  const Optimizer sgd = dynamic_sgd({{"adaptive_interval", true}, {"growth_interval", 100}});
  play(sgd, clean(64));
  for (const int64_t interval : {100, 100, 100, 200, 400, 800, 1600, 1600}) {
    play(sgd, "x");
    EXPECT_EQ(sgd.stats().growth_interval, interval);
  }
  check(optim_reset_scaler(sgd.c()));
  EXPECT_EQ(sgd.stats().growth_interval, 100);
}

TEST(AdaptiveInterval, RemembersAnOverflowFor64Steps) {
  const Optimizer sgd = dynamic_sgd({{"adaptive_interval", true}, {"growth_interval", 50}});
  play(sgd, clean(49) + "x" + clean(50));
  EXPECT_EQ(sgd.stats().growth_interval, 50);
  play(sgd, clean(50));
  EXPECT_EQ(sgd.stats().growth_interval, 25);
}

TEST(Advice, IsGivenFromFivePercentOfOverflows) {
  const Optimizer sgd = dynamic_sgd();
  play(sgd, "x" + clean(19));
  EXPECT_EQ(sgd.stats().stable, 0);
  EXPECT_STRNE(sgd.stats().advice, "");
  play(sgd, ".");
  EXPECT_EQ(sgd.stats().stable, 1);
  EXPECT_STREQ(sgd.stats().advice, "");
}

TEST(Advice, IsGivenWhenTheFloorIsHit) {
  const Optimizer sgd = dynamic_sgd({{"init_scale", 2}, {"min_scale", 1}});
  play(sgd, clean(40) + "x");
  EXPECT_EQ(sgd.stats().stable, 1);
  EXPECT_STRNE(sgd.stats().advice, "");
}

TEST(Advice, IsGivenAfter50StepsInARowWithANeedlesslyLowScale) {
  const Optimizer sgd = dynamic_sgd();
  play(sgd, clean(49), 63);
  play(sgd, ".", 65);
  play(sgd, clean(49), 63);
  EXPECT_STREQ(sgd.stats().advice, "");
  play(sgd, ".", 63);
  EXPECT_STRNE(sgd.stats().advice, "");
}

class SharedScaler : public testing::Test {
 protected:
  SharedScaler() { check(optim_share_scaler(second_.c(), first_.c())); }

  Optimizer first_ = dynamic_sgd({{"init_scale", 8}, {"growth_interval", 2}});
  Optimizer second_{"sgd", {{"lr", 1}}, {f32({0})}};
};

TEST_F(SharedScaler, StandsStillUntilUpdatedAndThenMovesOnceForAll) {
  EXPECT_EQ(play(first_, "x"), Values{8});
  EXPECT_EQ(play(second_, ".", 16), Values{8});
  EXPECT_EQ(second_.params[0].values(), Values{-2});
  check(optim_update_scale(second_.c()));
  EXPECT_EQ(first_.loss_scale(), 4);

  Values scales;
  for (const char* step : {"x", ".", "."}) {
    play(first_, step);
    play(second_, step);
    check(optim_update_scale(first_.c()));
    check(optim_update_scale(second_.c()));
    scales.push_back(second_.loss_scale());
  }
  EXPECT_EQ(scales, (Values{2, 2, 4}));
}

TEST_F(SharedScaler, RefusesASecondUpdateOfTheWeightsBeforeItsOwn) {
  play(first_, ".", 8);
  EXPECT_TRUE(fails(first_.try_step({f32({8})}), OPTIM_ERROR_STATE, {"update_scale"}));
  EXPECT_EQ(first_.params[0].values(), Values{-1});
  check(optim_update_scale(first_.c()));
  EXPECT_EQ(first_.try_step({f32({8})}), OPTIM_OK);
}

TEST_F(SharedScaler, SharesItsOptionsAndOutlivesItsSource) {
  EXPECT_EQ(second_.get("loss_scale"), Option("dynamic"));
  second_.set({{"backoff_factor", 0.25}});
  EXPECT_EQ(first_.get("backoff_factor"), Option(0.25));
  first_ = Optimizer("sgd");
  play(second_, "x");
  check(optim_update_scale(second_.c()));
  EXPECT_EQ(second_.loss_scale(), 2);
}

}  // namespace
}  // namespace optim_test
