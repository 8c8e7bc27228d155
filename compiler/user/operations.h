#pragma once

#include <Halide.h>

#include <string>
#include <vector>

namespace optim::compiler {

using Halide::Expr;

// One of mlir/operations.h, with operands `x`. A comparison is named by its predicate.
Expr lower_operation(const std::string& name, const std::vector<Expr>& x);

}  // namespace optim::compiler
