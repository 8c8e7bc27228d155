// What GPU kernels and the runtime agree on.
//
// Every kernel runs in groups of kGpuThreads, and takes the same arguments: the table, which the
// host writes; the results, which kernels write; a buffer for each component; and where its records
// start in the table, and how many there are. Offsets are in bytes.
#pragma once

#include "generators/abi.h"

namespace optim::abi {

inline constexpr int kGpuThreads = 128;
inline constexpr int kGpuComponents = 2 * kMaxOperands;

// The elements that one group of threads works through.
inline constexpr int kGpuChunk = 8192;

// What a fused kernel needs of each component's address, but for a packed format's units.
inline constexpr int kGpuAlignment = 16;

// An f64, or an f32 in the low half: the kernel's own type, since some GPUs have no f64.
using Number = uint64_t;

struct Dim {
  int64_t extent, stride;
};

// What changes from step to step. Pieces that agree on it share one, so that the rest of a table
// can stay on the device.
struct Terms {
  std::array<Number, kMaxScalars> scalars;
  uint64_t step;  // Folded into the piece's random key. 0 rounds to nearest.
  int64_t skip;   // Whether to do nothing.
};

// A stretch of one operation on one set of tensors. One launch serves many.
struct Piece {
  struct Component {
    int64_t offset;  // Of element 0, in the component's buffer.
    int32_t dims;    // Innermost first, in the table.
    int32_t rank;    // 0 for row-major.
  };

  int32_t first_group;
  int32_t norms;    // In the results: a Norm for each chunk, or -1 for none.
  int32_t verdict;  // In the results, or -1 for its terms to stand.
  std::array<Format, kMaxOperands> formats;
  int64_t begin, end;  // `begin` is a multiple of kBlock.
  uint64_t random_key;
  int64_t terms;  // From the start of the table.
  std::array<Component, kGpuComponents> components;
};

// root / factor, which need not fit a Number.
struct Norm {
  Number root, factor;
};

// A record of the kernel "fold": joins Norms in the results into one of f64s.
struct Fold {
  int32_t first, count;
  int32_t wide;  // Whether those are of f64s.
  int32_t out;
};

// What the kernel "decide" makes of a Clipping. Replaces a piece's kCoarseFactor and kFineFactor.
struct Verdict {
  std::array<Number, 2> narrow, wide;
  int64_t skip;
};

// A fused kernel has one signature, and takes whole blocks that are contiguous and aligned. A
// general one takes anything, computes in the one format that its signature holds, and is slower.
struct GpuKernel {
  const char* operation;  // An Operation's name, "fold" or "decide".
  Signature signature;
  bool general;
  int32_t shared_bytes;
  const char* name;    // Of its entry point.
  const char* source;  // A module of its own, so that a driver compiles only what is used.
};

enum class GpuApi : uint8_t { kCuda, kOpenCl };

struct GpuKernelSet {
  GpuApi api;
  std::span<const GpuKernel> kernels;
};

}  // namespace optim::abi
