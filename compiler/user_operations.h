#pragma once

#include <Halide.h>

#include <string>
#include <vector>

namespace optim::compiler {

// One of mlir/operations.h, with operands `x`. A comparison is named by its predicate.
Halide::Expr lower_operation(const std::string& name, const std::vector<Halide::Expr>& x);

}  // namespace optim::compiler
