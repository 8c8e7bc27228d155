#include "runtime/platform/cpu.h"

#include <cpuid.h>
#include <xmmintrin.h>

namespace optim::platform {
namespace {

// The bits of XCR0 by which the operating system says that it saves these registers.
constexpr uint32_t kYmmState = 0x06;
constexpr uint32_t kZmmState = 0xe0;

// All zeros if the CPU lacks it.
struct CpuidLeaf {
  explicit CpuidLeaf(unsigned number) { __get_cpuid_count(number, 0, &eax, &ebx, &ecx, &edx); }
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
};

uint32_t saved_registers() {
  uint32_t low = 0;
  asm volatile("xgetbv" : "=a"(low) : "c"(0) : "edx");
  return low;
}

bool has_bits(uint32_t word, uint32_t bits) { return (word & bits) == bits; }

}  // namespace

// Not __builtin_cpu_supports, which finds no features in a CPU that is neither Intel's nor AMD's.
bool cpu_has(std::string_view feature) {
  const uint32_t basic = CpuidLeaf(1).ecx;
  if (feature == "sse4.1") return has_bits(basic, bit_SSE4_1);
  if (!has_bits(basic, bit_AVX | bit_OSXSAVE) || !has_bits(saved_registers(), kYmmState)) {
    return false;
  }
  if (feature == "avx") return true;
  if (feature == "fma") return has_bits(basic, bit_FMA);

  const uint32_t extended = CpuidLeaf(7).ebx;
  const bool v3 = has_bits(basic, bit_SSE3 | bit_SSSE3 | bit_SSE4_1 | bit_SSE4_2 | bit_POPCNT |
                                      bit_CMPXCHG16B | bit_FMA | bit_F16C | bit_MOVBE) &&
                  has_bits(extended, bit_AVX2 | bit_BMI | bit_BMI2) &&
                  has_bits(CpuidLeaf(0x80000001).ecx, bit_LAHF_LM | bit_LZCNT);
  if (feature == "x86-64-v3") return v3;
  return feature == "x86-64-v4" && v3 && has_bits(saved_registers(), kZmmState) &&
         has_bits(extended,
                  bit_AVX512F | bit_AVX512CD | bit_AVX512DQ | bit_AVX512BW | bit_AVX512VL);
}

void relax() { _mm_pause(); }

FloatMode::FloatMode() : saved_(_mm_getcsr()) { _mm_setcsr(_MM_MASK_MASK | _MM_FLUSH_ZERO_ON); }

FloatMode::~FloatMode() { _mm_setcsr(saved_); }

}  // namespace optim::platform
