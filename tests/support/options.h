// Options as plain data, to be given both to the library and to the reference.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <variant>

namespace optim_test {

using Option = std::variant<std::monostate, bool, int64_t, double, std::string>;
using Options = std::map<std::string, Option>;

inline constexpr std::monostate kNone;

// Both sets of options; the right one wins.
Options operator|(const Options& left, Options right);

// "lr=0.1 nesterov=1", for failure messages.
std::string describe(const Options& options);

// An option's number (0 or 1 for a bool), or `fallback` if it is absent, none or a word.
double number(const Options& options, const std::string& key, double fallback);
bool flag(const Options& options, const std::string& key, bool fallback = false);
bool says(const Options& options, const std::string& key, const std::string& word);

}  // namespace optim_test
