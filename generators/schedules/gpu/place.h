// Which elements a thread works on.
#pragma once

#include "generators/formats/rounding.h"
#include "generators/schedules/gpu/thread.h"

namespace optim::gen::gpu {

// A thread's part of a block: `runs` evenly spaced runs of `width` neighbours. So each access of a
// block's threads together covers whole sectors of memory, whatever the size of an element.
struct Share {
  int runs, width;

  [[nodiscard]] constexpr int elements() const { return runs * width; }
  [[nodiscard]] constexpr int threads() const { return abi::kBlock / elements(); }
  // How far a thread's element `k` is behind its first.
  [[nodiscard]] constexpr int offset(int k) const {
    return k / width * (abi::kBlock / runs) + k % width;
  }
  bool operator==(const Share&) const = default;
};

// OpenCL's serves GPUs with few registers too, and halves its long source.
inline constexpr Share kCudaShare{2, 4}, kOpenClShare{1, 4};
inline constexpr Share kGeneralShare{1, 1};

// Where a thread stands in a piece.
struct Place {
  Share share;
  Expr first_block;  // Of the group's chunk, in the tensor.
  Expr block;        // In the chunk.
  Expr lane;         // Of its first element, in the block.
  Expr has_elements;
  Expr has_block;  // True as well in the padding of a ragged last block.
  Draw draw;
  std::vector<Expr> gathered;  // In a fused kernel, where abi::Gather puts each element.

  [[nodiscard]] Expr lane_of(int k) const { return lane + share.offset(k); }
  [[nodiscard]] Expr element(int k) const {
    return (first_block + block) * abi::kBlock + lane_of(k);
  }
  [[nodiscard]] Rounding rounding(int k) const { return draw.at(lane_of(k)); }
};

}  // namespace optim::gen::gpu
