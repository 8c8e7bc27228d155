#include "runtime/engine/convert.h"
#include "runtime/error.h"
#include "runtime/optimizer/optimizer.h"

namespace optim {

Optimizer::Wishes Optimizer::wish_for(std::span<const int64_t> indices, bool resident) {
  check_whole();
  for (const int64_t index : indices) {
    if (placement_.has_far_tier(param(index)) || (resident && placement_.offloads())) continue;
    fail(Fault::kState, "the state of parameter '", param(index).name, "' has nowhere else to be: ",
         param(index).home == nullptr ? "set offload to \"disk\"" : "set offload");
  }
  Wishes before;
  for (Param& param : store_.params()) {
    before.push_back(param.wish);
    param.needed = {};
  }
  ++wishes_;
  for (const int64_t index : indices) mutable_param(index).wish = resident ? wishes_ : -1;
  return before;
}

// A wish that cannot be granted would otherwise fail every later step too.
void Optimizer::grant_or_go_back_to(const Wishes& before) try {
  placement_.arrange(groups_);
} catch (...) {
  for (size_t i = 0; Param& param : store_.params()) param.wish = before[i++];
  throw;
}

void Optimizer::prefetch(std::span<const int64_t> indices) {
  const Wishes before = wish_for(indices, /*resident=*/true);
  background_.start([this, before] { grant_or_go_back_to(before); }, /*sliced=*/false);
}

void Optimizer::evict(std::span<const int64_t> indices) {
  grant_or_go_back_to(wish_for(indices, /*resident=*/false));
}

void Optimizer::park(int64_t index, const Tensor& weight) {
  Param& target = mutable_param(index);
  check_matches(target, weight);
  if (target.parked.exists())
    fail(Fault::kState, "parameter '", target.name, "' is already parked");
  if (weight.queue() == nullptr && defaults_.word(kOffload) != "disk") {
    fail(Fault::kState, "parameter '", target.name,
         "' is on the CPU, and has nowhere else to be: ", "set offload to \"disk\"");
  }
  target.home = weight.queue();
  Slot parked(placement_.far_pool(target), target.format, target.shape, target.elements);
  copy(weight, parked.tensor());
  target.parked = std::move(parked);
}

void Optimizer::fetch(int64_t index, const Tensor& weight) {
  Param& target = mutable_param(index);
  check_matches(target, weight);
  if (!target.parked.exists()) fail(Fault::kState, "parameter '", target.name, "' is not parked");
  copy(target.parked.tensor(), weight);
  target.parked = {};
}

}  // namespace optim
