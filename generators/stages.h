// What each stage of a rule reads and writes, as its maths shows.
#pragma once

#include "generators/rule.h"

namespace optim::gen {

// A stage with some of its optional moments. The masks have a bit for each abi::Input.
struct Form {
  const Rule& rule;
  const Rule::Stage& stage;
  unsigned variant;  // A bit for each moment that it has.
  unsigned reads, writes;

  [[nodiscard]] unsigned inputs() const { return reads | writes; }
  // Those, in order. Its terms come after them.
  [[nodiscard]] std::vector<int> operands() const;
  [[nodiscard]] Extent extent_of(int input) const;
  // Whether it adds its terms up, and does not only store them.
  [[nodiscard]] bool reduces() const {
    return !stage.terms.empty() && rule.sums[stage.first_sum] != stage.over;
  }

  // From a value for each abi::Input to its new values, which are followed by the terms.
  [[nodiscard]] std::vector<Expr> apply(const std::vector<Expr>& inputs) const;
};

inline constexpr int kInputs = abi::kSums + abi::kMaxSums;

// A variable for each abi::Input.
std::vector<Expr> placeholders(const Rule& rule);

// A bit for each moment that it asks for, and that the options can turn off.
unsigned optional_moments(const Rule& rule, const Rule::Stage& stage);
// By the value of those bits, so that each is where abi::Stage::form() looks.
std::map<unsigned, Form> forms_of(const Rule& rule, const Rule::Stage& stage);

// Over all its forms.
unsigned sums_used(const Rule& rule, const Rule::Stage& stage);
size_t most_operands(const Rule& rule, const Rule::Stage& stage);

}  // namespace optim::gen
