#pragma once

#include <chrono>

#include "runtime/optimizer/optimizer.h"
#include "runtime/platform/cpu.h"

namespace optim {

// Spans a call that works on gradients: sets the floating-point mode, and counts the time unless
// the call fails.
class Optimizer::Busy {
 public:
  explicit Busy(Optimizer& optimizer) : seconds_(optimizer.statistics_.seconds) {}
  ~Busy() {
    if (std::uncaught_exceptions() > exceptions_) return;
    seconds_ += std::chrono::duration<double>(now() - start_).count();
  }
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;

 private:
  // On a clock that stands still between the slices of a step.
  static Pace::Clock::time_point now() { return Pace::Clock::now() - Pace::time_parked(); }

  platform::FloatMode mode_;
  double& seconds_;
  int exceptions_ = std::uncaught_exceptions();
  Pace::Clock::time_point start_ = now();
};

}  // namespace optim
