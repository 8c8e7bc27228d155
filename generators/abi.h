// What generated kernels and the runtime agree on. Plain data only: no Halide, no allocation.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <span>

namespace optim::abi {

// Kernels work on whole blocks. A block shares one scale and one draw of random bits.
inline constexpr int kBlock = 64;

inline constexpr int kMaxMoments = 4;
inline constexpr int kMaxOperands = 2 + kMaxMoments;
inline constexpr int kMaxScalars = 20;

// How numbers are stored; docs/formats.md gives the bits.
enum class Format : uint8_t {
  kNone,
  kF32,
  kF64,
  kBF16,
  kF16,
  // A 16-bit weight and its residual.
  kBF16Plus16,
  kBF16Plus8,
  kF16Plus16,
  kF16Plus8,
  // A residual alone.
  kFraction16,
  kFraction8,
  // Blocks of small floats, signed and unsigned.
  kE4M3,
  kUE5M3,
  kUE3M1,
  // Blocks of signed integers.
  kInt2,
  kInt3,
  kInt4,
  kInt5,
  kInt6,
  kInt7,
  kInt8,
};

constexpr const char* name_of(Format format) {
  constexpr std::array kNames{"none",    "f32",    "f64", "bf16", "f16",  "bf16_i16", "bf16_i8",
                              "f16_i16", "f16_i8", "i16", "i8",   "e4m3", "ue5m3",    "ue3m1",
                              "q2",      "q3",     "q4",  "q5",   "q6",   "q7",       "q8"};
  static_assert(kNames.size() == static_cast<size_t>(Format::kInt8) + 1);
  return kNames[static_cast<size_t>(format)];
}

constexpr bool is_packed(Format format) { return format >= Format::kE4M3; }

constexpr Format int_format(int bits) {
  return static_cast<Format>(static_cast<int>(Format::kInt2) + bits - 2);
}

// A format has one or two planes: values and residuals, or codes and scales. This gives the bytes
// that a block takes in each.
constexpr std::array<int, 2> block_bytes(Format format) {
  using enum Format;
  switch (format) {
    case kF64:
      return {8 * kBlock, 0};
    case kF32:
      return {4 * kBlock, 0};
    case kBF16:
    case kF16:
    case kFraction16:
      return {2 * kBlock, 0};
    case kFraction8:
      return {kBlock, 0};
    case kBF16Plus16:
    case kF16Plus16:
      return {2 * kBlock, 2 * kBlock};
    case kBF16Plus8:
    case kF16Plus8:
      return {2 * kBlock, kBlock};
    case kE4M3:
    case kUE5M3:
      return {kBlock, 4};
    case kUE3M1:
      return {kBlock / 2, 4};
    default:
      return {(static_cast<int>(format) - static_cast<int>(kInt2) + 2) * kBlock / 8, 4};
  }
}

constexpr Format moment_format(int state_bits, bool non_negative) {
  using enum Format;
  switch (state_bits) {
    case 16:
      return kBF16;
    case 8:
      return non_negative ? kUE5M3 : kE4M3;
    case 4:
      return non_negative ? kUE3M1 : kInt4;
    default:
      return kF32;
  }
}

// About the gap between a moment's neighbouring codes, relative to their size.
constexpr double state_resolution(int state_bits) {
  if (state_bits == 32) return 0;
  if (state_bits == 16) return 0x1p-7;
  return state_bits == 8 ? 0x1p-3 : 0x1p-1;
}

// A weight stored as `stored`, together with the residual that `master_bits` gives it.
constexpr Format master_format(Format stored, int master_bits) {
  using enum Format;
  if (master_bits == 16) return stored;
  if (stored == kBF16) return master_bits == 32 ? kBF16Plus16 : kBF16Plus8;
  if (stored == kF16) return master_bits == 32 ? kF16Plus16 : kF16Plus8;
  return stored;
}

// The formats of a kernel's operands, one to a byte.
using Signature = uint64_t;

constexpr Signature signature_entry(int operand, Format format) {
  return Signature{static_cast<uint8_t>(format)} << (8 * operand);
}

constexpr Format format_at(Signature signature, int operand) {
  return static_cast<Format>((signature >> (8 * operand)) & 0xff);
}

// The first scalars of every kernel say how to read operand 0, the gradient: multiply by both
// factors, then clamp. There are two because their product can be too small for an f32.
enum GradScalar : uint8_t { kCoarseFactor, kFineFactor, kLimit, kGradScalars };

// A sum of squares arrives as this many partial sums.
inline constexpr int kPartialSums = 8;

struct Call {
  std::array<std::array<void*, 2>, kMaxOperands> planes;
  const double* scalars;
  double* sums;
  int32_t blocks;
  uint32_t first_block;  // Within the tensor: random bits depend on it.
  uint64_t random_key;   // 0 rounds to nearest. Update kernels ignore that and always dither.
};

struct Kernel {
  Signature signature;
  void (*run)(const Call&);
};

// One computation in several formats. Each has an all-f32 and an all-f64 kernel; the runtime
// reaches other formats by copying through those.
struct Operation {
  const char* name;  // The same in every kernel set.
  std::span<const Kernel> kernels;
  uint8_t reads;   // A bit for each operand.
  uint8_t writes;  // Likewise.
};

struct Range {
  double min = 0;
  double max = std::numeric_limits<double>::infinity();
  bool includes_min = true;
  bool includes_max = false;
};

struct Hyperparameter {
  const char* name;
  const char* description;
  bool is_flag;
  Range range;
};

struct Moment {
  const char* name;
  bool non_negative;
  int min_bits = 4;  // It keeps this width under a smaller state_bits.
};

// An f64 that each parameter keeps from one update to the next, as it does its step count.
struct Carried {
  const char* name;  // Null if the rule has none.
  double initial;
};

// What a rule's scalars depend on, besides its hyperparameters.
enum Context : uint8_t { kStep, kFirstUpdate, kStateResolution, kCarried, kContextSize };

// Where Rule::prepare writes each of its answers.
enum Prepared : uint8_t {
  kVariant,            // A bit for each moment in use.
  kBrokenRequirement,  // The number of one that is not met, or -1.
  kNextCarried,
  kInitialValues,  // One for each moment.
  kRuleScalars = kInitialValues + kMaxMoments,
  kPreparedSize = kRuleScalars + (kMaxScalars - kGradScalars),
};

struct Rule {
  const char* name;
  std::span<const Hyperparameter> hyperparameters;
  std::span<const double> defaults;
  std::span<const Moment> moments;
  Carried carried;
  std::span<const char* const> requirements;
  void (*prepare)(const double* hyperparameters, const double* context, double* out);
  int scalar_count;
  // Indexed by a bit for each moment in use. Operands: gradient, weight, those moments.
  std::span<const Operation> updates;
};

// Everything that optimc generates for one target.
struct KernelSet {
  const char* name;
  std::span<const char* const> cpu_features;
  std::span<const Rule> rules;
  Operation copy;         // b = a
  Operation scale;        // b = a, read as a gradient
  Operation add;          // b += a, read as a gradient
  Operation remainder;    // b -= a, or 0 where that is not finite
  Operation sum_squares;  // sums = the squares of a * fine factor
};

}  // namespace optim::abi
