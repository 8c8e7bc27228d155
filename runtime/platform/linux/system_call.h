// System calls whose failure is a Fault::kIo.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <span>
#include <system_error>

#include "runtime/error.h"

namespace optim::platform {

[[noreturn]] inline void fail_with_errno() {
  fail(Fault::kIo, std::generic_category().message(errno));
}

template <typename Call>
auto checked(const Call& call) {
  for (;;) {
    const auto result = call();
    if (result >= 0) return result;
    if (errno != EINTR) fail_with_errno();
  }
}

inline void read_fully(int file, int64_t offset, std::span<std::byte> out) {
  while (!out.empty()) {
    const ssize_t got = checked([&] { return pread(file, out.data(), out.size(), offset); });
    if (got == 0) fail(Fault::kIo, "the file shrank while it was being read");
    out = out.subspan(got);
    offset += got;
  }
}

}  // namespace optim::platform
