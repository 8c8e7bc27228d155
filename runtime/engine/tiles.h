// A CPU's kernels know only blocks of elements. This cuts a job that repeats or reduces into runs
// in which they can take its rows, columns and partial sums as they lie. Where rows or segments
// split blocks, those pass through tiles instead, with the same bits.
#pragma once

#include "runtime/engine/chain.h"
#include "runtime/engine/job.h"

namespace optim {

class Tiles {
 public:
  // Only the terms of the elements from `begin` to `end` are added.
  Tiles(const Job& job, int64_t begin, int64_t end);

  // For the chain: see abi::Call.
  [[nodiscard]] unsigned still() const { return still_; }

  // As Chain::run(). A sum's calls come in order, and leave no gap.
  void run(const Chain& chain, const Pointers& at, int64_t first, int64_t count);

 private:
  static constexpr int64_t kBytes = 16384;  // Of all tiles, which stay in the L1 cache.
  static constexpr int64_t kSpare = 16;     // Numbers after each, which spreading may overwrite.

  [[nodiscard]] std::byte* tile_of(size_t operand) { return memory_.data() + offsets_[operand]; }
  [[nodiscard]] std::byte* data_of(size_t operand) const {
    return job_.operands()[operand].components[0].address.data;
  }
  void clear_sums();
  // For a run of `count` elements, which the first two may shorten.
  void point_at_row(Pointers& at, int64_t first, int64_t& count);
  void point_at_sums(Pointers& at, int64_t first, int64_t& count);
  template <typename Number>
  void spread(size_t operand, int64_t first, int64_t count);
  template <typename Number>
  void add_terms(int64_t first, int64_t count);

  const Job& job_;
  int64_t next_term_, end_;
  bool by_rows_, adds_in_place_ = false;
  unsigned still_ = 0;
  int64_t length_;                  // Of a tile.
  std::optional<Segment> segment_;  // That of the next term.
  std::array<int64_t, abi::kMaxOperands> offsets_;
  alignas(kCacheLineBytes) std::array<std::byte, kBytes> memory_;
};

}  // namespace optim
