// What the runtime needs to know about the processor. cpu/ has a file for each architecture.
#pragma once

#include <cstdint>
#include <string_view>

namespace optim::platform {

// Whether both the CPU and the operating system support a feature named by an abi::KernelSet.
bool cpu_has(std::string_view feature);

void relax();  // One turn of a spin loop.

// While it lives, this thread rounds to nearest, traps nothing, and flushes tiny results to zero:
// a moment that decayed into subnormals would slow every later step. The caller's mode and flags
// come back afterwards.
class FloatMode {
 public:
  FloatMode();
  ~FloatMode();
  FloatMode(const FloatMode&) = delete;
  FloatMode& operator=(const FloatMode&) = delete;

 private:
  uint64_t saved_;
};

}  // namespace optim::platform
