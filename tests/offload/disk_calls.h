// This program's own pread, pwrite, fallocate and posix_fallocate, which the library calls in place
// of the C library's. They count, and fail, only for files that have no name.
#pragma once

#include <atomic>
#include <cstdint>

namespace optim_test {

struct DiskCalls {
  struct Kind {
    std::atomic<int64_t> calls, bytes;
    std::atomic<int64_t> off_the_main_thread;
    std::atomic<int64_t> fails_after;  // So many calls.
  };

  DiskCalls() { reset(); }
  void reset();

  Kind reads, writes, reservations, discards;
  std::atomic<int> file;  // The last one seen.
};

extern DiskCalls disk;

}  // namespace optim_test
