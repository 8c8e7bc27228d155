#include "tests/support/options.h"

#include <sstream>

namespace optim_test {

Options operator|(const Options& left, Options right) {
  right.insert(left.begin(), left.end());
  return right;
}

std::string describe(const Options& options) {
  std::ostringstream text;
  for (const auto& [key, value] : options) {
    text << ' ' << key << '=';
    if (const auto* word = std::get_if<std::string>(&value)) {
      text << *word;
    } else if (std::holds_alternative<std::monostate>(value)) {
      text << "none";
    } else {
      text << number(options, key, 0);
    }
  }
  return text.str();
}

double number(const Options& options, const std::string& key, double fallback) {
  const auto found = options.find(key);
  if (found == options.end()) return fallback;
  if (const auto* real = std::get_if<double>(&found->second)) return *real;
  if (const auto* whole = std::get_if<int64_t>(&found->second)) return static_cast<double>(*whole);
  if (const auto* truth = std::get_if<bool>(&found->second)) return *truth ? 1 : 0;
  return fallback;
}

bool flag(const Options& options, const std::string& key, bool fallback) {
  return number(options, key, fallback ? 1 : 0) != 0;
}

bool says(const Options& options, const std::string& key, const std::string& word) {
  return options.contains(key) && options.at(key) == Option(word);
}

}  // namespace optim_test
