#include "runtime/engine/panels.h"

#include <algorithm>

#include "runtime/tensor/strided.h"

namespace optim {
namespace {

// With short rows a panel is a range of about so many elements: a 3 x 3 filter of 512 channels.
constexpr int64_t kRangeElements = 4608;

// With long ones it has a few cache lines of each row and of each column, and leaves room in the L2
// cache for its source and for the next.
constexpr int64_t kPanelRows = 64;
constexpr int64_t kPanelColumns = 192;

// Where rows split blocks, the ends of their runs move an element at a time, and so should be few.
constexpr int64_t kSkewedWidening = 4;

// A norm needs whole rows, and gets enough to use whole cache lines.
constexpr int64_t kMeasuredRows = 32;

// About the most that a thread's stage takes.
constexpr int64_t kStageBytes = int64_t{1} << 20;

// Keeps the rows of a stage from sharing the cache's sets.
constexpr int64_t kPadding = 16;

}  // namespace

Panels::Panels(const Job& job, bool measures) : begin_(job.begin()), end_(job.end()) {
  for (const Operand& operand : job.operands()) {
    for (int component = 0; component < 2; ++component) {
      const int64_t* strides = operand.components[component].strides;
      if (strides == nullptr) continue;
      element_bytes_ += element_bytes(operand.format, component);
      const StridedView view(nullptr, job.shape(), strides, 1);
      if (view.row_length() <= row_length_) continue;
      row_length_ = view.row_length();
      axis_rows_ = view.rows();
    }
  }
  const int64_t rows = std::min(kPanelRows, axis_rows_);
  const int64_t most = kStageBytes / element_bytes_;
  const int64_t widening = row_length_ % abi::kBlock == 0 ? 1 : kSkewedWidening;
  const int64_t columns =
      round_up(std::min(kPanelRows * kPanelColumns * widening, most) / rows, abi::kBlock);
  if (measures || job.reduces()) {
    const int64_t wanted = std::min(kMeasuredRows, axis_rows_) * row_length_;
    columns_ = round_up(std::min(wanted, most), Job::kChunk);
  } else if (row_length_ > columns) {
    rows_ = rows;
    columns_ = columns;
  } else {
    const int64_t matrix = axis_rows_ * row_length_;
    const int64_t unit = matrix <= 2 * kRangeElements ? matrix : rows * row_length_;
    columns_ = std::max<int64_t>(kRangeElements / unit, 1) * unit;
  }
  columns_ = std::min(columns_, job.elements());
  // A run may end a block late.
  pitch_ = round_up(columns_, abi::kBlock) + abi::kBlock + (rows_ > 1 ? kPadding : 0);
}

// Panels go down the rows first, as the strided components lie.
Panel Panels::at(int64_t place) const {
  if (rows_ == 1) {
    const int64_t first = place / columns_ * columns_, begin = std::max(first, begin_);
    return {begin, std::min(first + columns_, end_) - begin, 1, begin};
  }
  // The job's whole rows around it on their axis, or else the job's part of its own row.
  int64_t row = place / row_length_, rows = 1;
  const int64_t first_whole = divide_up(begin_, row_length_), last_whole = end_ / row_length_;
  if (row >= first_whole && row < last_whole) {
    const int64_t top = row / axis_rows_ * axis_rows_;
    row = std::max(top, first_whole);
    rows = std::min(top + axis_rows_, last_whole) - row;
  }
  const int64_t begin = std::max(begin_, row * row_length_);
  const int64_t end = std::min(end_, (row + 1) * row_length_);

  const int64_t left = (place - begin) / (rows * columns_) * columns_;
  const int64_t columns = std::min(columns_, end - begin - left);
  const int64_t top_place = begin + left * rows;
  const int64_t above = (place - top_place) / (rows_ * columns) * rows_;
  return {begin + above * row_length_ + left, columns, std::min(rows_, rows - above),
          top_place + above * columns};
}

}  // namespace optim
