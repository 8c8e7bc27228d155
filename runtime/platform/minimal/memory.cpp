// All memory comes from the two functions that the program defines.
#include "runtime/platform/memory.h"

#include <algorithm>
#include <new>
#include <utility>

#include "liboptim.h"
#include "runtime/error.h"

namespace optim::platform {
namespace {

// One HVX vector, and a cache line elsewhere.
constexpr size_t kStateAlignment = 128;

void* allocate_object(size_t bytes, size_t alignment) {
  void* memory = optim_host_allocate(std::max<size_t>(bytes, 1), alignment);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}

void release(void* memory) {
  if (memory != nullptr) optim_host_free(memory);
}

}  // namespace

void prefer_huge_pages(void*, size_t) {}

void Free::operator()(std::byte* memory) const { release(memory); }

Memory allocate(int64_t bytes) {
  void* memory = std::in_range<size_t>(bytes)
                     ? optim_host_allocate(std::max<size_t>(bytes, 1), kStateAlignment)
                     : nullptr;
  if (memory == nullptr) {
    fail(Fault::kMemory, "out of memory: cannot allocate ", bytes, " bytes of state");
  }
  return Memory(static_cast<std::byte*>(memory));
}

}  // namespace optim::platform

// The runtime's containers allocate through these. They are weak, so that a C++ program may have
// its own.
using optim::platform::allocate_object;
using optim::platform::release;

[[gnu::weak]] void* operator new(size_t bytes) {
  return allocate_object(bytes, __STDCPP_DEFAULT_NEW_ALIGNMENT__);
}
[[gnu::weak]] void* operator new(size_t bytes, std::align_val_t alignment) {
  return allocate_object(bytes, static_cast<size_t>(alignment));
}
[[gnu::weak]] void operator delete(void* memory) noexcept { release(memory); }
[[gnu::weak]] void operator delete(void* memory, size_t) noexcept { release(memory); }
[[gnu::weak]] void operator delete(void* memory, std::align_val_t) noexcept { release(memory); }
[[gnu::weak]] void operator delete(void* memory, size_t, std::align_val_t) noexcept {
  release(memory);
}
