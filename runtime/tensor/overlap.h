// Finds memory that a call would write twice, or write while it reads it elsewhere. It is exact:
// views that interleave without sharing a byte pass.
#pragma once

#include <optional>
#include <vector>

#include "runtime/tensor/tensor.h"

namespace optim {

class OverlapCheck {
 public:
  // The labels of two tensors that clash; the same twice for one that overlaps itself.
  using Clash = std::optional<std::pair<int64_t, int64_t>>;

  // Each round is begin(), add_written() for each, check_written(), then check_read() for each.
  // A round that writes where the last one did neither sorts nor allocates.
  void begin() { count_ = 0; }
  void add_written(const Tensor& tensor, int64_t label);
  Clash check_written();
  Clash check_read(const Tensor& tensor, int64_t label);

 private:
  struct Footprint {
    Place place;
    uintptr_t begin, end;
    uint64_t layout;  // A hash of shape and strides, or 0 if every byte is covered.
    bool operator==(const Footprint&) const = default;
  };
  struct Region {
    Footprint footprint;
    int64_t label;
    Shape shape;
    const int64_t* strides;
    int element_bytes;
  };
  using Spot = std::pair<Place, uintptr_t>;
  struct Sorted {
    Place place;
    uintptr_t begin;
    uintptr_t reach;  // The furthest end among this region and those before it in its place.
    size_t region;

    [[nodiscard]] Spot start() const { return {place, begin}; }
    [[nodiscard]] bool reaches(const Spot& at) const {
      return at.first == place && at.second < reach;
    }
  };
  struct Dim {
    int64_t step, extent;
  };
  // Walks contiguous runs of one region in order of address.
  struct Cursor {
    uintptr_t at, base;
    int64_t run_bytes, run, runs;
    size_t first_dim, dim_count;
    const Region* region;
  };

  static Footprint span_of(const Tensor& tensor, ByteRange reach);
  static Region region_of(const Tensor& tensor, int64_t label);
  bool add_cursors(const Region& region, bool written);
  Clash merge_cursors(const Region* reader);

  std::vector<Region> written_;
  size_t count_ = 0;
  bool verified_ = false;
  std::vector<Sorted> sorted_;
  std::vector<Dim> dims_;
  std::vector<Cursor> cursors_;
};

// For one-off calls. `what` names the tensors in the error.
void require_disjoint(std::initializer_list<Tensor> written, std::initializer_list<Tensor> read,
                      const char* what);

}  // namespace optim
