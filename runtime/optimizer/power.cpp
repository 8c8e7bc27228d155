#include <algorithm>
#include <cmath>

#include "runtime/error.h"
#include "runtime/optimizer/optimizer.h"
#include "runtime/platform/cpu.h"

namespace optim {

// The governor's width caps state_bits and does not replace it, so that options stay the caller's.
void Optimizer::govern() {
  const bool on = defaults_.has(kPowerBudget);
  if (!on && !governor_.is_on()) return;
  int64_t widest = 0;
  for (const Group& group : groups_) widest = std::max(widest, group.integer(kStateBits));
  const auto number = [&](Key key) {
    return defaults_.has(key) ? std::optional(defaults_.limit(key)) : std::nullopt;
  };
  governor_.configure({number(kPowerBudget), number(kWattsPerByte),
                       static_cast<int>(defaults_.integer(kInitBits)),
                       std::min(static_cast<int>(widest), Governor::kWidest)});
  for (Group& group : groups_) {
    const int before = group.state_bits();
    group.cap_state_bits(on ? governor_.bits() : Group::kUncapped);
    if (group.state_bits() != before) precision_.request();
  }
}

void Optimizer::check_governed() const {
  if (!governor_.is_on()) fail(Fault::kState, "there is no governor: set power_budget");
}

void Optimizer::report_power(double watts) {
  check_governed();
  if (watts < 0 || watts > Governor::kMaxWatts) {
    refuse("watts must be in [0, ", Governor::kMaxWatts, "], or NaN for no reading, not ", watts);
  }
  const platform::FloatMode mode;
  governor_.report(std::isnan(watts) ? std::nullopt : std::optional(watts));
}

}  // namespace optim
