#include <iostream>

#include "compiler/command_line.h"
#include "compiler/compile.h"

int main(int argc, char** argv) try {
  using namespace optim::compiler;
  if (const auto request = parse_command_line(argc, argv)) compile(*request);
  return 0;
} catch (const optim::compiler::UsageError& error) {
  if (*error.what() != '\0') std::cerr << "optimc: " << error.what() << '\n';
  std::cerr << "Usage: optimc [OPTION...] [RULE.mlir...] -o DIR (--help says more)\n";
  return 2;
} catch (const std::exception& error) {
  std::cerr << "optimc: " << error.what() << '\n';
  return 1;
}
