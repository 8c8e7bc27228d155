#include "runtime/platform/cpu.h"

namespace optim::platform {
namespace {

// In the user status register: the float flags, the rounding mode, and the traps.
constexpr uint32_t kFloatBits = 0x1fU << 1 | 0x3U << 22 | 0x1fU << 25;

uint32_t read_status() {
  uint32_t status = 0;
  asm volatile("%0 = usr" : "=r"(status) : : "memory");
  return status;
}

void write_status(uint32_t status) { asm volatile("usr = %0" : : "r"(status) : "memory"); }

}  // namespace

// An image is built for one DSP, which the compiler's -mhvx flag names.
bool cpu_has(std::string_view feature) {
  return (feature == "hvx_v66" && __HVX_ARCH__ >= 66) ||
         (feature == "hvx_v68" && __HVX_ARCH__ >= 68);
}

void relax() {}

// Hexagon has no flag that flushes to zero, and subnormals cost it nothing.
FloatMode::FloatMode() : saved_(read_status()) { write_status(saved_ & ~kFloatBits); }

FloatMode::~FloatMode() { write_status(saved_); }

}  // namespace optim::platform
