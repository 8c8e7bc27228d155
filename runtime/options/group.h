// The options of one parameter group, and what the rule makes of them.
#pragma once

#include <algorithm>
#include <limits>

#include "runtime/options/values.h"

namespace optim {

class Group {
 public:
  // What a rule's scalars depend on, besides the group.
  struct Context {
    double step = 1;
    bool first_update = true;
    int state_bits = 32;
    double carried = 0;
    bool operator==(const Context&) const = default;
  };

  explicit Group(const abi::Rule& rule);

  // As those of Values.
  void set(size_t key, const Value& value);
  void unset(size_t key);
  void inherit(const std::vector<Value>& saved);
  [[nodiscard]] const Values& values() const { return values_; }
  [[nodiscard]] const Value& operator[](size_t key) const { return values_[key]; }

  [[nodiscard]] bool flag(Key key) const { return std::get<bool>(values_[key]); }
  [[nodiscard]] int64_t integer(Key key) const { return std::get<int64_t>(values_[key]); }
  // Empty for none.
  [[nodiscard]] std::string_view word(Key key) const {
    return has(key) ? std::get<std::string_view>(values_[key]) : std::string_view();
  }
  [[nodiscard]] bool has(Key key) const { return type_of(values_[key]) != Type::kNone; }
  [[nodiscard]] double limit(Key key) const {
    return number_of(values_[key], std::numeric_limits<double>::infinity());
  }

  // The option of that name, or the governor's width if that is less.
  static constexpr int kUncapped = 32;
  void cap_state_bits(int bits) { cap_ = bits; }
  [[nodiscard]] int state_bits() const {
    return std::min(static_cast<int>(integer(kStateBits)), cap_);
  }

  // A bit for each of the rule's moments that these options use.
  [[nodiscard]] unsigned variant() const { return static_cast<unsigned>(prepared_[abi::kVariant]); }
  // The rule's own words for what is wrong with these options, or null.
  [[nodiscard]] const char* broken_requirement() const;

  [[nodiscard]] std::span<const double> hyperparameters() const { return hyperparameters_; }
  [[nodiscard]] double initial_value(size_t moment) const {
    return prepared_[abi::kInitialValues + moment];
  }

  // Valid until the next call.
  std::span<const double> scalars_at(const Context& context);
  // What the rule's carried number is after that update.
  double carried_after(const Context& context);

 private:
  void read_hyperparameters();
  void prepare(const Context& context);

  const abi::Rule* rule_;
  Values values_;
  int cap_ = kUncapped;
  std::vector<double> hyperparameters_;
  Context prepared_for_;
  std::array<double, abi::kPreparedSize> prepared_{};
};

}  // namespace optim
