// Says what optimc is doing: on a terminal in one line that it rewrites, elsewhere line by line.
#pragma once

#include <unistd.h>

#include <iostream>
#include <string>

namespace optim::compiler {

class Progress {
 public:
  Progress(size_t steps, bool quiet) : steps_(steps), quiet_(quiet) {}
  ~Progress() {
    if (in_place_ && started_ > 0) std::cerr << kClearLine;
  }

  void start(const std::string& step) {
    if (quiet_) return;
    std::cerr << (in_place_ ? kClearLine : "") << '[' << ++started_ << '/' << steps_ << "] " << step
              << (in_place_ ? "" : "\n");
  }

 private:
  static constexpr const char* kClearLine = "\r\033[K";

  size_t steps_;
  size_t started_ = 0;
  bool quiet_;
  bool in_place_ = isatty(STDERR_FILENO) != 0;
};

}  // namespace optim::compiler
