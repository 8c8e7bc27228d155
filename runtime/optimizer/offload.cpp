#include "runtime/optimizer/offload.h"

#include "runtime/engine/convert.h"

namespace optim {
namespace {

// Each Param::priority.
using Priorities = std::vector<int64_t>;

// Returns them as they were.
Priorities prioritize(Optimizer& optimizer, std::span<const int64_t> indices, bool resident) {
  optimizer.progress.check_whole();
  const Placement& placement = optimizer.placement;
  for (const int64_t index : indices) {
    const Param& param = optimizer.store.at(index);
    if (placement.has_offload_tier(param) || (resident && placement.offloads())) continue;
    fail(Fault::kState, "the state of parameter '", param.name, "' has nowhere else to be: ",
         param.home == nullptr ? "set offload to \"disk\"" : "set offload");
  }
  Priorities before;
  int64_t highest = 0;
  for (const Param& param : optimizer.store.params()) {
    highest = std::max(highest, before.emplace_back(param.priority));
  }
  for (const int64_t index : indices) {
    optimizer.store.at(index).priority = resident ? highest + 1 : -1;
  }
  return before;
}

// Priorities that cannot be met would otherwise fail every later step too.
void or_go_back(Optimizer& optimizer, const Priorities& before,
                const std::function<void()>& arrange) try {
  arrange();
} catch (...) {
  for (size_t i = 0; Param& param : optimizer.store.params()) param.priority = before[i++];
  throw;
}

}  // namespace

void prefetch(Optimizer& optimizer, std::span<const int64_t> indices) {
  const Priorities before = prioritize(optimizer, indices, /*resident=*/true);
  std::function<void()> rest = [&optimizer] { optimizer.placement.arrange({}); };
  if (optimizer.spaces.borrows()) {  // A lender serves only this thread.
    or_go_back(optimizer, before, [&] { rest = optimizer.placement.begin_arranging(); });
    optimizer.spaces.begin_call();  // Or the transfers would hold up the stream that it named.
  }
  optimizer.background.start([&optimizer, before, rest] { or_go_back(optimizer, before, rest); },
                             /*sliced=*/false);
}

void evict(Optimizer& optimizer, std::span<const int64_t> indices) {
  or_go_back(optimizer, prioritize(optimizer, indices, /*resident=*/false),
             [&] { optimizer.placement.arrange({}); });
}

void park(Optimizer& optimizer, int64_t index, const Tensor& weight) {
  Param& param = optimizer.store.at(index);
  param.check_weight(weight);
  if (param.parked.exists()) fail(Fault::kState, "parameter '", param.name, "' is already parked");
  if (weight.queue() == nullptr && optimizer.options.whole().word(kOffload) != "disk") {
    fail(Fault::kState, "parameter '", param.name,
         "' is on the CPU, and has nowhere else to be: ", "set offload to \"disk\"");
  }
  param.home = weight.queue();
  Slot parked(optimizer.placement.offload_pool(param), param.format, param.shape, param.elements);
  copy(weight, parked.tensor());
  param.parked = std::move(parked);
  optimizer.store.note_departure();
}

void fetch(Optimizer& optimizer, int64_t index, const Tensor& weight) {
  Param& param = optimizer.store.at(index);
  param.check_weight(weight);
  if (!param.parked.exists()) fail(Fault::kState, "parameter '", param.name, "' is not parked");
  copy(param.parked.tensor(), weight);
  param.parked = {};
}

}  // namespace optim
