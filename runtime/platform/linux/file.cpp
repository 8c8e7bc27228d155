#include "runtime/platform/file.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <filesystem>

#include "runtime/platform/linux/system_call.h"

namespace optim::platform {
namespace {

constexpr int64_t kWritebackBytes = int64_t{8} << 20;
constexpr mode_t kNewFileMode = 0666;
constexpr const char* kOwnDescriptors = "/proc/self/fd/";

void require_regular(const struct stat& status) {
  if (S_ISDIR(status.st_mode)) fail(Fault::kIo, "it is a directory");
  if (!S_ISREG(status.st_mode)) fail(Fault::kIo, "it is not a regular file");
}

struct stat status_of(const Descriptor& file) {
  struct stat status{};
  checked([&] { return fstat(file.get(), &status); });
  return status;
}

// Where an ordinary write to `path` would go.
std::filesystem::path follow_links(std::filesystem::path path) {
  constexpr int kMaxLinks = 40;
  for (int links = 0; links < kMaxLinks; ++links) {
    std::error_code no_link;
    const std::filesystem::path target = std::filesystem::read_symlink(path, no_link);
    if (no_link) break;
    path = path.parent_path() / target;
  }
  return path;
}

}  // namespace

void Descriptor::reset(int number) {
  if (number_ >= 0) close(number_);
  number_ = number;
}

InputFile::InputFile(const char* path) {
  // Opening a FIFO would otherwise wait for a writer.
  file_.reset(checked([&] { return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY); }));
  const struct stat status = status_of(file_);
  require_regular(status);
  size_ = status.st_size;
  modified_ = status.st_mtim;
}

void InputFile::read(int64_t offset, std::span<std::byte> out) const {
  read_fully(file_.get(), offset, out);
}

void InputFile::check_unchanged() const {
  const timespec modified = status_of(file_).st_mtim;
  if (modified.tv_sec != modified_.tv_sec || modified.tv_nsec != modified_.tv_nsec) {
    fail(Fault::kIo, "the file changed while it was being read");
  }
}

ReplacementFile::ReplacementFile(const char* path) {
  struct stat earlier{};
  const bool replaces = stat(path, &earlier) == 0;
  if (!replaces && (errno != ENOENT || *path == '\0')) fail_with_errno();
  if (replaces) require_regular(earlier);

  const std::filesystem::path target = follow_links(path);
  const std::filesystem::path folder = target.parent_path() / ".";
  name_ = target.filename();
  folder_.reset(checked([&] { return open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC); }));

  // A file with no name dies with its process. Not every file system has them.
  const mode_t mode = replaces ? earlier.st_mode & ACCESSPERMS : kNewFileMode;
  if (access(kOwnDescriptors, X_OK) == 0) {
    file_.reset(openat(folder_.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  }
  if (file_.get() < 0) {
    take_temporary_name([&](const char* name) {
      file_.reset(openat(folder_.get(), name, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, mode));
      return file_.get();
    });
  }
  if (replaces) fchmod(file_.get(), mode);  // Gives back what the umask took, where modes exist.
}

ReplacementFile::~ReplacementFile() {
  if (!temporary_name_.empty()) unlinkat(folder_.get(), temporary_name_.c_str(), 0);
}

template <typename Create>
void ReplacementFile::take_temporary_name(const Create& create) {
  static std::atomic<uint64_t> serial;
  while (temporary_name_.empty()) {
    std::string name = concat(".liboptim-", getpid(), "-", serial++, ".tmp");
    if (create(name.c_str()) >= 0) {
      temporary_name_ = std::move(name);
    } else if (errno != EEXIST && errno != EINTR) {
      fail_with_errno();
    }
  }
}

void ReplacementFile::append(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const ssize_t written = checked([&] { return write(file_.get(), bytes.data(), bytes.size()); });
    bytes = bytes.subspan(written);
    size_ += written;
  }
  if (size_ - sent_ >= kWritebackBytes) {
    // Only a hint, so that the disk works while we do; fsync reports any error.
    sync_file_range(file_.get(), sent_, size_ - sent_, SYNC_FILE_RANGE_WRITE);
    sent_ = size_;
  }
}

void ReplacementFile::commit() {
  checked([&] { return fsync(file_.get()); });
  if (temporary_name_.empty()) {
    const std::string self = concat(kOwnDescriptors, file_.get());
    take_temporary_name([&](const char* name) {
      return linkat(AT_FDCWD, self.c_str(), folder_.get(), name, AT_SYMLINK_FOLLOW);
    });
  }
  checked([&] {
    return renameat(folder_.get(), temporary_name_.c_str(), folder_.get(), name_.c_str());
  });
  temporary_name_.clear();
  // EINVAL: this file system cannot sync a folder.
  if (fsync(folder_.get()) != 0 && errno != EINVAL) fail_with_errno();
}

}  // namespace optim::platform
