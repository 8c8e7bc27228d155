#include "tests/cuda_stand_in/memory.h"

#include <algorithm>

#include "tests/cuda_stand_in/misuse.h"

namespace stand_in {
namespace {

constexpr uint64_t kAlignment = 256;
// Linux maps nothing here.
constexpr uint64_t kFirstAddress = uint64_t{1} << 45;
// Allocations take turns between two zones, so that a 32-bit offset between them would show.
constexpr uint64_t kZoneSize = uint64_t{1} << 44;
// New memory holds rubbish, but filling all of a large pool would take too long.
constexpr uint64_t kRubbishBytes = 1 << 20;

// As NVIDIA's driver does, it gives whole pages to all but small allocations, which share theirs.
int64_t taken_for(int owner, uint64_t size) {
  constexpr uint64_t kPage = 2 << 20;
  if (owner == Memory::kHost || size <= kPage / 2) return static_cast<int64_t>(size);
  return static_cast<int64_t>((size + kPage - 1) / kPage * kPage);
}

}  // namespace

// Device addresses are never used twice, and have gaps between them.
uint64_t Memory::allocate(int owner, uint64_t size) {
  void* storage = nullptr;
  if (posix_memalign(&storage, kAlignment, size) != 0) return 0;
  const std::span bytes(static_cast<uint8_t*>(storage), size);
  std::fill_n(bytes.begin(), std::min(size, kRubbishBytes), 0xCD);

  auto address = reinterpret_cast<uint64_t>(storage);
  if (owner != kHost) {
    address = kFirstAddress + count_++ % 2 * kZoneSize + used_addresses_;
    used_addresses_ += (size / kAlignment + 2) * kAlignment;
  }
  (owner == kHost ? pinned_bytes : device_bytes) += taken_for(owner, size);
  peak_device_bytes = std::max(peak_device_bytes, device_bytes);
  allocations_.emplace(address, Allocation{owner, {address, bytes}, {storage, std::free}});
  return address;
}

void Memory::free(uint64_t address, bool pinned) {
  const auto found = allocations_.find(address);
  require(found != allocations_.end() && (found->second.owner == kHost) == pinned,
          "this is not the start of a live allocation of that kind");
  (pinned ? pinned_bytes : device_bytes) -=
      taken_for(found->second.owner, found->second.region.bytes.size());
  allocations_.erase(found);
}

const Memory::Allocation* Memory::around(uint64_t address) const {
  auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const Allocation& allocation = (--after)->second;
  return allocation.region.find(address, 1) != nullptr ? &allocation : nullptr;
}

ptx::Region Memory::visible(int device, uint64_t address) const {
  const Allocation* found = around(address);
  const bool reachable = found != nullptr && (found->owner == device || found->owner == kHost);
  return reachable ? found->region : ptx::Region();
}

uint8_t* Memory::on_device(uint64_t address, uint64_t size) const {
  const Allocation* found = around(address);
  uint8_t* bytes =
      found != nullptr && found->owner != kHost ? found->region.find(address, size) : nullptr;
  if (bytes == nullptr) {
    misuse(size, " bytes at ", std::hex, std::showbase, address, " are not in a device allocation");
  }
  return bytes;
}

bool Memory::is_pinned(const void* pointer, uint64_t size) const {
  const auto address = reinterpret_cast<uint64_t>(pointer);
  const Allocation* found = around(address);
  if (found == nullptr) return false;
  require(found->owner == kHost, "a device address was given for a host one");
  require(found->region.find(address, size) != nullptr, "the range runs out of its pinned memory");
  return true;
}

}  // namespace stand_in
