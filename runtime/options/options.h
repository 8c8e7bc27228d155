// All options of an optimizer, as a value: a copy can be changed, and then take its place.
#pragma once

#include "runtime/error.h"
#include "runtime/options/group.h"

namespace optim {

inline constexpr int64_t kAllGroups = -1;

class Options {
 public:
  explicit Options(const abi::Rule& rule) : rule_(&rule), whole_(rule), groups_{whole_} {}

  [[nodiscard]] const abi::Rule& rule() const { return *rule_; }
  [[nodiscard]] const Schema& schema() const { return Schema::of(*rule_); }

  // Those of the whole optimizer, and what a new group gets. The scaler keeps its own.
  [[nodiscard]] const Group& whole() const { return whole_; }
  [[nodiscard]] Group& whole() { return whole_; }
  [[nodiscard]] std::span<const Group> groups() const { return groups_; }
  [[nodiscard]] std::span<Group> groups() { return groups_; }
  // By a caller's number, which may be kAllGroups.
  [[nodiscard]] const Group& at(int64_t group) const;
  void check_group(int64_t group) const { item_at(groups_, group, "group"); }

  void add_group() { groups_.push_back(whole_); }
  void remove_groups(int64_t first) { groups_.erase(groups_.begin() + first, groups_.end()); }

  // `value` has been admitted by the schema.
  void set(int64_t group, size_t key, const Value& value);

  // The conditions that span a group's options.
  void check() const;
  [[nodiscard]] bool clips_or_skips() const;

 private:
  const abi::Rule* rule_;
  Group whole_;
  std::vector<Group> groups_;
};

}  // namespace optim
