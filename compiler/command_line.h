#pragma once

#include <optional>
#include <stdexcept>

#include "compiler/request.h"

namespace optim::compiler {

struct UsageError : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

// Empty if the line asked only for help or the version, which has then been printed.
std::optional<Request> parse_command_line(int argc, char** argv);

}  // namespace optim::compiler
