// Users' rules: from MLIR, through optim-opt, to the same gen::Rule that a shipped rule is.
#pragma once

#include "compiler/catalogue.h"

namespace optim::compiler {

struct UserRules {
  Rules definitions;
  std::map<std::string, std::string> checksums;  // Of each one's options and maths.
};

UserRules read_user_rules(const std::vector<std::string>& files);

}  // namespace optim::compiler
