#include "runtime/registry.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/error.h"
#include "runtime/platform/cpu.h"

namespace optim {
namespace {

bool is_runnable(const abi::KernelSet* set) {
  return std::ranges::all_of(set->cpu_features, platform::cpu_has);
}

const abi::KernelSet& choose_set() {
  const char* setting = std::getenv("LIBOPTIM_KERNELS");
  const std::string_view forced = setting == nullptr ? "" : setting;
  for (const abi::KernelSet* set : built_in_sets()) {
    if (is_runnable(set) && (forced.empty() || forced == set->name)) return *set;
  }
  if (forced.empty()) fail(Fault::kUnsupported, "this CPU can run none of liboptim's kernel sets");
  fail(Fault::kUnsupported, "LIBOPTIM_KERNELS is '", forced,
       "', but the kernel sets that this CPU can run are: ", runnable_sets());
}

}  // namespace

const abi::KernelSet& kernels() {
  static const abi::KernelSet& chosen = choose_set();
  return chosen;
}

const std::string& runnable_sets() {
  static const std::string names = [] {
    std::string list;
    for (const abi::KernelSet* set : built_in_sets()) {
      if (is_runnable(set)) list += concat(list.empty() ? "" : ",", set->name);
    }
    return list;
  }();
  return names;
}

const abi::Rule& find_rule(std::string_view name) {
  const auto rules = kernels().rules;
  const auto found = std::ranges::find(rules, name, &abi::Rule::name);
  if (found != rules.end()) return *found;
  refuse("unknown rule '", name, "'; the rules are ", list_of(rules, &abi::Rule::name));
}

}  // namespace optim
