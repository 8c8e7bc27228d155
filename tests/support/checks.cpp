#include "tests/support/checks.h"

#include <cmath>
#include <stdexcept>
#include <string>

namespace optim_test {

void check(optim_status status, std::source_location where) {
  if (status == OPTIM_OK) return;
  throw std::runtime_error(std::string(where.file_name()) + ":" + std::to_string(where.line()) +
                           ": status " + std::to_string(status) + ": " + optim_last_error());
}

testing::AssertionResult fails(optim_status status, optim_status expected, Words words) {
  if (status == OPTIM_OK) return testing::AssertionFailure() << "the call succeeded";
  const std::string message = optim_last_error();
  if (status != expected) {
    return testing::AssertionFailure()
           << "status " << status << ", not " << expected << ": " << message;
  }
  if (message.empty()) return testing::AssertionFailure() << "the failure has no message";
  for (const std::string_view word : words) {
    if (message.find(word) == std::string::npos) {
      return testing::AssertionFailure() << "'" << word << "' is not in: " << message;
    }
  }
  return testing::AssertionSuccess();
}

testing::AssertionResult refused(optim_status status, Words words) {
  return fails(status, OPTIM_ERROR_ARGUMENT, words);
}

testing::AssertionResult near(const Values& actual, const Values& expected, double absolute,
                              double relative) {
  if (actual.size() != expected.size()) {
    return testing::AssertionFailure() << actual.size() << " elements, not " << expected.size();
  }
  for (size_t i = 0; i < actual.size(); ++i) {
    const double error = std::abs(actual[i] - expected[i]);
    const double allowed = absolute + relative * std::abs(expected[i]);
    if (actual[i] == expected[i] || error <= allowed) continue;
    return testing::AssertionFailure()
           << "element " << i << " of " << actual.size() << " is " << actual[i] << ", not "
           << expected[i] << ": off by " << error << " where " << allowed << " is allowed";
  }
  return testing::AssertionSuccess();
}

}  // namespace optim_test
