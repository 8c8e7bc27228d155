// Random views, against a list of every element's address.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>
#include <vector>

#include "runtime/tensor/overlap.h"
#include "runtime/tensor/strided.h"
#include "tests/support/numbers.h"

namespace optim {
namespace {

constexpr int64_t kArena = 1024;

struct RandomView {
  explicit RandomView(optim_test::Random& random) : origin(kArena / 2 + random.below(24)) {
    for (int64_t rank = 1 + random.below(3); rank > 0; --rank) {
      shape.push_back(1 + random.below(4));
      strides.push_back(random.below(25) - 10);
    }
  }

  [[nodiscard]] std::vector<int64_t> offsets() const {
    std::vector<int64_t> outer{origin};
    for (size_t dim = 0; dim < shape.size(); ++dim) {
      std::vector<int64_t> inner;
      for (const int64_t offset : outer) {
        for (int64_t i = 0; i < shape[dim]; ++i) inner.push_back(offset + i * strides[dim]);
      }
      outer = inner;
    }
    return outer;
  }

  Tensor in(std::vector<float>& arena) const {
    return make_tensor({reinterpret_cast<std::byte*>(arena.data() + origin)}, Format::kF32, shape,
                       strides.data());
  }

  int64_t origin;
  std::vector<int64_t> shape, strides;
};

TEST(Views, ClashExactlyWhenAWrittenElementIsShared) {
  optim_test::Random random(1);
  std::vector<float> arena(kArena);
  OverlapCheck check;
  std::array<int, 3> verdicts{};
  for (int round = 0; round < 10'000; ++round) {
    const RandomView a(random), b(random), reader(random);
    std::set<int64_t> written;
    bool clash = false;
    for (const RandomView* view : {&a, &b}) {
      for (const int64_t offset : view->offsets()) clash |= !written.insert(offset).second;
    }
    const bool read_clash =
        std::ranges::any_of(reader.offsets(), [&](int64_t at) { return written.contains(at); });

    for (int repeat = 0; repeat < 2; ++repeat) {
      check.begin();
      check.add_written(a.in(arena), 0);
      check.add_written(b.in(arena), 1);
      ASSERT_EQ(check.check_written().has_value(), clash) << round;
      if (clash) continue;
      ASSERT_EQ(check.check_read(reader.in(arena), 2).has_value(), read_clash) << round;
    }
    ++verdicts[clash ? 2 : static_cast<int>(read_clash)];
  }
  EXPECT_GT(std::ranges::min(verdicts), 500);
}

TEST(Views, AreGatheredAndScatteredInRowMajorOrderFromAnyElement) {
  optim_test::Random random(2);
  for (int round = 0; round < 3000; ++round) {
    std::vector<float> arena(kArena);
    std::iota(arena.begin(), arena.end(), 0);
    const RandomView view(random);
    const Tensor tensor = view.in(arena);
    const int64_t begin = random.below(tensor.elements);
    const int64_t count = 1 + random.below(tensor.elements - begin);
    const StridedRange range{tensor.data, tensor.shape, tensor.strides, 4, begin, count};
    const std::vector<int64_t> offsets = view.offsets();

    std::vector<float> copy(count);
    gather(range, reinterpret_cast<std::byte*>(copy.data()));
    ASSERT_EQ(copy, std::vector<float>(offsets.begin() + begin, offsets.begin() + begin + count));

    std::vector<float> expected = arena;
    for (int64_t i = 0; i < count; ++i) expected[offsets[begin + i]] = copy[i] = -copy[i];
    scatter(range, reinterpret_cast<std::byte*>(copy.data()));
    ASSERT_EQ(arena, expected);
  }
}

}  // namespace
}  // namespace optim
