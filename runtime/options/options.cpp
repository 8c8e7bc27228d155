#include "runtime/options/options.h"

namespace optim {

const Group& Options::at(int64_t group) const {
  return group == kAllGroups ? whole_ : item_at(groups_, group, "group");
}

void Options::set(int64_t group, size_t key, const Value& value) {
  if (group == kAllGroups) {
    whole_.set(key, value);
    for (Group& each : groups_) each.set(key, value);
    return;
  }
  check_group(group);
  if (const Option& option = schema().options()[key]; option.scope != Scope::kGroup) {
    refuse(option.key, " belongs to the whole optimizer, and cannot be set for one group",
           key == kMaxGradNorm ? "; max_group_norm clips one group by its own norm" : "");
  }
  groups_[group].set(key, value);
}

void Options::check() const {
  for (const Group& group : groups_) {
    if (const char* requirement = group.broken_requirement()) {
      refuse(requirement, " (group ", &group - groups_.data(), ")");
    }
  }
}

bool Options::clips_or_skips() const {
  const auto clips = [](const Group& group) {
    return group.has(kMaxGroupNorm) || group.has(kMaxGradValue);
  };
  return whole_.has(kMaxGradNorm) || whole_.flag(kSkipNonfinite) ||
         std::ranges::any_of(groups_, clips);
}

}  // namespace optim
