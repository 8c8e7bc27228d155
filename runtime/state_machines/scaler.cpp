#include "runtime/state_machines/scaler.h"

#include <algorithm>

namespace optim {

void Scaler::configure(const Settings& settings) {
  if (settings.init_scale != settings_.init_scale) state_.scale = settings.init_scale;
  settings_ = settings;
}

double Scaler::scale() const {
  if (settings_.mode == Mode::kOff) return 1;
  if (settings_.mode == Mode::kStatic) return settings_.static_scale;
  return scaling::bounded(settings_, state_.scale);
}

int64_t Scaler::growth_interval() const { return scaling::growth_interval(settings_, state_); }

void Scaler::report(bool overflowed) {
  if (settings_.mode != Mode::kDynamic) return;
  state_.round = std::max(state_.round, overflowed ? Round::kOverflowed : Round::kClean);
}

void Scaler::close_round() {
  const Round round = state_.round;
  state_.round = Round::kIdle;
  if (round == Round::kIdle || settings_.mode != Mode::kDynamic) return;
  scaling::close_round(settings_, state_, round == Round::kOverflowed);
}

}  // namespace optim
