#include "runtime/tensor/strided.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/tensor/transpose.h"

namespace optim {

StridedView::StridedView(std::byte* data, Shape shape, const int64_t* strides, int element_bytes)
    : data_(data), element_bytes_(element_bytes), rank_(0) {
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    if (shape[dim] == 1) continue;
    Axis axis{shape[dim], strides[dim] * element_bytes, 1};
    if (rank_ > 0 && axes_[rank_ - 1].step == axis.step * axis.extent) {
      axis.extent *= axes_[--rank_].extent;
    }
    axes_[rank_++] = axis;
  }
  row_axis_ = rank_ - 1;
  for (int axis = rank_ - 2; axis >= 0; --axis) {
    axes_[axis].length = axes_[axis + 1].length * axes_[axis + 1].extent;
    const int64_t step = std::abs(axes_[axis].step);
    if (step != 0 && step < std::abs(axes_[row_axis_].step)) row_axis_ = axis;
  }
}

Footprint StridedView::footprint(const Part& part) const {
  const auto [extent, row_step, length] = axes_[row_axis_];
  const auto address_of = [this](int64_t element) {
    auto address = reinterpret_cast<uintptr_t>(data_);
    for (const Axis& axis : std::span(axes_).first(rank_)) {
      address += element / axis.length * axis.step;
      element %= axis.length;
    }
    return address;
  };
  const int64_t count = part.end - part.begin, matrix = extent * length;
  if (part.rows == 1 && count >= matrix) {
    // Those that it covers, from the first that the part before did not touch.
    const int64_t first = divide_up(part.begin, matrix), last = divide_up(part.end, matrix);
    return {address_of(first * matrix), (last - first) * matrix * element_bytes_, 1, 0};
  }
  const bool in_one_row = part.rows > 1 || count < length;
  const int64_t rows = in_one_row ? part.rows : divide_up(count, length);
  return {address_of(in_one_row ? part.begin : round_up(part.begin, length)), rows * element_bytes_,
          in_one_row ? count : length, axes_[rank_ - 1].step};
}

// `view` and `part` count from the start of the axis.
template <typename Element, bool kGathers>
[[gnu::noinline]] void StridedView::walk(int axis, std::byte* view, const Part& part,
                                         std::byte* copy, Lookahead* ahead) const {
  constexpr int64_t kBytes = sizeof(Element);
  const auto [extent, step, length] = axes_[axis];
  if (axis == rank_ - 1) {
    const Matrix matrix{view + part.begin * step, copy, part.rows,           part.end - part.begin,
                        axes_[row_axis_].step,    step, part.pitch * kBytes, ahead};
    return matrix.row_step == kBytes ? transpose<Element, kGathers>(matrix)
                                     : transpose<Element, kGathers, 1>(matrix);
  }
  int64_t index = part.begin < length ? 0 : part.begin / length;
  for (int64_t at = part.begin; at < part.end;) {
    Part inner = part;
    inner.begin = at - index * length;
    inner.end = std::min(part.end - index * length, length);
    int64_t taken = 1;
    if (axis == row_axis_ && part.rows == 1 && inner.end - inner.begin == length) {
      taken = inner.rows = (part.end - at) / length;
      inner.pitch = length;
    }
    walk<Element, kGathers>(axis + 1, view + index * step, inner, copy + (at - part.begin) * kBytes,
                            ahead);
    index += taken;
    at = index * length;
  }
}

template <bool kGathers>
void StridedView::move(const Part& part, std::byte* copy, Lookahead* ahead) const {
  if (part.begin >= part.end) return;
  switch (element_bytes_) {
    case 1:
      return walk<uint8_t, kGathers>(0, data_, part, copy, ahead);
    case 2:
      return walk<uint16_t, kGathers>(0, data_, part, copy, ahead);
    case 4:
      return walk<uint32_t, kGathers>(0, data_, part, copy, ahead);
    default:
      return walk<uint64_t, kGathers>(0, data_, part, copy, ahead);
  }
}

void StridedView::gather(const Part& part, std::byte* out, Lookahead* ahead) const {
  move<true>(part, out, ahead);
}

void StridedView::scatter(const Part& part, const std::byte* in) const {
  move<false>(part, const_cast<std::byte*>(in), nullptr);
}

}  // namespace optim
