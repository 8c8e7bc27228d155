#include "tests/support/buffer.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>

namespace optim_test {
namespace {

constexpr int64_t kGuardSize = 128;  // Whole cache lines.
// Large and finite in every float dtype, so that a stray read spoils the result too.
constexpr uint8_t kGuard = 0x7A;

bool intact(const Bytes& guard) { return guard == Bytes(guard.size(), kGuard); }

}  // namespace

Buffer::Buffer(const Device& device, int64_t size, int64_t misalignment)
    : device_(device),
      begin_(kGuardSize + misalignment),
      size_(size),
      memory_(device.allocate(begin_ + size + kGuardSize)) {
  Bytes contents(begin_ + size + kGuardSize, kGuard);
  std::fill_n(contents.begin() + begin_, size, 0);
  device_.write(memory_, 0, contents);
}

Buffer::~Buffer() {
  EXPECT_TRUE(intact(read(0, begin_))) << "memory before a tensor was written";
  EXPECT_TRUE(intact(read(begin_ + size_, kGuardSize))) << "memory past a tensor was written";
  device_.release(memory_);
}

void Buffer::point(optim_tensor& tensor, int64_t offset) const {
  device_.point(tensor, memory_, begin_ + offset);
}

Bytes Buffer::read(int64_t offset, int64_t size) const {
  Bytes bytes(size);
  if (size > 0) device_.read(memory_, offset, bytes);
  return bytes;
}

void Buffer::write(const Bytes& bytes) {
  if (std::ssize(bytes) != size_) throw std::invalid_argument("not the buffer's size");
  if (size_ > 0) device_.write(memory_, begin_, bytes);
}

}  // namespace optim_test
