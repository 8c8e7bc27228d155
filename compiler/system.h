// Files and other programs, for optimc.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace optim::compiler {

std::string read_file(const std::filesystem::path& path);
// Makes the folders on the way, and replaces the file atomically.
void write_file(const std::filesystem::path& path, std::string_view bytes);

// Runs a program, without a shell, and says whether it succeeded. It shares optimc's standard
// error, and its standard output unless that goes to the file `output`.
[[nodiscard]] bool succeeds(const std::vector<std::string>& command,
                            const std::filesystem::path& output = {});

class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
};

}  // namespace optim::compiler
