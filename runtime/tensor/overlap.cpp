#include "runtime/tensor/overlap.h"

#include <algorithm>
#include <cstdlib>

#include "runtime/error.h"

namespace optim {

OverlapCheck::Footprint OverlapCheck::span_of(const Tensor& tensor, ByteRange reach) {
  return {tensor.place, (tensor.address() + reach.begin).offset(),
          (tensor.address() + reach.end).offset(), 0};
}

OverlapCheck::Region OverlapCheck::region_of(const Tensor& tensor, int64_t label) {
  const int size = element_bytes(tensor.format);
  Footprint footprint = span_of(tensor, reach_of(tensor));
  if (tensor.strides != nullptr && !is_dense(tensor.shape, tensor.strides)) {
    footprint.layout = size;
    for (size_t dim = 0; dim < tensor.shape.size(); ++dim) {
      for (const int64_t part : {tensor.strides[dim], tensor.shape[dim]}) {
        footprint.layout = (footprint.layout * 0x9e3779b97f4a7c15 + part * 2) | 1;
      }
    }
  }
  return {footprint, label, tensor.shape, tensor.strides, size};
}

void OverlapCheck::add_written(const Tensor& tensor, int64_t label) {
  if (tensor.elements == 0 || tensor.address() == Address()) return;
  if (count_ == written_.size()) written_.emplace_back();
  // A row-major region is all in its footprint, and usually lies where it did.
  if (const Region& last = written_[count_];
      tensor.strides == nullptr && last.label == label &&
      last.footprint == span_of(tensor, {0, tensor.bytes()})) {
    ++count_;
    return;
  }
  const Region region = region_of(tensor, label);
  verified_ = verified_ && written_[count_].footprint == region.footprint;
  written_[count_++] = region;
}

OverlapCheck::Clash OverlapCheck::check_written() {
  if (verified_ && count_ == sorted_.size()) return {};
  verified_ = false;
  sorted_.clear();
  for (size_t i = 0; i < count_; ++i) {
    const Footprint& footprint = written_[i].footprint;
    sorted_.push_back({footprint.place, footprint.begin, footprint.end, i});
  }
  std::ranges::sort(sorted_, {}, &Sorted::start);

  // Only regions whose spans chain together need a closer look.
  for (size_t first = 0, last = 0; first < count_; first = last) {
    for (last = first + 1; last < count_ && sorted_[last - 1].reaches(sorted_[last].start());
         ++last) {
      sorted_[last].reach = std::max(sorted_[last].reach, sorted_[last - 1].reach);
    }
    for (size_t i = first; i < last; ++i) {
      const Region& region = written_[sorted_[i].region];
      if (!add_cursors(region, true)) return std::pair(region.label, region.label);
    }
    if (const Clash clash = merge_cursors(nullptr)) return clash;
  }
  verified_ = true;
  return {};
}

OverlapCheck::Clash OverlapCheck::check_read(const Tensor& tensor, int64_t label) {
  if (tensor.elements == 0) return {};
  const Region reader = region_of(tensor, label);
  auto near = std::ranges::lower_bound(sorted_, Spot{tensor.place, reader.footprint.end}, {},
                                       &Sorted::start);
  for (; near != sorted_.begin() && (near - 1)->reaches({tensor.place, reader.footprint.begin});
       --near) {
    add_cursors(written_[(near - 1)->region], true);
  }
  if (cursors_.empty()) return {};
  add_cursors(reader, false);
  return merge_cursors(&reader);
}

// Returns false if a written region is seen at once to overlap itself.
bool OverlapCheck::add_cursors(const Region& region, bool written) {
  const auto [place, begin, end, layout] = region.footprint;
  const auto span = static_cast<int64_t>(end - begin);
  if (layout == 0) {
    cursors_.push_back({begin, begin, span, 0, 1, 0, 0, &region});
    return true;
  }

  size_t first = dims_.size();
  int64_t bytes = region.element_bytes;
  for (size_t dim = 0; dim < region.shape.size(); ++dim) {
    if (region.shape[dim] == 1) continue;
    const Dim walked{std::abs(region.strides[dim]) * region.element_bytes, region.shape[dim]};
    bytes *= walked.extent;
    if (written && (walked.step == 0 || bytes > span)) {
      dims_.clear();
      cursors_.clear();
      return false;
    }
    if (walked.step != 0) dims_.push_back(walked);
  }
  std::ranges::sort(std::span(dims_).subspan(first), {}, &Dim::step);

  // The innermost dimensions make a run. One cursor covers all that nest around those; each index
  // of the remaining ones needs a cursor of its own.
  Cursor cursor{begin, begin, region.element_bytes, 0, 1, 0, 0, &region};
  for (; first < dims_.size() && dims_[first].step == cursor.run_bytes; ++first) {
    cursor.run_bytes *= dims_[first].extent;
  }
  size_t dim = first;
  for (int64_t covered = cursor.run_bytes; dim < dims_.size() && dims_[dim].step >= covered;
       ++dim) {
    covered += dims_[dim].step * (dims_[dim].extent - 1);
    cursor.runs *= dims_[dim].extent;
  }
  cursor.first_dim = first;
  cursor.dim_count = dim - first;

  const size_t own = cursors_.size();
  cursors_.push_back(cursor);
  for (; dim < dims_.size(); ++dim) {
    const size_t copies = (cursors_.size() - own) * (dims_[dim].extent - 1);
    for (size_t i = 0; i < copies; ++i) {
      cursors_.push_back(cursors_[own + i]);
      cursors_.back().at = cursors_.back().base += dims_[dim].step;
    }
  }
  return true;
}

// Consumes the cursors, lowest run first.
OverlapCheck::Clash OverlapCheck::merge_cursors(const Region* reader) {
  struct Furthest {
    uintptr_t end = 0;
    int64_t label = 0;
  } written, read;
  Clash clash;
  if (cursors_.size() == 1) cursors_.clear();
  std::ranges::make_heap(cursors_, std::greater(), &Cursor::at);
  while (!cursors_.empty() && !clash) {
    std::ranges::pop_heap(cursors_, std::greater(), &Cursor::at);
    Cursor& cursor = cursors_.back();
    const int64_t label = cursor.region->label;
    const bool reads = cursor.region == reader;
    if (cursor.at < written.end) clash = std::minmax(written.label, label);
    if (cursor.at < read.end && !reads) clash = std::minmax(read.label, label);
    Furthest& furthest = reads ? read : written;
    furthest = {std::max<uintptr_t>(furthest.end, cursor.at + cursor.run_bytes), label};

    if (++cursor.run == cursor.runs) {
      cursors_.pop_back();
      continue;
    }
    cursor.at = cursor.base;
    for (int64_t rest = cursor.run;
         const Dim& dim : std::span(dims_).subspan(cursor.first_dim, cursor.dim_count)) {
      cursor.at += rest % dim.extent * dim.step;
      rest /= dim.extent;
    }
    std::ranges::push_heap(cursors_, std::greater(), &Cursor::at);
  }
  dims_.clear();
  cursors_.clear();
  return clash;
}

void require_disjoint(std::initializer_list<Tensor> written, std::initializer_list<Tensor> read,
                      const char* what) {
  OverlapCheck check;
  for (const Tensor& tensor : written) check.add_written(tensor, 0);
  const auto clashes = [&](const Tensor& tensor) {
    return check.check_read(tensor, 0).has_value();
  };
  if (check.check_written() || std::ranges::any_of(read, clashes)) {
    refuse(what, " overlap in memory");
  }
}

}  // namespace optim
