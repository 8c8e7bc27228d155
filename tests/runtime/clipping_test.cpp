// The generated `decide`, to the bit: a run that resumes from a checkpoint must not drift.
#include "runtime/engine/clipping.h"

#include <algorithm>
#include <cmath>

#include "runtime/engine/norms.h"
#include "tests/support/support.h"

namespace optim_test {
namespace {

TEST(Decide, JoinsNormsAsTheRuntimeDoesAndAppliesTheClipsInOrder) {
  Random random(1);
  const auto size = [&] { return std::pow(10, random.uniform(-7, 2)); };
  const auto coefficient = [](double norm, double limit) {
    return std::min(1.0, limit / (norm + 1e-6));
  };
  for (int trial = 0; trial < 1000; ++trial) {
    const double max_grad_norm = size();
    Values norms, expected;
    std::vector<optim::abi::Clipping> groups;
    double whole = 0, clipped = 0;
    for (int64_t left = random.below(6); left > 0; --left) {
      const double norm = norms.emplace_back(random.chance(0.1) ? 0 : size());
      groups.push_back({random.uniform(-2, 2), size(), max_grad_norm, 0, 0});
      const double own = coefficient(norm, groups.back().max_group_norm);
      expected.push_back(groups.back().factor * own);
      whole = optim::join_norms(whole, norm);
      clipped = optim::join_norms(clipped, norm * own);
    }
    Values factors(norms.size());
    const optim::Verdict verdict = optim::decide(norms, groups, factors);
    ASSERT_FALSE(verdict.skips);
    ASSERT_EQ(verdict.norm, whole);
    ASSERT_EQ(factors, times(expected, coefficient(clipped, max_grad_norm)));
  }
}

}  // namespace
}  // namespace optim_test
