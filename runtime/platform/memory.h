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

}  // namespace optim::platform
