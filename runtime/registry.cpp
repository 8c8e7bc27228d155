#include "runtime/registry.h"

#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <vector>

#include "runtime/error.h"
#include "runtime/fork.h"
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
  if (forced.empty()) {
    fail(Fault::kUnsupported,
         "this CPU can run none of liboptim's kernel sets; load a pack that was made for it");
  }
  fail(Fault::kUnsupported, "LIBOPTIM_KERNELS is '", forced,
       "', but the kernel sets that this CPU can run are: ", runnable_sets());
}

// The kernels after a pack was added. None is freed, since optimizers point into them.
struct Extension {
  abi::KernelSet set;
  std::vector<abi::Rule> rules;
  const Extension* earlier;
};

std::atomic<const Extension*> latest;

// None on a CPU that can run no built-in set: a complete pack may yet serve it.
std::span<const abi::Rule> present_rules() {
  if (latest == nullptr && runnable_sets().empty()) return {};
  return kernels().rules;
}

}  // namespace

const abi::KernelSet& kernels() {
  if (const Extension* extension = latest.load(std::memory_order_acquire)) return extension->set;
  // Threads that come together choose the same, and leave no lock to a forked child.
  static std::atomic<const abi::KernelSet*> chosen;
  if (chosen == nullptr) chosen = &choose_set();
  return *chosen;
}

void add_kernels(const abi::KernelSet& pack, bool complete) {
  const abi::KernelSet& base = complete ? pack : kernels();
  const auto before = present_rules();
  std::vector rules(before.begin(), before.end());
  for (const abi::Rule& rule : pack.rules) {
    const auto same = std::ranges::find(rules, std::string_view(rule.name), &abi::Rule::name);
    (same != rules.end() ? *same : rules.emplace_back()) = rule;
  }
  auto* extension = new Extension{base, std::move(rules), latest};
  extension->set.rules = extension->rules;
  latest = extension;
}

const std::string& runnable_sets() {
  const std::lock_guard lock(tables_mutex());
  static const std::string names = [] {
    std::string list;
    for (const abi::KernelSet* set : built_in_sets()) {
      if (is_runnable(set)) list += concat(list.empty() ? "" : ",", set->name);
    }
    return list;
  }();
  return names;
}

bool has_rule(std::string_view name) {
  return std::ranges::count(present_rules(), name, &abi::Rule::name) > 0;
}

const abi::Rule& find_rule(std::string_view name) {
  const auto rules = kernels().rules;
  const auto found = std::ranges::find(rules, name, &abi::Rule::name);
  if (found != rules.end()) return *found;
  refuse("unknown rule '", name, "'; the rules are ", list_of(rules, &abi::Rule::name),
         ", and any other needs its pack loaded first");
}

}  // namespace optim
