#include "runtime/memory/free_list.h"

#include <algorithm>

namespace optim {

std::optional<int64_t> FreeList::take(int64_t bytes) {
  if (holes_.capacity() < taken_ + 2) holes_.reserve(2 * taken_ + 2);
  const auto hole =
      std::ranges::find_if(holes_, [&](const Hole& each) { return each.bytes >= bytes; });
  if (hole == holes_.end()) return std::nullopt;
  const int64_t offset = hole->offset;
  *hole = {offset + bytes, hole->bytes - bytes};
  if (hole->bytes == 0) holes_.erase(hole);
  ++taken_;
  return offset;
}

void FreeList::give_back(int64_t offset, int64_t bytes) noexcept {
  --taken_;
  auto next = std::ranges::lower_bound(holes_, offset, {}, &Hole::offset);
  if (next != holes_.end() && next->offset == offset + bytes) {
    bytes += next->bytes;
    next = holes_.erase(next);
  }
  if (next != holes_.begin() && (next - 1)->offset + (next - 1)->bytes == offset) {
    (next - 1)->bytes += bytes;
  } else {
    holes_.insert(next, {offset, bytes});
  }
}

}  // namespace optim
