// A group of threads finds its piece, and walks one chunk of it a tile at a time.
#include "generators/schedules/gpu/map.h"

#include <algorithm>
#include <optional>

#include "generators/schedules/gpu/norms.h"
#include "generators/schedules/gpu/operand.h"

namespace optim::gen::gpu {
namespace {

using abi::Piece;
using Halide::cast;
using Halide::Int;

// As many elements as make the widest component's access 128 bits; one if anything is left open.
int width_of(const MapKernel& kernel) {
  int widest = 2;
  for (const std::vector<abi::Format>& formats : kernel.formats) {
    if (formats.size() > 1) return 1;
    widest = std::max(widest, abi::block_bytes(formats[0])[0] / abi::kBlock);
  }
  return abi::kGpuAlignment / widest;
}

class MapSchedule {
 public:
  explicit MapSchedule(const MapKernel& kernel)
      : kernel_(kernel), width_(width_of(kernel)), piece_(find_piece()) {
    for (int index = 0; const std::vector<abi::Format>& formats : kernel.formats) {
      operands_.emplace_back(thread_, piece_, index++, formats, width_);
    }
    if (kernel.measures) squares_.emplace(thread_, kernel.element_type);
  }

  Program write() {
    const Pointer terms = in_table(field(Int(64), offsetof(Piece, terms)));
    const Expr skips = define_scalars(terms);
    const Expr chunk = thread_.let(group_index() - field(Int(32), offsetof(Piece, first_group)));
    const Expr begin =
        thread_.let(field(Int(64), offsetof(Piece, begin)) + cast<int64_t>(chunk) * abi::kGpuChunk);
    const Expr count = thread_.let(
        cast<int32_t>(min(field(Int(64), offsetof(Piece, end)) - begin, abi::kGpuChunk)));
    const Expr key = random_key(terms);
    const int tile = abi::kGpuThreads * width_;
    thread_.repeat(thread_.let(select(skips, 0, (count + tile - 1) / tile)), [&](const Expr& i) {
      const Expr offset = thread_.let(i * tile + thread_index() * width_);
      const Expr element = thread_.let(begin + offset);
      const Expr lane = thread_.let(thread_index() * width_ % abi::kBlock);
      const Expr stochastic = kernel_.maths.always_stochastic ? cast<bool>(1) : key != 0;
      const Draw draw = draw_for(stochastic, key, cast<uint32_t>(element / abi::kBlock));
      walk_tile({width_,
                 element,
                 lane,
                 offset < count,
                 offset - lane < count,
                 {stochastic, thread_.let(draw.offset), thread_.let(draw.stride)}});
    });
    if (squares_) {
      const Expr norms = field(Int(32), offsetof(Piece, norms));
      squares_->store_norm(norms >= 0,
                           in_results(norms + chunk * static_cast<int>(sizeof(abi::Norm))));
    }
    return thread_.finish();
  }

 private:
  Expr field(Type type, size_t offset) { return thread_.load(type, piece_ + offset); }

  // The last that starts at or before this group, by bisection.
  Pointer find_piece() {
    const Thread::Local found = thread_.local(0);
    const Expr rounds = thread_.let(32 - count_leading_zeros(record_count() - 1));
    thread_.repeat(rounds, [&](const Expr& round) {
      const Expr low = thread_.get(found);
      const Expr step = Expr(1) << cast<uint32_t>(rounds - 1 - round);
      const Expr probe = thread_.let(min(low + step, record_count() - 1));
      const Expr first =
          thread_.load(Int(32), record(probe, sizeof(Piece)) + offsetof(Piece, first_group));
      thread_.set(found, select(first <= group_index(), probe, low));
    });
    return in_table(thread_.let(record(thread_.get(found), sizeof(Piece)).offset));
  }

  Expr random_key(const Pointer& terms) {
    const Expr step = thread_.load(Halide::UInt(64), terms + offsetof(abi::Terms, step));
    const Expr key = fold_key(field(Halide::UInt(64), offsetof(Piece, random_key)), step);
    return thread_.let(select(step == 0, 0, key | 1));
  }

