// The names that the runtime gives every optimizer, and that a rule therefore cannot declare.
#pragma once

#include <string_view>

namespace optim::frontend {

bool is_common_option(std::string_view name);
bool is_common_slot(std::string_view name);

}  // namespace optim::frontend
