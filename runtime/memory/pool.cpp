#include "runtime/memory/pool.h"

#include <algorithm>
#include <array>
#include <new>

#include "runtime/platform/memory.h"

namespace optim {
namespace {

constexpr int64_t kSlabAlignment = 256;

// Drivers hand out no less, and every OpenCL device allows a buffer of the larger size.
constexpr int64_t kSmallestSlab = int64_t{2} << 20;
constexpr int64_t kLargestSharedSlab = int64_t{128} << 20;

int64_t in_slab(int64_t bytes) {
  return (std::max<int64_t>(bytes, 1) + kSlabAlignment - 1) / kSlabAlignment * kSlabAlignment;
}

class Heap final : public Pool {
 public:
  Address allocate(int64_t bytes) override { return {platform::allocate(bytes).release()}; }
  void release(const Address& address, int64_t) noexcept override {
    platform::Free()(address.data);
  }
};

}  // namespace

// Never destroyed: an optimizer may outlive this file's statics.
Pool& heap() {
  alignas(Heap) static std::array<std::byte, sizeof(Heap)> storage;
  static Pool* const pool = new (storage.data()) Heap;
  return *pool;
}

int64_t SlabPool::slab_size(int64_t bytes) const {
  for (const int64_t next : expected_) {
    if (bytes + in_slab(next) > kLargestSharedSlab) return bytes;
    bytes += in_slab(next);
  }
  return std::max(bytes, kSmallestSlab);
}

Address SlabPool::cut(Slab& slab, std::vector<Hole>::iterator hole, int64_t bytes) {
  const Address address = slab.memory.address() + hole->offset;
  *hole = {hole->offset + bytes, hole->bytes - bytes};
  if (hole->bytes == 0) slab.holes.erase(hole);
  ++slab.allocations;
  return address;
}

Address SlabPool::allocate(int64_t bytes) {
  bytes = in_slab(bytes);
  if (!expected_.empty()) expected_.pop_front();
  const auto fits = [&](const Hole& hole) { return hole.bytes >= bytes; };
  for (Slab& slab : slabs_) {
    if (std::ranges::none_of(slab.holes, fits)) continue;
    if (slab.holes.capacity() < slab.allocations + 2) slab.holes.reserve(2 * slab.allocations + 2);
    return cut(slab, std::ranges::find_if(slab.holes, fits), bytes);
  }
  const int64_t size = slab_size(bytes);
  Slab slab{{source_, size}, 0, {}};
  slab.holes.reserve(2);
  slab.holes.push_back({0, size});
  Slab& added = slabs_.emplace_back(std::move(slab));
  return cut(added, added.holes.begin(), bytes);
}

void SlabPool::release(const Address& address, int64_t bytes) noexcept {
  const auto offset_in = [&](const Slab& slab) {
    return address.offset() - slab.memory.address().offset();
  };
  const auto slab = std::ranges::find_if(slabs_, [&](const Slab& each) {
    return each.memory.address().place == address.place &&
           std::cmp_less(offset_in(each), each.memory.bytes());
  });
  if (--slab->allocations == 0) {
    slabs_.erase(slab);
    return;
  }
  std::vector<Hole>& holes = slab->holes;
  Hole freed{static_cast<int64_t>(offset_in(*slab)), in_slab(bytes)};
  auto next = std::ranges::lower_bound(holes, freed.offset, {}, &Hole::offset);
  if (next != holes.end() && next->offset == freed.offset + freed.bytes) {
    freed.bytes += next->bytes;
    next = holes.erase(next);
  }
  if (next != holes.begin() && (next - 1)->offset + (next - 1)->bytes == freed.offset) {
    (next - 1)->bytes += freed.bytes;
  } else {
    holes.insert(next, freed);
  }
}

}  // namespace optim
