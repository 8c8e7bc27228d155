// Turns every rule and format into the kernels of one target.
#pragma once

#include <filesystem>
#include <string>

namespace optim::compiler {

struct Request {
  std::string target;  // A Halide target, such as x86-64-linux-sse41.
  std::string name;    // Of the kernel set.
  std::filesystem::path directory;
  bool assembly = false;
};

// Writes NAME.o with the kernels, NAME.cpp with their table, and NAME.s if asked.
void compile(const Request& request);

}  // namespace optim::compiler
