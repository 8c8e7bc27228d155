#include <sys/auxv.h>

#include <string>

#include "runtime/platform/cpu.h"

namespace optim::platform {
namespace {

// Linux sets a bit for each extension's letter, and for V only if the process may use it.
bool has_vectors() { return (getauxval(AT_HWCAP) >> ('V' - 'A') & 1) != 0; }

uint64_t vector_bits() {
  uint64_t bytes = 0;
  asm volatile("csrr %0, 0xc22" : "=r"(bytes));  // vlenb, which an assembler without V cannot name.
  return 8 * bytes;
}

}  // namespace

// Halide's code is for one length of vector, and wrong on any other.
bool cpu_has(std::string_view feature) {
  return has_vectors() &&
         (feature == "rvv" || feature == "vector_bits_" + std::to_string(vector_bits()));
}

void relax() {}

// A clear fcsr rounds to nearest. RISC-V never traps, and has no flag that flushes to zero.
FloatMode::FloatMode() { asm volatile("fscsr %0, zero" : "=r"(saved_) : : "memory"); }

FloatMode::~FloatMode() { asm volatile("fscsr %0" : : "r"(saved_) : "memory"); }

}  // namespace optim::platform
