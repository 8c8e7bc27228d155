// How the stand-in reports what NVIDIA's documentation forbids or leaves undefined.
#pragma once

#include <sstream>
#include <stdexcept>

namespace stand_in {

struct Misuse : std::runtime_error {
  using runtime_error::runtime_error;
};

template <typename... Parts>
[[noreturn, gnu::cold]] void misuse(const Parts&... parts) {
  std::ostringstream message;
  (message << ... << parts);
  throw Misuse(message.str());
}

inline void require(bool condition, const char* otherwise) {
  if (!condition) misuse(otherwise);
}

}  // namespace stand_in
