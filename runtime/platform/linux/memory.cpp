#include "runtime/platform/memory.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/error.h"

namespace optim::platform {
namespace {

constexpr size_t kCacheLine = 64;
constexpr size_t kHugePage = size_t{2} << 20;

}  // namespace

// Only whole huge pages inside the allocation, so that none is paid for and left unused.
void prefer_huge_pages(void* start, size_t bytes) {
  if (std::align(kHugePage, kHugePage, start, bytes) == nullptr) return;
  madvise(start, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void Free::operator()(std::byte* memory) const { std::free(memory); }

Memory allocate(int64_t bytes) {
  const size_t size = std::max<size_t>(bytes, 1);
  void* memory = nullptr;
  if (posix_memalign(&memory, kCacheLine, size) != 0) {
    fail(Fault::kMemory, "out of memory: cannot allocate ", bytes, " bytes of state");
  }
  prefer_huge_pages(memory, size);
  return Memory(static_cast<std::byte*>(memory));
}

}  // namespace optim::platform
