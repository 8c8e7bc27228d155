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

std::string next_temporary_name() {
  static std::atomic<uint64_t> serial;
  return concat(".liboptim-", getpid(), "-", serial++, ".tmp");
}

int open_unnamed(const Descriptor& folder, mode_t mode) {
  return openat(folder.get(), ".", O_TMPFILE | O_WRONLY | O_CLOEXEC, mode);
}

int link_unnamed(const Descriptor& file, const Descriptor& folder, const char* name) {
  const std::string self = concat("/proc/self/fd/", file.get());
  return linkat(AT_FDCWD, self.c_str(), folder.get(), name, AT_SYMLINK_FOLLOW);
}

// That takes /proc, a file system with such files, and leave to make hard links, which an Android
// app lacks. It is tried on an empty file, since what a full one holds would be lost.
bool can_link_unnamed(const Descriptor& folder, mode_t mode) {
  Descriptor trial;
  trial.reset(open_unnamed(folder, mode));
  const std::string name = next_temporary_name();
  return trial.get() >= 0 && link_unnamed(trial, folder, name.c_str()) == 0 &&
         unlinkat(folder.get(), name.c_str(), 0) == 0;
}

}  // namespace

std::string absolute_path(std::string_view path) {
  std::error_code error;
  std::string absolute = std::filesystem::absolute(path, error);
  if (error) fail(Fault::kIo, "cannot find the working folder for '", path, "': ", error.message());
  return absolute;
}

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

  // A file with no name dies with its process.
  const mode_t mode = replaces ? earlier.st_mode & ACCESSPERMS : kNewFileMode;
  if (can_link_unnamed(folder_, mode)) file_.reset(open_unnamed(folder_, mode));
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
  while (temporary_name_.empty()) {
    std::string name = next_temporary_name();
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
  take_temporary_name([&](const char* name) { return link_unnamed(file_, folder_, name); });
  checked([&] {
    return renameat(folder_.get(), temporary_name_.c_str(), folder_.get(), name_.c_str());
  });
  temporary_name_.clear();
  // EINVAL: this file system cannot sync a folder.
  if (fsync(folder_.get()) != 0 && errno != EINVAL) fail_with_errno();
}

}  // namespace optim::platform
