#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

namespace optim::platform {

struct Free {
  void operator()(std::byte* memory) const;
};
using Memory = std::unique_ptr<std::byte, Free>;

// Uninitialised, and aligned to a cache line. Throws if there is not enough.
Memory allocate(int64_t bytes);

// A hint, for memory that is about to be written for the first time. Huge pages spare a step most
// of its TLB misses.
void prefer_huge_pages(void* start, size_t bytes);

}  // namespace optim::platform
