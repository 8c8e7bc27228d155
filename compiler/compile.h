// Turns rules and formats into the kernels of one target.
#pragma once

#include "compiler/request.h"

namespace optim::compiler {

// Writes the pack. If it throws, the pack's folder is as it was.
void compile(const Request& request);

}  // namespace optim::compiler
