#include "runtime/memory/pool.h"

#include <algorithm>
#include <new>

#include "runtime/platform/memory.h"

namespace optim {
namespace {

constexpr int64_t kSlabAlignment = 256;

// Every OpenCL device allows a buffer of this size.
constexpr int64_t kLargestSharedSlab = int64_t{128} << 20;

class Heap final : public Pool {
 public:
  Address allocate(int64_t bytes) override { return {platform::allocate(bytes).release()}; }
  void release(const Address& address, int64_t) noexcept override {
    platform::Free()(address.data);
  }
};

// Never destroyed: an optimizer may outlive this file's statics.
constinit union LastingHeap {
  Heap pool;
  constexpr LastingHeap() : pool() {}
  ~LastingHeap() {}  // NOLINT(modernize-use-equals-default): that one would be deleted.
} lasting_heap;

}  // namespace

int64_t taken_from_driver(int64_t bytes) {
  return bytes <= kDriverPage / 2 ? bytes : round_up(bytes, kDriverPage);
}

int64_t in_slab(int64_t bytes) { return round_up(std::max<int64_t>(bytes, 1), kSlabAlignment); }

Pool& heap() { return lasting_heap.pool; }

int64_t SlabPool::slab_size(int64_t bytes) const {
  for (const int64_t next : expected_) {
    if (bytes + in_slab(next) > kLargestSharedSlab) return bytes;
    bytes += in_slab(next);
  }
  // Only what is far smaller than a slab is likely to have its rest filled.
  return bytes < kDriverPage / 8 ? kDriverPage : bytes;
}

Address SlabPool::allocate(int64_t bytes) {
  bytes = in_slab(bytes);
  if (!expected_.empty()) expected_.pop_front();
  for (Slab& slab : slabs_) {
    if (const auto offset = slab.free.take(bytes)) return slab.memory.address() + *offset;
  }
  const int64_t size = slab_size(bytes);
  Slab slab{{source_, size}, FreeList(size)};
  slab.free.take(bytes);
  return slabs_.emplace_back(std::move(slab)).memory.address();
}

void SlabPool::release(const Address& address, int64_t bytes) noexcept {
  const auto offset_in = [&](const Slab& slab) {
    return address.offset() - slab.memory.address().offset();
  };
  const auto slab = std::ranges::find_if(slabs_, [&](const Slab& each) {
    return each.memory.address().place == address.place &&
           std::cmp_less(offset_in(each), each.memory.bytes());
  });
  slab->free.give_back(static_cast<int64_t>(offset_in(*slab)), in_slab(bytes));
  if (slab->free.is_unused()) slabs_.erase(slab);
}

Address Bundle::allocate(int64_t bytes) {
  memory_.reserve(source_, bytes_);
  ++count_;
  return memory_.address() + std::exchange(filled_, filled_ + in_slab(bytes));
}

void Bundle::release(const Address&, int64_t) noexcept {
  if (--count_ == 0) memory_ = {};
}

}  // namespace optim
