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
using Halide::UInt;
using Halide::Internal::graph_substitute;

Share share_of(const MapKernel& kernel) {
  if (!kernel.fused) return kGeneralShare;
  return kernel.api == abi::GpuApi::kCuda ? kCudaShare : kOpenClShare;
}

class MapSchedule {
 public:
  explicit MapSchedule(const MapKernel& kernel)
      : kernel_(kernel), share_(share_of(kernel)), piece_(find_piece()) {
    for (int index = 0; const std::vector<abi::Format>& formats : kernel.formats) {
      operands_.emplace_back(thread_, piece_, index++, formats, kernel.fused);
    }
    if (kernel.measures) squares_.emplace(thread_, kernel.element_type);
  }

  Program write() {
    if (kernel_.fused) define_scalars();
    const Expr chunk = thread_.let(group_index() - field(Int(32), offsetof(Piece, first_group)));
    const Expr begin =
        thread_.let(field(Int(64), offsetof(Piece, begin)) + cast<int64_t>(chunk) * abi::kGpuChunk);
    const Expr count = thread_.let(
        cast<int32_t>(min(field(Int(64), offsetof(Piece, end)) - begin, abi::kGpuChunk)));
    const Expr key = random_key();
    const Expr first_block = thread_.let(begin / abi::kBlock);
    const Expr stochastic = kernel_.maths.always_stochastic ? cast<bool>(1) : key != 0;
    const int tile = abi::kGpuThreads * share_.elements();
    const Expr tiles = thread_.let(select(skips(), 0, (count + tile - 1) / tile));
    thread_.repeat(tiles, [&](const Expr& i) {
      // The bound is never reached. It hides the sequence from LLVM, which would otherwise keep a
      // pointer in registers for each access, and a general kernel's shifts for each format.
      const Expr turn =
          thread_.let(min(i * abi::kGpuThreads + thread_index(), tiles * abi::kGpuThreads));
      const Expr block = thread_.let(turn / share_.threads());
      const Expr lane = (kernel_.fused ? thread_index() : turn) % share_.threads() * share_.width;
      const Expr has_block = block * abi::kBlock < count;
      const Draw draw = draw_for(stochastic, key, cast<uint32_t>(first_block + block));
      walk_tile({share_,
                 first_block,
                 block,
                 lane,
                 kernel_.fused ? has_block : turn < count,
                 has_block,
                 {stochastic, thread_.let(draw.offset), thread_.let(draw.stride)},
                 {}});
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

  Expr term(Type type, size_t offset) {
    return thread_.load(type, in_table(field(Int(64), offsetof(Piece, terms))) + offset);
  }

  // Replaces `own` by that member of the verdict, if the piece has one.
  Expr overruled(const Expr& own, size_t offset) {
    const Expr verdict = field(Int(32), offsetof(Piece, verdict));
    const Thread::Local value = thread_.local(own);
    thread_.when(verdict >= 0, [&] {
      thread_.set(value, thread_.load(own.type(), in_results(verdict) + offset));
    });
    return thread_.get(value);
  }

  Expr random_key() {
    const Expr step = term(UInt(64), offsetof(abi::Terms, step));
    const Expr key = fold_key(field(UInt(64), offsetof(Piece, random_key)), step);
    return thread_.let(select(step == 0, 0, key | 1));
  }

  Expr skips() {
    const Expr own = term(Int(32), offsetof(abi::Terms, skip));
    return (own | overruled(0, offsetof(abi::Verdict, skip))) != 0;
  }

  // A general kernel has no registers to keep them in, and does this for each tile.
  void define_scalars() {
    const Type type = kernel_.element_type;
    const size_t factors =
        type.bits() == 64 ? offsetof(abi::Verdict, wide) : offsetof(abi::Verdict, narrow);
    for (const auto& [index, scalar] : kernel_.maths.scalars.used()) {
      const size_t offset = index * sizeof(abi::Number);
      const Expr own = term(type, offset);
      thread_.define(scalar.name(),
                     index <= abi::kFineFactor ? overruled(own, factors + offset) : own);
    }
  }

  [[nodiscard]] bool reads(size_t i) const { return (kernel_.maths.reads >> i & 1) != 0; }
  [[nodiscard]] bool writes(size_t i) const { return (kernel_.maths.writes >> i & 1) != 0; }

  // The position of each element in the components that are gathered.
  std::vector<Expr> gather(const Place& place) {
    using Axis = abi::Gather::Axis;
    const auto axis_field = [&](int axis, size_t offset) {
      return field(UInt(32), offsetof(Piece, gather) + axis * sizeof(Axis) + offset);
    };
    const int count = share_.elements();
    const Thread::Locals rest = thread_.locals(u32(0), count), sum = thread_.locals(u32(0), count);
    for (int axis = 0; axis < abi::Gather::kAxes; ++axis) {
      thread_.when(axis < constant(abi::kGatheredAxes), [&] {
        const Expr jump = axis_field(axis, offsetof(Axis, jump));
        const Expr multiplier = axis_field(axis, offsetof(Axis, multiplier));
        const Expr shift = axis_field(axis, offsetof(Axis, shift));
        for (int k = 0; k < count; ++k) {
          const Expr wide = cast<uint64_t>(thread_.get(rest[k])) * cast<uint64_t>(multiplier);
          const Expr first = cast<uint32_t>(place.element(0)) + share_.offset(k);
          thread_.set(rest[k], axis == 0 ? first : cast<uint32_t>(wide >> 32) >> shift);
          thread_.set(sum[k], thread_.get(sum[k]) + thread_.get(rest[k]) * jump);
        }
      });
    }
    std::vector<Expr> positions = thread_.get(sum);
    for (Expr& position : positions) position = thread_.let(Halide::reinterpret<int32_t>(position));
    return positions;
  }

  // Replaces `values`, which are by operand and then by element, given whether the case is common.
  void compute(const std::vector<Thread::Locals>& values, const Expr& is_common) {
    const Expr& common_case = kernel_.maths.common_case;
    for (int k = 0; k < share_.elements(); ++k) {
      std::vector<Expr> element(values.size());
      for (size_t i = 0; i < values.size(); ++i) element[i] = thread_.get(values[i][k]);
      kernel_.maths.apply(element);
      for (size_t i = 0; i < values.size(); ++i) {
        if (!writes(i)) continue;
        if (is_common.defined()) element[i] = graph_substitute(common_case, is_common, element[i]);
        thread_.set(values[i][k], element[i]);
      }
    }
  }

  void walk_tile(Place place) {
    std::vector<Thread::Locals> values(operands_.size());
    for (Thread::Locals& each : values) {
      each = thread_.locals(cast(kernel_.element_type, 0), share_.elements());
    }
    thread_.when(place.has_elements, [&] {
      if (kernel_.fused) place.gathered = gather(place);
      for (size_t i = 0; i < operands_.size(); ++i) {
        operands_[i].locate(place);
        if (reads(i)) thread_.set(values[i], operands_[i].read(place, kernel_.element_type));
      }
      if (!kernel_.fused) define_scalars();
      if (kernel_.fused && kernel_.maths.common_case.defined()) {
        thread_.when(
            kernel_.maths.common_case, [&] { compute(values, cast<bool>(1)); },
            [&] { compute(values, cast<bool>(0)); });
      } else {
        compute(values, {});
      }
      for (size_t i = 0; i < operands_.size(); ++i) {
        if (writes(i)) operands_[i].write(place, thread_.get(values[i]));
      }
      if (squares_) squares_->add(thread_.get(values.back()));
    });
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (writes(i) && operands_[i].may_be_packed()) pack(operands_[i], place, values[i]);
    }
  }

  // Barriers stay outside all branches that are left when the driver compiles, even those that the
  // whole group takes.
  void pack(Operand& operand, const Place& place, const Thread::Locals& locals) {
    const auto through = [&](const std::unique_ptr<Exchange>& exchange) {
      std::vector<Expr> values = thread_.get(locals);
      for (Expr& value : values) value = thread_.let(cast<float>(value));
      operand.pack(place, values, *exchange);
    };
    if (!kernel_.fused) return through(shared_exchange(thread_, share_, operand.is_packed()));
    thread_.when(operand.is_packed(), [&] {
      through(kernel_.api == abi::GpuApi::kCuda ? shuffling_exchange(thread_)
                                                : shared_exchange(thread_, share_, cast<bool>(1)));
    });
  }

  const MapKernel& kernel_;
  Share share_;
  Thread thread_;
  Pointer piece_;
  std::vector<Operand> operands_;
  std::optional<Squares> squares_;
};

}  // namespace

Program map_program(const MapKernel& kernel) { return MapSchedule(kernel).write(); }

}  // namespace optim::gen::gpu
