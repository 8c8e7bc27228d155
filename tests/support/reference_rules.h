// The rules in f64, from the algorithms that torch.optim documents, with its defaults.
#pragma once

#include <cstdint>
#include <map>
#include <ostream>
#include <string>
#include <vector>

#include "tests/support/numbers.h"
#include "tests/support/options.h"

namespace optim_test {

struct ReferenceParam {
  Values weight;
  std::map<std::string, Values> state;
  int64_t steps = 0;
};

void reference_update(const std::string& rule, const Options& options, const Values& grad,
                      ReferenceParam& param);

// A rule with its flags set one way.
struct Variant {
  std::string name;
  std::string rule;
  Options options;

  friend std::ostream& operator<<(std::ostream& out, const Variant& variant) {
    return out << variant.name;
  }
};

// Every rule, with every combination of the flags that change its kernel.
const std::vector<Variant>& all_variants();
// For each rule, the variant that uses all its slots.
const std::vector<Variant>& widest_variants();

}  // namespace optim_test
