#pragma once

#include <string>

namespace optim {

bool is_utf8(const std::string& text);

}  // namespace optim
