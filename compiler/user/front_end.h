#pragma once

#include <string>
#include <vector>

namespace optim::compiler {

// Has optim-opt check and optimise the rules in an MLIR file, and returns each as JSON. It reports
// a mistake itself, at its line.
std::vector<std::string> run_front_end(const std::string& file);

}  // namespace optim::compiler
