#include "tests/support/buffer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>

namespace optim_test {
namespace {

constexpr int64_t kCacheLine = 64;
constexpr int64_t kGuardSize = 2 * kCacheLine;
// Large and finite in every float dtype, so that a stray read spoils the result too.
constexpr uint8_t kGuard = 0x7A;

bool intact(const uint8_t* begin, const uint8_t* end) {
  return std::all_of(begin, end, [](uint8_t byte) { return byte == kGuard; });
}

}  // namespace

Buffer::Buffer(int64_t size, int64_t misalignment)
    : storage_(kCacheLine + kGuardSize + misalignment + size + kGuardSize, kGuard) {
  const auto to_cache_line = -reinterpret_cast<uintptr_t>(storage_.data()) % kCacheLine;
  begin_ = storage_.data() + to_cache_line + kGuardSize + misalignment;
  end_ = begin_ + size;
  std::fill(begin_, end_, 0);
}

Buffer::~Buffer() {
  EXPECT_TRUE(intact(storage_.data(), begin_)) << "memory before a tensor was written";
  EXPECT_TRUE(intact(end_, storage_.data() + storage_.size()))
      << "memory past a tensor was written";
}

void Buffer::write(const Bytes& bytes) {
  if (std::ssize(bytes) != end_ - begin_) throw std::invalid_argument("not the buffer's size");
  std::copy(bytes.begin(), bytes.end(), begin_);
}

}  // namespace optim_test
