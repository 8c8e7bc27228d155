// A Step, driven by hand.
#include <gtest/gtest.h>

#include <numeric>

#include "runtime/optimizer/steps.h"

namespace optim {
namespace {

struct Model {
  Model() {
    std::iota(numbers.begin(), numbers.end(), -7.0F);
    for (size_t i = 0; i < 6; ++i) {
      const Address address{reinterpret_cast<std::byte*>(&numbers[5 * i])};
      (i < 3 ? weights : grads).push_back(row_major(address, Format::kF32, kShape, 5));
    }
    for (int64_t i = 0; i < 3; ++i) optimizer.add_params(0, {}, {&weights[i], 1});
  }

  static constexpr std::array<int64_t, 1> kShape{5};
  std::array<float, 30> numbers{};
  std::vector<Tensor> weights, grads;
  Optimizer optimizer{"adam"};
};

TEST(Step, MomentsStartAsFarIntoACacheLineAsTheirWeight) {
  const std::array<int64_t, 1> shape{kWorthAligning};
  std::vector<float> numbers(2 * kWorthAligning + 16, 1);
  for (int64_t first = 0; first < 16; ++first) {
    const auto view = [&](int64_t at) {
      return row_major({reinterpret_cast<std::byte*>(&numbers[at])}, Format::kF32, shape, shape[0]);
    };
    const Tensor weight = view(first), grad = view(first + shape[0]);
    Optimizer optimizer{"adam"};
    optimizer.add_params(0, {}, {&weight, 1});
    step(optimizer, {&weight, 1}, {&grad, 1}, 1);
    for (const size_t moment : {Param::kFirstMoment, Param::kFirstMoment + 1}) {
      const Tensor& held = optimizer.store.params()[0].slots[moment].tensor();
      EXPECT_EQ(offset_in_line(held.data), offset_in_line(weight.data));
    }
  }
}

// No real update takes as long as the first of these times, or as short as the second.
TEST(Step, TellsTheGovernorHowLongItsKernelsTook) {
  for (const auto& [before, bits] : {std::pair{1e6, 8}, {1e-12, 16}}) {
    Model model;
    Governor& governor = model.optimizer.progress.governor;
    model.optimizer.set(kAllGroups, "power_budget", 1.0);
    for (int update = 0; update < Governor::kSpan; ++update) {
      governor.report(2);
      governor.count_seconds(before);
      governor.close_update(/*applied=*/true);
    }
    for (int update = 0; update < 2 * Governor::kSpan; ++update) {
      governor.report(0.7);
      step(model.optimizer, model.weights, model.grads, 1);
    }
    EXPECT_EQ(governor.bits(), bits);
  }
}

}  // namespace
}  // namespace optim
