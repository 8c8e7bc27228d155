#include "runtime/state_machines/scaler.h"

#include <algorithm>
#include <bit>

namespace optim {
namespace {

// More than 5% of 64.
constexpr int kManyOverflows = 4;

}  // namespace

void Scaler::configure(const Settings& settings) {
  if (settings.init_scale != settings_.init_scale) state_.scale = settings.init_scale;
  settings_ = settings;
}

// Rounded to f32, because the caller multiplies an f32 loss by it.
double Scaler::bounded(double scale) const {
  return static_cast<float>(std::min(std::max(scale, settings_.min_scale), settings_.max_scale));
}

double Scaler::scale() const {
  if (settings_.mode == Mode::kOff) return 1;
  return settings_.mode == Mode::kStatic ? settings_.static_scale : bounded(state_.scale);
}

int64_t Scaler::growth_interval() const {
  const int doublings = settings_.adaptive_interval ? state_.interval_doublings : 0;
  const int64_t base = settings_.growth_interval;
  return doublings >= 0 ? base << doublings : std::max<int64_t>(base >> -doublings, 1);
}

void Scaler::report(bool overflowed) {
  if (settings_.mode != Mode::kDynamic) return;
  state_.round = std::max(state_.round, overflowed ? Round::kOverflowed : Round::kClean);
}

void Scaler::close_round() {
  const Round round = state_.round;
  state_.round = Round::kIdle;
  if (round == Round::kIdle || settings_.mode != Mode::kDynamic) return;
  state_.recent_overflows = state_.recent_overflows << 1 | (round == Round::kOverflowed ? 1 : 0);
  if (round == Round::kOverflowed) {
    back_off();
  } else if (++state_.clean_steps >= growth_interval()) {
    grow();
  }
}

void Scaler::back_off() {
  const double before = scale();
  state_.scale = bounded(before * settings_.backoff_factor);
  state_.clean_steps = 0;
  if (state_.scale < before) ++state_.counters.backoffs;
  if (state_.scale == bounded(0)) ++state_.counters.floor_hits;
  if (settings_.adaptive_interval && std::popcount(state_.recent_overflows) >= kManyOverflows) {
    state_.interval_doublings = std::min(state_.interval_doublings + 1, kMaxDoublings);
  }
}

void Scaler::grow() {
  const double before = scale();
  state_.scale = bounded(before * settings_.growth_factor);
  state_.clean_steps = 0;
  if (state_.scale > before) ++state_.counters.growths;
  if (settings_.adaptive_interval && state_.recent_overflows == 0) {
    state_.interval_doublings = std::max(state_.interval_doublings - 1, -kMaxDoublings);
  }
}

}  // namespace optim
