#include <gtest/gtest.h>

#include <string_view>
#include <vector>

#include "runtime/state_machines/scaler.h"
#include "runtime/state_machines/window.h"

namespace optim {
namespace {

Scaler dynamic_scaler(int64_t interval, bool adaptive = false) {
  Scaler scaler;
  scaler.configure({.mode = Scaler::Mode::kDynamic,
                    .init_scale = 8,
                    .min_scale = 2,
                    .max_scale = 32,
                    .growth_interval = interval,
                    .adaptive_interval = adaptive});
  return scaler;
}

// One round for each character: 'x' overflows.
std::vector<double> play(Scaler& scaler, std::string_view rounds) {
  std::vector<double> scales;
  for (const char round : rounds) {
    scaler.report(round == 'x');
    scaler.close_round();
    scales.push_back(scaler.scale());
  }
  return scales;
}

TEST(ScalerMachine, MovesBetweenItsFloorAndCeiling) {
  Scaler scaler = dynamic_scaler(2);
  EXPECT_EQ(play(scaler, ".......x.xxxx"),
            (std::vector<double>{8, 16, 16, 32, 32, 32, 32, 16, 16, 8, 4, 2, 2}));
  EXPECT_EQ(scaler.state().counters.growths, 2);
  EXPECT_EQ(scaler.state().counters.backoffs, 4);
  EXPECT_EQ(scaler.state().counters.floor_hits, 2);
}

TEST(ScalerMachine, OneOverflowSpoilsTheRoundAndAnIdleRoundIsNone) {
  Scaler scaler = dynamic_scaler(1);
  scaler.report(true);
  scaler.report(false);
  EXPECT_EQ(scaler.scale(), 8);
  scaler.close_round();
  scaler.close_round();
  EXPECT_EQ(scaler.scale(), 4);
}

TEST(ScalerMachine, AdaptsItsIntervalWithinSixteenTimesEitherWay) {
  Scaler scaler = dynamic_scaler(32, /*adaptive=*/true);
  play(scaler, std::string(200, '.'));
  EXPECT_EQ(scaler.growth_interval(), 2);
  play(scaler, "xxx");
  EXPECT_EQ(scaler.growth_interval(), 2);
  play(scaler, "x");
  EXPECT_EQ(scaler.growth_interval(), 4);
  play(scaler, std::string(20, 'x'));
  EXPECT_EQ(scaler.growth_interval(), 512);
}

TEST(WindowMachine, NeedsNoAccumulatorsForAWindowOfOne) {
  Window window;
  window.configure(1, /*averages=*/false);
  ASSERT_EQ(window.next(), Window::Phase::kDirect);
  window.add(3, window.next());
  EXPECT_EQ(window.contents().count, 0);
  EXPECT_EQ(window.factor(), 3);
}

TEST(WindowMachine, ClosesAtOnceWhenShortenedUnderWhatItHolds) {
  Window window;
  window.configure(4, /*averages=*/true);
  for (const double weight : {1, 2}) {
    ASSERT_EQ(window.next(), Window::Phase::kOpen);
    window.add(weight, window.next());
    window.carry_on();
  }
  window.configure(1, /*averages=*/true);
  ASSERT_EQ(window.next(), Window::Phase::kClosing);
  window.add(5, window.next());
  EXPECT_EQ(window.factor(), 1.0 / 8);
  window.clear();
  EXPECT_EQ(window.next(), Window::Phase::kDirect);
}

}  // namespace
}  // namespace optim
