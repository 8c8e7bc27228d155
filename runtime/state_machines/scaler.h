// Loss scaling: chooses the scale from the outcomes of steps.
#pragma once

#include <cstdint>

namespace optim {

class Scaler {
 public:
  enum class Mode : uint8_t { kOff, kStatic, kDynamic };

  // What has been reported since the scale last had its chance to move.
  enum class Round : uint8_t { kIdle, kClean, kOverflowed };

  struct Settings {
    Mode mode = Mode::kOff;
    double static_scale = 1;
    double init_scale = 1;
    double growth_factor = 2;
    double backoff_factor = 0.5;
    double min_scale = 1;
    double max_scale = 1;
    int64_t growth_interval = 1;
    bool adaptive_interval = false;
  };

  struct Counters {
    int64_t growths = 0;
    int64_t backoffs = 0;
    int64_t floor_hits = 0;
  };

  struct State {
    Round round = Round::kIdle;
    double scale = 1;
    int64_t clean_steps = 0;
    uint64_t recent_overflows = 0;  // A bit for each of the last 64 rounds.
    int interval_doublings = 0;
    Counters counters;
  };

  static constexpr int kMaxDoublings = 4;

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
  void back_off();
  void grow();
  [[nodiscard]] double bounded(double scale) const;

  Settings settings_;
  State state_;
};

}  // namespace optim
