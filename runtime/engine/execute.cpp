#include "runtime/engine/execute.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "runtime/engine/panels.h"
#include "runtime/engine/tiles.h"
#include "runtime/tensor/strided.h"

namespace optim {
namespace {

// Between kernel calls of this length, the cache is asked for about as many lines of the next panel
// as can be in flight.
constexpr int64_t kSlice = 256;

// A job's strided components, and their copies.
class Stage {
 public:
  Stage(const Job& job, const Panels& panels, std::byte* memory) : job_(job), panels_(panels) {
    for (int i = 0; const Operand& operand : job.operands()) {
      for (int component = 0; component < 2; ++component) {
        const auto [address, strides] = operand.components[component];
        if (strides == nullptr) continue;
        const int bytes = element_bytes(operand.format, component);
        Staged& staged = staged_[count_++];
        std::construct_at(&staged.view, address.data, job.shape(), strides, bytes);
        staged.copy = memory;
        staged.operand = i;
        staged.component = component;
        staged.bytes = bytes;
        memory += panels.staged_elements() * bytes;
      }
      ++i;
    }
  }

  // Points the strided components at the copy of an element in that row's run.
  void redirect(Pointers& at, const Panel& panel, int64_t row, int64_t element) const {
    for (const Staged& staged : all()) {
      at[staged.operand][staged.component] = copy_of(staged, panel, row, element);
    }
  }

  // Points them at a panel's own memory instead. False unless that is one stretch for each.
  [[nodiscard]] bool locate(Pointers& at, const Panel& panel) const {
    return std::ranges::all_of(all(), [&](const Staged& staged) {
      const Footprint footprint = footprint_of(staged, panel);
      // NOLINTNEXTLINE(performance-no-int-to-ptr)
      at[staged.operand][staged.component] = reinterpret_cast<void*>(footprint.start);
      return footprint.runs == 1;
    });
  }

  // The processor foresees the contiguous components by itself, unless they come in short runs.
  void expect(const Panel& panel, Lookahead& ahead) const {
    for (const Operand& operand : job_.operands()) {
      for (int component = 0; component < operand.component_count(); ++component) {
        const auto [address, strides] = operand.components[component];
        if (strides != nullptr || panel.rows == 1) continue;
        const int64_t bytes = abi::block_bytes(operand.format)[component];
        ahead.add({reinterpret_cast<uintptr_t>(address.data + panel.first * bytes / abi::kBlock),
                   block_count(panel.columns) * bytes, panel.rows,
                   panels_.row_length() * bytes / abi::kBlock});
      }
    }
    for (const Staged& staged : all()) ahead.add(footprint_of(staged, panel));
  }

  void gather(const Panel& panel, Lookahead* ahead) const {
    for (const Staged& staged : all()) {
      if ((job_.operation().reads >> staged.operand & 1) == 0) continue;
      for_each_part(staged, panel, [&](const StridedView::Part& part, std::byte* copy) {
        staged.view.gather(part, copy, ahead);
      });
    }
  }

  void scatter(const Panel& panel) const {
    for (const Staged& staged : all()) {
      if ((job_.operation().writes >> staged.operand & 1) == 0) continue;
      for_each_part(staged, panel, [&](const StridedView::Part& part, const std::byte* copy) {
        staged.view.scatter(part, copy);
      });
    }
  }

 private:
  struct Staged {
    StridedView view;
    std::byte* copy;
    int operand, component, bytes;
  };

  [[nodiscard]] std::span<const Staged> all() const { return {staged_.data(), count_}; }
  static Footprint footprint_of(const Staged& staged, const Panel& panel) {
    return staged.view.footprint({panel.first, panel.first + panel.columns, panel.rows});
  }
  [[nodiscard]] std::byte* copy_of(const Staged& staged, const Panel& panel, int64_t row,
                                   int64_t element) const {
    const int64_t column = element - panels_.first_of(panel, row);
    return staged.copy + (row * panels_.pitch() + column) * staged.bytes;
  }

  // If the view has the panel's rows, the columns that all their runs share go together.
  template <typename Move>
  void for_each_part(const Staged& staged, const Panel& panel, const Move& move) const {
    const auto move_from = [&](int64_t row, int64_t begin, int64_t end, int64_t rows) {
      if (begin < end)
        move({begin, end, rows, panels_.pitch()}, copy_of(staged, panel, row, begin));
    };
    const int64_t length = panels_.row_length();
    const bool together = panel.rows > 1 && staged.view.row_length() == length &&
                          staged.view.rows() == panels_.axis_rows();
    const int64_t skew = length % abi::kBlock == 0 ? 0 : abi::kBlock - 1;
    const int64_t shared = together ? std::max<int64_t>(panel.columns - skew, 0) : 0;
    move_from(0, panel.first + skew, panel.first + skew + shared, panel.rows);
    if (shared == panel.columns) return;
    for (int64_t row = 0; row < panel.rows; ++row) {
      const auto [begin, end] = panels_.run_of(panel, row);
      const int64_t middle = shared > 0 ? panels_.first_of(panel, row) + skew : begin;
      move_from(row, begin, middle, 1);
      move_from(row, middle + shared, end, 1);
    }
  }

  const Job& job_;
  const Panels& panels_;
  size_t count_ = 0;
  std::array<Staged, abi::kMaxOperands + 1> staged_;  // A weight may have a residual.
};

class Execution {
 public:
  Execution(const Job& job, double* chunk_norms, Tiles* tiles)
      : job_(job),
        chain_(job.operation(), job.signature(), job.scalars().data(), job.random_key(),
               tiles != nullptr ? tiles->still() : 0),
        chunk_norms_(chunk_norms),
        tiles_(tiles) {
    for (int i = 0; const Operand& operand : job.operands()) {
      origin_[i++] = {operand.components[0].address.data, operand.components[1].address.data};
    }
  }

