// A Step, driven by hand.
#include <gtest/gtest.h>

#include <numeric>

#include "runtime/optimizer/steps.h"

namespace optim {
namespace {

// Three parameters in two groups, with all that makes a step measure and accumulate.
struct Model {
  explicit Model(int64_t accumulation_steps) {
    optimizer.set(kAllGroups, "accumulation_steps", accumulation_steps);
    optimizer.set(kAllGroups, "max_grad_norm", 1.0);
    optimizer.set(optimizer.add_group(), "max_group_norm", 0.5);
    std::iota(numbers.begin(), numbers.end(), -7.0F);
    for (size_t i = 0; i < 6; ++i) {
      const Address address{reinterpret_cast<std::byte*>(&numbers[5 * i])};
      (i < 3 ? weights : grads).push_back(row_major(address, Format::kF32, kShape, 5));
    }
    for (size_t i = 0; i < 3; ++i) optimizer.store.add(i % 2, {}, {&weights[i], 1});
  }

  static constexpr std::array<int64_t, 1> kShape{5};
  std::array<float, 30> numbers{};
  std::vector<Tensor> weights, grads;
  Optimizer optimizer{"adam"};
};

TEST(Step, TakesItsWorkInPartsAsItDoesAtOnce) {
  for (const int64_t accumulation_steps : {1, 2}) {
    Model whole(accumulation_steps);
    Model parts(accumulation_steps);
    std::vector<Work> work;
    work.reserve(3);
    for (size_t i = 0; i < 3; ++i) work.push_back({i, parts.weights[i], parts.grads[i]});
    for (int batch = 0; batch < 4; ++batch) {
      step(whole.optimizer, whole.weights, whole.grads, 1 + batch);
      Step& by_hand = parts.optimizer.step;
      by_hand.open({parts.optimizer.progress.window.next(), 1 + batch});
      by_hand.take(WorkList(work).last(1));
      by_hand.take(WorkList(work).first(2));
      by_hand.close(work, {});
      EXPECT_EQ(by_hand.result.value_or(StepResult()).grad_norm,
                whole.optimizer.step.result.value_or(StepResult()).grad_norm);
    }
    EXPECT_EQ(parts.numbers, whole.numbers);
    EXPECT_NE(parts.numbers, Model(1).numbers);
    EXPECT_EQ(parts.optimizer.progress.statistics.micro_batches, 4);
  }
}

}  // namespace
}  // namespace optim
