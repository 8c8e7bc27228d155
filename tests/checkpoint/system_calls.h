// This program's own fsync, pread, openat and linkat, which the library calls in place of the C
// library's.
#pragma once

#include <cstdint>
#include <functional>

namespace optim_test {

// A hook runs before its call, and gives an errno to fail it with, or 0.
struct Hooks {
  std::function<int(int descriptor)> fsync;
  std::function<int(int64_t offset)> pread;
  std::function<int(int flags)> openat;
  std::function<int(int flags)> linkat;
};

extern Hooks hooks;

}  // namespace optim_test
