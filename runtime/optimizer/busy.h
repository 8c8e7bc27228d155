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
    seconds_ += std::chrono::duration<double>(Clock::now() - start_).count();
  }
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;

 private:
  using Clock = std::chrono::steady_clock;

  platform::FloatMode mode_;
  double& seconds_;
  int exceptions_ = std::uncaught_exceptions();
  Clock::time_point start_ = Clock::now();
};

}  // namespace optim
