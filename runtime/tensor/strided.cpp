#include "runtime/tensor/strided.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace optim {
namespace {

// Calls move(address of an element, its offset in the contiguous copy, bytes).
template <int kBytes, typename Move>
void walk(const StridedRange& range, Move move) {
  struct Dim {
    int64_t extent, step, index;
  };
  std::array<Dim, kMaxRank> dims;  // Innermost first, with neighbours merged where they can be.
  int rank = 0;
  for (size_t dim = range.shape.size(); dim-- > 0;) {
    if (range.shape[dim] == 1) continue;
    const int64_t step = range.strides[dim] * kBytes;
    if (rank > 0 && step == dims[rank - 1].step * dims[rank - 1].extent) {
      dims[rank - 1].extent *= range.shape[dim];
    } else {
      dims[rank++] = {range.shape[dim], step, 0};
    }
  }

  int64_t offset = 0;
  for (int64_t rest = range.begin; Dim& dim : std::span(dims).first(rank)) {
    dim.index = rest % dim.extent;
    rest /= dim.extent;
    offset += dim.index * dim.step;
  }

  const int64_t step = dims[0].step;
  for (int64_t done = 0; done < range.count;) {
    const int64_t run = std::min(dims[0].extent - dims[0].index, range.count - done);
    std::byte* const first = range.data + offset;
    if (step == kBytes) {
      move(first, done * kBytes, run * kBytes);
    } else {
      for (int64_t i = 0; i < run; ++i) move(first + i * step, (done + i) * kBytes, kBytes);
    }
    done += run;
    offset += run * step;
    dims[0].index += run;
    for (int dim = 0; dim + 1 < rank && dims[dim].index == dims[dim].extent; ++dim) {
      offset += dims[dim + 1].step - dims[dim].extent * dims[dim].step;
      dims[dim].index = 0;
      ++dims[dim + 1].index;
    }
  }
}

template <typename Move>
void transfer(const StridedRange& range, Move move) {
  const int bytes = range.element_bytes;
  if (range.strides == nullptr) {
    move(range.data + range.begin * bytes, 0, range.count * bytes);
  } else if (bytes == 1) {
    walk<1>(range, move);
  } else if (bytes == 2) {
    walk<2>(range, move);
  } else if (bytes == 4) {
    walk<4>(range, move);
  } else {
    walk<8>(range, move);
  }
}

}  // namespace

void gather(const StridedRange& range, std::byte* out) {
  transfer(range, [out](const std::byte* element, int64_t at, int64_t bytes) {
    std::memcpy(out + at, element, bytes);
  });
}

void scatter(const StridedRange& range, const std::byte* in) {
  transfer(range, [in](std::byte* element, int64_t at, int64_t bytes) {
    std::memcpy(element, in + at, bytes);
  });
}

}  // namespace optim
