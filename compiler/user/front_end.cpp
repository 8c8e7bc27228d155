#include "compiler/user/front_end.h"

#include <algorithm>
#include <iomanip>

#include "compiler/system.h"
#include "runtime/error.h"

namespace optim::compiler {
namespace {

namespace fs = std::filesystem;

// Leaves out strings and comments, whose brackets need not pair. Both end with their line.
std::string without_text(const std::string& source) {
  std::string code;
  std::istringstream lines(source);
  for (std::string line, text; std::getline(lines, line);) {
    std::istringstream rest(line);
    for (int next = 0; (next = rest.peek()) != EOF && !code.ends_with("//");) {
      if (next == '"') {
        rest >> std::quoted(text);
      } else {
        code += static_cast<char>(rest.get());
      }
    }
    code += '\n';
  }
  return code;
}

// MLIR's parser recurses, and sets no limits of its own.
void check_limits(const std::string& file) {
  constexpr size_t kMaxBytes = 256 << 10;
  constexpr int kMaxDepth = 64;
  if (!fs::is_regular_file(file)) refuse(file, " is not a file");
  if (fs::file_size(file) > kMaxBytes) refuse(file, " is over ", kMaxBytes >> 10, " KiB long");
  for (int depth = 0; const char c : without_text(read_file(file))) {
    if (c == '(' || c == '[' || c == '{' || c == '<') ++depth;
    if (c == ')' || c == ']' || c == '}' || c == '>') depth = std::max(depth - 1, 0);
    if (depth > kMaxDepth) refuse(file, " nests brackets over ", kMaxDepth, " deep");
  }
}

}  // namespace

std::vector<std::string> run_front_end(const std::string& file) {
  check_limits(file);
  const fs::path program = fs::read_symlink("/proc/self/exe").replace_filename("optim-opt");
  if (!fs::exists(program)) {
    refuse("rules in MLIR need ", program.string(),
           ", which a build makes with -DLIBOPTIM_BUILD_MLIR=ON");
  }
  const TemporaryFolder work;
  if (!succeeds({program, "--optim-pipeline", "--optim-export", "-o", "/dev/null", "--", file},
                work / "rules")) {
    refuse("cannot compile ", file);
  }
  std::vector<std::string> rules;
  std::istringstream lines(read_file(work / "rules"));
  for (std::string line; std::getline(lines, line);) rules.push_back(line);
  if (rules.empty()) refuse(file, " has no rule");
  return rules;
}

}  // namespace optim::compiler
