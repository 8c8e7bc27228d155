#pragma once

#include <cstdint>
#include <functional>
#include <locale>
#include <sstream>
#include <stdexcept>
#include <string>

namespace optim {

// The values of optim_status.
enum class Fault : uint8_t {
  kArgument = 1,
  kState,
  kUnsupported,
  kMemory,
  kIo,
  kCheckpoint,
  kDevice = 8
};

class Error : public std::runtime_error {
 public:
  Error(Fault fault, const std::string& message) : runtime_error(message), fault_(fault) {}
  [[nodiscard]] Fault fault() const { return fault_; }

 private:
  Fault fault_;
};

template <typename... Parts>
std::string concat(const Parts&... parts) {
  std::ostringstream text;
  text.imbue(std::locale::classic());
  text.precision(12);
  (text << ... << parts);
  return text.str();
}

template <typename... Parts>
[[noreturn, gnu::cold]] void fail(Fault fault, const Parts&... parts) {
  throw Error(fault, concat(parts...));
}

template <typename... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  fail(Fault::kArgument, parts...);
}

// items[index], or an error about the `what` that is not there.
template <typename Items>
const auto& item_at(const Items& items, int64_t index, const char* what) {
  if (index < 0 || index >= std::ssize(items)) {
    refuse("there is no ", what, " ", index, "; there are ", items.size());
  }
  return items[index];
}

// For errors that list what would have been right.
template <typename Items, typename Name>
std::string list_of(const Items& items, Name name) {
  std::string list;
  for (const auto& item : items) list += concat(list.empty() ? "" : ", ", std::invoke(name, item));
  return list;
}

}  // namespace optim
