#include "runtime/state_machines/statistics.h"

namespace optim {
namespace {

constexpr int64_t kQuietSteps = 50;

}  // namespace

void Statistics::count_applied(double scaled_norm) {
  scaling::count_step(*this, /*overflowed=*/false, scaled_norm);
}

void Statistics::count_skipped(bool overflowed) {
  if (overflowed) return scaling::count_step(*this, overflowed, 0);
  ++skipped;
}

double Statistics::per_step(double amount) const {
  return steps() == 0 ? 0 : amount / static_cast<double>(steps());
}

const char* Statistics::advice(const Scaler& scaler) const {
  const Scaler::Mode mode = scaler.settings().mode;
  const bool dynamic = mode == Scaler::Mode::kDynamic;
  if (dynamic && scaler.state().counters.floor_hits > 0) {
    return "Overflows drove the loss scale to its floor, min_scale. The inf or NaN probably comes "
           "from the model or the data, not from scaling: check the loss, or lower the learning "
           "rate.";
  }
  if (!stable()) {
    if (mode == Scaler::Mode::kOff) {
      return "At least 5% of steps overflowed with no loss scaling: check the loss and the data, "
             "or lower the learning rate.";
    }
    return dynamic ? "At least 5% of steps overflowed: lower init_scale or max_scale, or lengthen "
                     "growth_interval."
                   : "At least 5% of steps overflowed: lower loss_scale, or make it \"dynamic\".";
  }
  if (mode != Scaler::Mode::kOff && quiet_steps >= kQuietSteps) {
    return dynamic ? "The loss scale is needlessly low, so small f16 gradients may vanish: raise "
                     "init_scale or max_scale, or shorten growth_interval."
                   : "The loss scale is needlessly low, so small f16 gradients may vanish: raise "
                     "loss_scale, or make it \"dynamic\".";
  }
  return "";
}

}  // namespace optim