  // Returns whether to skip the step.
  Expr define_scalars(const Pointer& terms) {
    const Type type = kernel_.element_type;
    const Expr verdict = field(Int(32), offsetof(Piece, verdict));
    const Pointer ruling = in_results(max(verdict, 0));
    const Pointer factors = ruling + (type.bits() == 64 ? offsetof(abi::Verdict, wide)
                                                        : offsetof(abi::Verdict, narrow));
    const Thread::Local skips = thread_.local(0);
    for (const auto& [index, scalar] : kernel_.maths.scalars.used()) {
      const Expr own = thread_.load(type, terms + index * sizeof(abi::Number));
      const Thread::Local value = thread_.local(own);
      if (index <= abi::kFineFactor) {
        thread_.when(verdict >= 0, [&, at = factors + index * sizeof(abi::Number)] {
          thread_.set(value, thread_.load(type, at));
          thread_.set(skips, thread_.load(Int(32), ruling + offsetof(abi::Verdict, skip)));
        });
      }
      thread_.define(scalar.name(), thread_.get(value));
    }
    return (thread_.get(skips) | thread_.load(Int(32), terms + offsetof(abi::Terms, skip))) != 0;
  }

  [[nodiscard]] bool reads(size_t i) const { return (kernel_.maths.reads >> i & 1) != 0; }
  [[nodiscard]] bool writes(size_t i) const { return (kernel_.maths.writes >> i & 1) != 0; }

  // By operand, then by element.
  std::vector<std::vector<Expr>> compute(const Place& place) {
    std::vector values(operands_.size(), std::vector<Expr>(width_));
    for (size_t i = 0; i < operands_.size(); ++i) {
      operands_[i].locate(place);
      if (reads(i)) values[i] = operands_[i].read(place, kernel_.element_type);
    }
    for (int k = 0; k < width_; ++k) {
      std::vector<Expr> element(values.size());
      for (size_t i = 0; i < values.size(); ++i) element[i] = values[i][k];
      kernel_.maths.apply(element);
      for (size_t i = 0; i < values.size(); ++i) values[i][k] = thread_.let(element[i]);
    }
    return values;
  }

  void walk_tile(const Place& place) {
    std::map<size_t, std::vector<Thread::Local>> to_pack;
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (!writes(i) || !operands_[i].may_be_packed()) continue;
      for (int k = 0; k < width_; ++k) to_pack[i].push_back(thread_.local(0.0F));
    }
    thread_.when(place.has_elements, [&] {
      const auto values = compute(place);
      for (size_t i = 0; i < operands_.size(); ++i) {
        if (writes(i)) operands_[i].write(place, values[i]);
      }
      for (const auto& [i, locals] : to_pack) {
        for (int k = 0; k < width_; ++k) thread_.set(locals[k], values[i][k]);
      }
      if (squares_) squares_->add(values.back());
    });
    if (!to_pack.empty()) pack(place, to_pack);
  }

  // Barriers stay outside all branches, even those that the whole group takes.
  void pack(const Place& place, const std::map<size_t, std::vector<Thread::Local>>& to_pack) {
    std::map<size_t, std::vector<Expr>> values;
    for (const auto& [i, locals] : to_pack) {
      for (const Thread::Local& local : locals) values[i].push_back(thread_.get(local));
      operands_[i].share_peak(values[i]);
    }
    thread_.barrier();
    if (Operand::needs_narrowing(width_)) {
      for (const auto& entry : values) operands_[entry.first].narrow_peaks();
      thread_.barrier();
    }
    for (const auto& [i, each] : values) operands_[i].share_codes(place, each);
    thread_.barrier();
    for (const auto& entry : values) operands_[entry.first].write_codes(place);
  }

  const MapKernel& kernel_;
  int width_;
  Thread thread_;
  Pointer piece_;
  std::vector<Operand> operands_;
  std::optional<Squares> squares_;
};

}  // namespace

Program map_program(const MapKernel& kernel) { return MapSchedule(kernel).write(); }

}  // namespace optim::gen::gpu
