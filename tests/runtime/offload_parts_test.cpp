#include <set>

#include "runtime/memory/pool.h"
#include "runtime/state_machines/residency.h"
#include "tests/support/support.h"

namespace optim {
namespace {

TEST(Residency, TakesAWindowThroughEveryStateAndThenPassesItsFrameOn) {
  using enum Residency::State;
  Residency residency(2);
  EXPECT_TRUE(residency.is(1, kAway));
  for (const auto state : {kAway, kArriving, kResident, kChanged, kLeaving}) {
    EXPECT_TRUE(residency.is(0, state));
    EXPECT_FALSE(residency.is(2, kAway)) << "its frame is still taken";
    residency.advance(0);
  }
  EXPECT_TRUE(residency.is(2, kAway));
  EXPECT_FALSE(residency.is(0, kAway));
  EXPECT_TRUE(residency.is(1, kAway));
  EXPECT_EQ(residency.frame_of(2), residency.frame_of(0));
}

// Hands out addresses, and no memory.
class CountingPool final : public Pool {
 public:
  Address allocate(int64_t bytes) override {
    ++slabs;
    held += bytes;
    return Address::at(std::exchange(next_, next_ + bytes), {});
  }
  void release(const Address&, int64_t bytes) noexcept override { held -= bytes; }

  int64_t slabs = 0, held = 0;

 private:
  uintptr_t next_ = 4096;
};

TEST(SlabPool, FitsSlabsToWhatItExpects) {
  CountingPool source;
  SlabPool pool(source);
  const std::vector<int64_t> sizes(100, int64_t{3} << 20);
  pool.expect(sizes);
  std::vector<Allocation> held;
  held.reserve(sizes.size());
  for (const int64_t size : sizes) held.emplace_back(pool, size);
  EXPECT_EQ(source.slabs, 3);
  EXPECT_EQ(source.held, int64_t{300} << 20);
}

TEST(SlabPool, NeverOverlapsReusesHolesAndGivesEverythingBack) {
  CountingPool source;
  SlabPool pool(source);
  optim_test::Random random(5);
  std::vector<Allocation> held(40);
  for (int round = 0; round < 3000; ++round) {
    held[random.below(40)] = Allocation(pool, random.below(200'000));
    std::set<std::pair<uintptr_t, uintptr_t>> ranges;
    for (const Allocation& each : held) {
      const uintptr_t begin = each.address().offset();
      if (each.bytes() > 0) ranges.emplace(begin, begin + each.bytes());
    }
    for (uintptr_t reached = 0; const auto& [begin, end] : ranges) {
      ASSERT_GE(begin, std::exchange(reached, end));
      ASSERT_EQ(begin % 256, 0U);
    }
    ASSERT_LE(source.held, 8 << 20) << "40 of these average 4 MB";
  }
  held.clear();
  EXPECT_EQ(source.held, 0);
}

}  // namespace
}  // namespace optim
