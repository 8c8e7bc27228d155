// Loss scaling: chooses the scale from the outcomes of steps.
#pragma once

#include "generators/scaling.h"

namespace optim {

class Scaler {
 public:
  using Mode = scaling::Mode;
  using Round = scaling::Round;
  using Settings = scaling::Settings;
  using State = scaling::State;
  static constexpr int kMaxDoublings = scaling::kMaxDoublings;

  // A new init_scale becomes the scale.
  void configure(const Settings& settings);

  void report(bool overflowed);
  void close_round();

  void reset() { state_ = {.scale = settings_.init_scale, .counters = {}}; }
  void reset_counters() { state_.counters = {}; }
  void restore(const State& state) { state_ = state; }

  [[nodiscard]] double scale() const;
  [[nodiscard]] int64_t growth_interval() const;
  [[nodiscard]] const Settings& settings() const { return settings_; }
  [[nodiscard]] const State& state() const { return state_; }

 private:
  Settings settings_;
  State state_;
};

}  // namespace optim