  void run(int64_t from, int64_t to, std::byte* memory) const {
    job_.is_contiguous() ? run_chunks(from, to) : run_panels(from, to, memory);
  }

  void run_chunks(int64_t from, int64_t to) const {
    const auto edge_from = [&](int64_t element) {
      return job_.begin() + round_up(element - job_.begin(), Job::kChunk);
    };
    const int64_t end = std::min(edge_from(to), job_.end());
    const int64_t longest = chunk_norms_ != nullptr ? Job::kChunk : end;
    for (int64_t begin = edge_from(from); begin < end; begin += longest) {
      Pointers at;
      chain_.advance(origin_, begin, at);
      compute(at, begin, std::min(longest, end - begin));
    }
  }

  void run_panels(int64_t from, int64_t to, std::byte* memory) const {
    const Panels panels(job_, chunk_norms_ != nullptr);
    const Stage stage(job_, panels, memory);
    for (Panel next = panels.at(from); next.place < to;) {
      const Panel panel = std::exchange(next, panels.after(next));
      if (panel.place < from) continue;
      if (!run_at_once(panels, stage, panel, next)) run_in_slices(panels, stage, panel, next);
      stage.scatter(panel);
    }
  }

  // The whole blocks that hold those elements, in order. It writes to none of them.
  void run_in_order(int64_t begin, int64_t end, std::byte* memory) const {
    begin = begin / abi::kBlock * abi::kBlock;
    end = std::min(block_count(end) * abi::kBlock, job_.end());
    Pointers at;
    if (job_.is_contiguous()) {
      chain_.advance(origin_, begin, at);
      return compute(at, begin, end - begin);
    }
    const Panels panels(job_, /*measures=*/false);
    const Stage stage(job_, panels, memory);
    while (begin < end) {
      const Panel around = panels.at(begin);
      const Panel panel{begin, std::min(around.first + around.columns, end) - begin, 1, begin};
      stage.gather(panel, nullptr);
      chain_.advance(origin_, begin, at);
      stage.redirect(at, panel, 0, begin);
      compute(at, begin, panel.columns);
      begin += panel.columns;
    }
  }

 private:
  // If the kernel can prefetch the next panel itself, which spreads the requests most evenly.
  [[nodiscard]] bool run_at_once(const Panels& panels, const Stage& stage, const Panel& panel,
                                 const Panel& next) const {
    const bool is_plain = chunk_norms_ == nullptr && tiles_ == nullptr;
    if (panel.rows > 1 || next.rows != 1 || !is_plain || !chain_.prefetches()) return false;
    const auto [begin, end] = panels.run_of(panel, 0);
    Pointers at, prefetched;
    chain_.advance(origin_, begin, prefetched);
    if (!stage.locate(prefetched, next)) return false;
    stage.gather(panel, nullptr);
    chain_.advance(origin_, begin, at);
    stage.redirect(at, panel, 0, begin);
    chain_.run(at, begin, end - begin, &prefetched);
    return true;
  }

  void run_in_slices(const Panels& panels, const Stage& stage, const Panel& panel,
                     const Panel& next) const {
    Lookahead ahead;
    if (next.rows > 0) stage.expect(next, ahead);
    // A chunk's norm takes one call, so its lines are asked for while gathering.
    const bool measures = chunk_norms_ != nullptr;
    const int64_t slice = measures ? Job::kChunk : kSlice;
    const int64_t calls = panel.rows * divide_up(panel.columns, slice);
    const int64_t lines = measures ? 0 : divide_up(ahead.lines(), calls);
    stage.gather(panel, measures ? &ahead : nullptr);
    for (int64_t row = 0; row < panel.rows; ++row) {
      for (auto [begin, end] = panels.run_of(panel, row); begin < end; begin += slice) {
        ahead.fetch(lines);
        Pointers at;
        chain_.advance(origin_, begin, at);
        stage.redirect(at, panel, row, begin);
        compute(at, begin, std::min(slice, end - begin));
      }
    }
  }

  void compute(const Pointers& at, int64_t begin, int64_t count) const {
    if (tiles_ != nullptr) return tiles_->run(chain_, at, begin, count);
    if (!job_.only_measures()) chain_.run(at, begin, count);
    if (chunk_norms_ == nullptr) return;
    const size_t last = job_.operands().size() - 1;
    chunk_norms_[begin / Job::kChunk] = norm_of_run(job_.operands()[last].format, at[last], count);
  }

  const Job& job_;
  Chain chain_;
  Pointers origin_{};
  double* chunk_norms_;
  Tiles* tiles_;
};

// The first element from there on with which a segment starts, or the job's part of one.
int64_t segment_from(const Job& job, int64_t element) {
  if (element == job.begin() || element == job.end()) return element;
  const Segment segment(job.reduction(), element);
  return segment.begin() == element ? element : std::min(segment.end(), job.end());
}

// Not inlined, so that only these jobs need the stack.
[[gnu::noinline]] void execute_in_tiles(const Job& job, int64_t from, int64_t to,
                                        std::byte* stage) {
  if (job.reduces()) {
    from = segment_from(job, from);
    to = segment_from(job, to);
    if (from == to) return;
  }
  Tiles tiles(job, from, to);
  const Execution execution(job, nullptr, &tiles);
  job.reduces() ? execution.run_in_order(from, to, stage) : execution.run(from, to, stage);
}

}  // namespace

void execute(const Job& job, int64_t from, int64_t to, std::byte* stage, double* chunk_norms) {
  if (job.repeats() || job.reduces()) return execute_in_tiles(job, from, to, stage);
  Execution(job, chunk_norms, nullptr).run(from, to, stage);
}

}  // namespace optim
