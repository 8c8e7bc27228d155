// Counts what steps did, and draws conclusions about the loss scale.
#pragma once

#include <cstdint>

#include "runtime/state_machines/scaler.h"

namespace optim {

struct Statistics {
  int64_t applied = 0;
  int64_t skipped = 0;
  int64_t overflows = 0;
  int64_t micro_batches = 0;
  int64_t quiet_steps = 0;  // In a row, with scaled gradients far below f16's limit.
  // No checkpoint holds a time, so that equal runs save equal bytes.
  double seconds = 0;
  int64_t untimed_steps = 0;  // Those of a checkpoint, and of a graph's replays.

  // `scaled_norm` is infinite where it is unknown.
  void count_applied(double scaled_norm);
  void count_skipped(bool overflowed);

  [[nodiscard]] int64_t steps() const { return applied + skipped; }
  [[nodiscard]] double per_step(double amount) const;
  [[nodiscard]] double overflow_rate() const { return per_step(static_cast<double>(overflows)); }
  [[nodiscard]] double success_rate() const {
    return steps() == 0 ? 1 : per_step(static_cast<double>(applied));
  }
  [[nodiscard]] double mean_seconds() const {
    return steps() == untimed_steps ? 0 : seconds / static_cast<double>(steps() - untimed_steps);
  }
  [[nodiscard]] double steps_per_second() const {
    return mean_seconds() == 0 ? 0 : 1 / mean_seconds();
  }
  [[nodiscard]] bool stable() const { return overflow_rate() < 0.05; }
  [[nodiscard]] const char* advice(const Scaler& scaler) const;
};

}  // namespace optim
