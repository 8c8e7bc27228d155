#include "runtime/platform/cpu.h"

#ifdef __linux__
#include <sys/auxv.h>
#endif

namespace optim::platform {
namespace {

// The other bits of FPCR, when clear, round to nearest and trap nothing. Unlike x86's flag, this
// one also reads subnormal inputs as zero.
constexpr uint64_t kFlushToZero = 1U << 24;

// The controls of FPCR in the top half, and the flags of FPSR under them.
uint64_t read_mode() {
  uint64_t control = 0;
  uint64_t status = 0;
  asm volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(control), "=r"(status) : : "memory");
  return control << 32 | status;
}

void write_mode(uint64_t mode) {
  asm volatile("msr fpcr, %0\n msr fpsr, %1"
               :
               : "r"(mode >> 32), "r"(mode & UINT32_MAX)
               : "memory");
}

// Without an operating system to ask, the compiler's flags say what the core has.
bool has_half_precision() {
#if defined(__ARM_FEATURE_FP16_VECTOR_ARITHMETIC)
  return true;
#elif defined(__linux__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDHP) != 0;
#else
  return false;
#endif
}

}  // namespace

bool cpu_has(std::string_view feature) { return feature == "arm_fp16" && has_half_precision(); }

void relax() { asm volatile("yield"); }

FloatMode::FloatMode() : saved_(read_mode()) { write_mode(kFlushToZero << 32); }

FloatMode::~FloatMode() { write_mode(saved_); }

}  // namespace optim::platform
