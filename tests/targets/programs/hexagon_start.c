/* The little of a C library that sweep.cpp and the kernels need under qemu-hexagon. */
#include <stddef.h>
#include <stdint.h>

enum { SYSTEM_WRITE = 64, SYSTEM_MPROTECT = 226 };

long system_call(long a, long b, long c, long number);

__asm__(
    ".globl _start, system_call\n"
    "_start:\n"
    "  r0 = memw(sp)\n"
    "  r1 = add(sp, #4)\n"
    "  sp = and(sp, #-128)\n"
    "  call main\n"
    "  r3 = #94\n" /* exit_group */
    "system_call:\n"
    "  r6 = r3\n"
    "  trap0(#1)\n"
    "  jumpr r31\n");

long write(int file, const void* bytes, size_t count) {
  return system_call(file, (long)bytes, (long)count, SYSTEM_WRITE);
}

long mprotect(void* start, size_t bytes, int access) {
  return system_call((long)start, (long)bytes, access, SYSTEM_MPROTECT);
}

void* memset(void* start, int value, size_t count) {
  for (size_t i = 0; i < count; ++i) ((char*)start)[i] = (char)value;
  return start;
}

size_t strlen(const char* text) { return *text == 0 ? 0 : 1 + strlen(text + 1); }

int memcmp(const void* a, const void* b, size_t count) {
  for (const unsigned char *x = a, *y = b; count > 0; --count, ++x, ++y) {
    if (*x != *y) return *x - *y;
  }
  return 0;
}

void* memcpy(void* to, const void* from, size_t count) {
  for (size_t i = 0; i < count; ++i) ((char*)to)[i] = ((const char*)from)[i];
  return to;
}

__asm__(
    ".globl __hexagon_memcpy_likely_aligned_min32bytes_mult8bytes\n"
    "__hexagon_memcpy_likely_aligned_min32bytes_mult8bytes: jump memcpy\n");

/* Correctly rounded, for zero and positive normal numbers: the root is found a bit at a time. */
/* NOLINTNEXTLINE(bugprone-reserved-identifier): LLVM calls it by this name. */
float __hexagon_sqrtf(float value) {
  union {
    float value;
    uint32_t bits;
  } x = {value};
  if (value == 0) return value;
  const uint32_t exponent = x.bits >> 23;
  const uint64_t digits = (uint64_t)((x.bits & 0x7fffff) | 0x800000) << (26 - exponent % 2);
  uint32_t root = 0;
  for (uint32_t bit = 1 << 24; bit != 0; bit /= 2) {
    if ((uint64_t)(root | bit) * (root | bit) <= digits) root |= bit;
  }
  x.bits = (((exponent + 127) / 2 - 1) << 23) + (root + 1) / 2;
  return x.value;
}
