// optimc --target cuda, or opencl.
#pragma once

#include "compiler/request.h"

namespace optim::compiler {

bool is_for_gpu(const Request& request);

// Writes NAME.cpp, a table with every kernel's source, and with --assembly a file for each kernel.
void compile_for_gpu(const Request& request);

}  // namespace optim::compiler
