// Generates the kernels of one GPU API, and their table.
#pragma once

#include "compiler/catalogue.h"

namespace optim::compiler {

// For "cuda" or "opencl", writes `stem`.cpp, a table with every kernel's source. With --assembly, a
// file for each kernel goes beside it.
void write_gpu_table(const Request& request, const Rules& rules, const std::string& gpu,
                     const std::filesystem::path& stem);

}  // namespace optim::compiler
