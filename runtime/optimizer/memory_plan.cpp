#include "runtime/error.h"
#include "runtime/optimizer/optimizer.h"

namespace optim {

void Optimizer::declare_frozen(std::span<const int64_t> indices, int64_t other_bytes) {
  for (const int64_t index : indices) std::ignore = param(index);
  if (other_bytes < 0 || other_bytes > int64_t{1} << 60) {
    refuse("other_bytes must be in [0, 2^60], not ", other_bytes);
  }
  for (Param& param : store_.params()) param.frozen = false;
  for (const int64_t index : indices) mutable_param(index).frozen = true;
  other_weight_bytes_ = other_bytes;
}

MemoryPlan Optimizer::plan_memory() const {
  const auto bytes_of = [&](const Param& param, size_t slot) -> int64_t {
    const Slot& held = param.slots[slot];
    if (param.frozen) return held.bytes();
    // A moment that has been turned off is kept, in case it is turned on again.
    const bool kept = store_.specs()[slot].kind == SlotKind::kMoment && held.exists();
    if (next_step_uses(param, slot) || (kept && held.owner() == Owner::kLibrary)) {
      return store_.wanted_bytes(param, slot, options_of(param));
    }
    return kept ? held.bytes() : 0;
  };
  MemoryPlan plan{.weights = other_weight_bytes_};
  for (const Param& param : store_.params()) {
    plan.weights += storage_bytes(param.format, param.elements);
    if (!param.frozen) plan.grads += storage_bytes(param.format, param.elements);
    for (size_t slot = 0; slot < param.slots.size(); ++slot) {
      plan.state += bytes_of(param, slot);
      if (store_.specs()[slot].is_scalar()) plan.resident += bytes_of(param, slot);
    }
    if (2 * plan.weights + plan.state > int64_t{1} << 62)
      refuse("the parameters need over 2^62 bytes");
  }
  plan.resident += placement_.plan_resident(bytes_of);
  return plan;
}

int64_t Optimizer::plan_headroom(int64_t budget, int64_t item_bytes) const {
  if (item_bytes < 1) refuse("item_bytes must be positive, not ", item_bytes);
  const int64_t needed = plan_memory().total();
  if (budget < needed) {
    refuse("a budget of ", budget, " bytes is too small: weights, gradients and state need ",
           needed);
  }
  return (budget - needed) / item_bytes;
}

}  // namespace optim
