// A program of its own, since it takes 9 GB of memory.
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <span>
#include <vector>

#include "tests/support/support.h"

namespace optim_test {
namespace {

TEST(Lengths, MoreThanTwoToThe31Elements) {
  if (sysconf(_SC_PHYS_PAGES) < 12'000'000'000 / sysconf(_SC_PAGESIZE)) {
    GTEST_SKIP() << "hardware: it needs a machine with 12 GB of memory";
  }
  constexpr uint16_t kOne = 0x3F80;
  constexpr uint16_t kHalf = 0x3F00;
  const int64_t size = (int64_t{1} << 31) + 17;
  std::vector<uint16_t> piece(1 << 16, kOne);
  const auto bytes_at = [&](int64_t start) {
    const int64_t count = std::min<int64_t>(std::ssize(piece), size - start);
    return std::span(reinterpret_cast<uint8_t*>(piece.data()), 2 * count);
  };

  const Device& device = test_device();
  optim_tensor weight = OPTIM_TENSOR(nullptr, OPTIM_BF16, 1, &size);
  optim_tensor grad = weight;
  for (optim_tensor* tensor : {&weight, &grad}) {
    device.point(*tensor, device.allocate(2 * size), 0);
    for (int64_t start = 0; start < size; start += std::ssize(piece)) {
      device.write(tensor->data, 2 * start, bytes_at(start));
    }
  }
  const Optimizer sgd("sgd", {{"lr", 0.5}, {"master_bits", 16}, {"skip_nonfinite", true}});
  OPTIM_INIT(optim_result, result);
  check(optim_add_params(sgd.c(), 0, nullptr, &weight, 1));
  check(optim_step(sgd.c(), &weight, &grad, 1, &result));
  EXPECT_NEAR(result.grad_norm, 46340.95, 0.005);

  const std::vector<uint16_t> expected(piece.size(), kHalf);
  for (int64_t start = 0; start < size; start += std::ssize(piece)) {
    device.read(weight.data, 2 * start, bytes_at(start));
    ASSERT_TRUE(piece == expected) << "from element " << start;
  }
  for (void* memory : {weight.data, grad.data}) device.release(memory);
}

}  // namespace
}  // namespace optim_test
