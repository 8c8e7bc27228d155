#include "runtime/utf8.h"

#include <nlohmann/json.hpp>

namespace optim {

bool is_utf8(const std::string& text) {
  try {
    std::ignore = nlohmann::json(text).dump();
    return true;
  } catch (const nlohmann::json::type_error&) {
    return false;
  }
}

}  // namespace optim
