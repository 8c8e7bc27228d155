#include "tests/offload/disk_calls.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <initializer_list>

namespace optim_test {

DiskCalls disk;

void DiskCalls::reset() {
  for (Kind* kind : {&reads, &writes, &reservations, &discards}) {
    kind->calls = kind->bytes = kind->off_the_main_thread = 0;
    kind->fails_after = INT64_MAX;
  }
}

namespace {

bool may_pass(DiskCalls::Kind& kind, int file, int64_t bytes) {
  struct stat status{};
  if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode) || status.st_nlink != 0) return true;
  disk.file = file;
  kind.bytes += bytes;
  if (gettid() != getpid()) ++kind.off_the_main_thread;
  return kind.calls++ < kind.fails_after;
}

ssize_t io_fault() {
  errno = EIO;
  return -1;
}

}  // namespace
}  // namespace optim_test

#pragma GCC visibility push(default)

ssize_t pread(int fd, void* buf, size_t nbytes, off_t offset) {
  using namespace optim_test;
  return may_pass(disk.reads, fd, nbytes) ? syscall(SYS_pread64, fd, buf, nbytes, offset)
                                          : io_fault();
}

ssize_t pwrite(int fd, const void* buf, size_t n, off_t offset) {
  using namespace optim_test;
  return may_pass(disk.writes, fd, n) ? syscall(SYS_pwrite64, fd, buf, n, offset) : io_fault();
}

int posix_fallocate(int fd, off_t offset, off_t len) {
  using namespace optim_test;
  if (!may_pass(disk.reservations, fd, len)) return ENOSPC;
  return syscall(SYS_fallocate, fd, 0, offset, len) == 0 ? 0 : errno;
}

int fallocate(int fd, int mode, off_t offset, off_t len) {
  using namespace optim_test;
  return static_cast<int>(may_pass(disk.discards, fd, len)
                              ? syscall(SYS_fallocate, fd, mode, offset, len)
                              : io_fault());
}

#pragma GCC visibility pop
