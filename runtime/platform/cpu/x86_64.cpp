#include "runtime/platform/cpu.h"

#include <xmmintrin.h>

namespace optim::platform {

bool cpu_has(std::string_view feature) {
  __builtin_cpu_init();
  if (feature == "sse4.1") return __builtin_cpu_supports("sse4.1");
  if (feature == "avx") return __builtin_cpu_supports("avx");
  if (feature == "fma") return __builtin_cpu_supports("fma");
  if (feature == "x86-64-v3") return __builtin_cpu_supports("x86-64-v3");
  if (feature == "x86-64-v4") return __builtin_cpu_supports("x86-64-v4");
  return false;
}

void relax() { _mm_pause(); }

FloatMode::FloatMode() : saved_(_mm_getcsr()) { _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON); }

FloatMode::~FloatMode() { _mm_setcsr(saved_); }

}  // namespace optim::platform
