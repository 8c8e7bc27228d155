#include "runtime/platform/scratch_file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <cstdlib>

#include "runtime/platform/linux/system_call.h"

namespace optim::platform {

// /tmp is often in memory.
const char* ScratchFile::default_folder() {
  const char* chosen = std::getenv("TMPDIR");
  if (chosen == nullptr || *chosen == '\0') chosen = "/var/tmp";
  if (!is_in_memory(chosen)) return chosen;
  for (const char* folder : {"/var/tmp", "/tmp"}) {
    if (access(folder, W_OK | X_OK) == 0 && !is_in_memory(folder)) return folder;
  }
  return chosen;
}

bool ScratchFile::is_in_memory(const char* folder) {
  struct statfs system{};
  return statfs(folder, &system) == 0 &&
         (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

ScratchFile::ScratchFile(const char* folder) {
  file_.reset(open(folder, O_TMPFILE | O_EXCL | O_RDWR | O_CLOEXEC, S_IRUSR | S_IWUSR));
  if (file_.get() >= 0) return;
  // Where a file system has no nameless files, this one has a name for an instant, while it is
  // empty.
  std::string name = concat(folder, "/.liboptim-XXXXXX");
  file_.reset(checked([&] { return mkostemp(name.data(), O_CLOEXEC); }));
  checked([&] { return unlink(name.c_str()); });
}

void ScratchFile::reserve(int64_t offset, int64_t bytes) {
  checked([&] { return (errno = posix_fallocate(file_.get(), offset, bytes)) == 0 ? 0 : -1; });
}

bool ScratchFile::discard(int64_t offset, int64_t bytes) noexcept {
  return fallocate(file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset, bytes) == 0;
}

void ScratchFile::read(int64_t offset, std::span<std::byte> out) const {
  read_fully(file_.get(), offset, out);
}

void ScratchFile::write(int64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    const ssize_t written =
        checked([&] { return pwrite(file_.get(), bytes.data(), bytes.size(), offset); });
    bytes = bytes.subspan(written);
    offset += written;
  }
}

}  // namespace optim::platform
