// A group of threads finds its piece, and walks one chunk of it a tile at a time.
#include "generators/schedules/gpu/map.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "generators/schedules/gpu/norms.h"
#include "generators/schedules/gpu/piece.h"

namespace optim::gen::gpu {
namespace {

using abi::Piece;
using Halide::cast;
using Halide::Int;
using Halide::UInt;

Share fused_share(const MapKernel& kernel) {
  return kernel.api == abi::GpuApi::kCuda ? kCudaShare : kOpenClShare;
}

Share share_of(const MapKernel& kernel) {
  return kernel.fused ? fused_share(kernel) : kGeneralShare;
}

class MapSchedule {
 public:
  explicit MapSchedule(const MapKernel& kernel)
      : kernel_(kernel), share_(share_of(kernel)), piece_(thread_) {
    for (int index = 0; const OperandKind& kind : kernel.operands) {
      operands_.emplace_back(thread_, piece_.record(), index++, kind, kernel.fused);
    }
    if (kernel.measures) squares_.emplace(thread_, kernel.element_type);
  }

  Program write() {
    if (kernel_.fused) define_scalars();
    const Expr chunk = piece_.group();
    const Expr begin =
        thread_.let(field(Int(64), offsetof(Piece, begin)) + cast<int64_t>(chunk) * abi::kGpuChunk);
    const Expr count = thread_.let(
        cast<int32_t>(min(field(Int(64), offsetof(Piece, end)) - begin, abi::kGpuChunk)));
    const Expr key = piece_.random_key();
    const Expr first_block = thread_.let(begin / abi::kBlock);
    const Expr stochastic = kernel_.maths.always_stochastic ? cast<bool>(1) : key != 0;
    // The layout decides between a fused and a general kernel, and must not change a norm.
    const bool regroups = squares_ && !kernel_.fused && kernel_.element_type.bits() == 32;
    const int tiles_a_round = regroups ? fused_share(kernel_).elements() : 1;
    const int round = abi::kGpuThreads * share_.elements() * tiles_a_round;
    const Expr rounds = thread_.let(select(piece_.skips(), 0, (count + round - 1) / round));
    const Expr tiles = rounds * tiles_a_round;
    const auto walk = [&](const Expr& i, bool keeps_lane, const Measure& measure) {
      // The bound is never reached. It hides the sequence from LLVM, which would otherwise keep a
      // pointer in registers for each access, and a general kernel's shifts for each format.
      const Expr turn =
          thread_.let(min(i * abi::kGpuThreads + thread_index(), tiles * abi::kGpuThreads));
      const Expr block = thread_.let(turn / share_.threads());
      const Expr lane = (keeps_lane ? thread_index() : turn) % share_.threads() * share_.width;
      const Expr has_block = block * abi::kBlock < count;
      const Draw draw = draw_for(stochastic, key, cast<uint32_t>(first_block + block));
      walk_tile({share_,
                 first_block,
                 block,
                 lane,
                 kernel_.fused ? has_block : turn < count,
                 has_block,
                 draw,
                 {}},
                measure);
    };
    const auto loop = [&](bool keeps_lane) {
      thread_.repeat(rounds, [&](const Expr& i) {
        if (!regroups)
          return walk(i, keeps_lane, [&](const auto& values) { squares_->add(values); });
        measure_as_if_fused([&](const Expr& tile, const Measure& measure) {
          walk(i * tiles_a_round + tile, keeps_lane, measure);
        });
      });
    };
    // Beside a floor, CUDA has no registers for all that follows from a thread's lane.
    if (kernel_.fused && kernel_.api == abi::GpuApi::kCuda && kernel_.maths.floorless.defined()) {
      thread_.when(has_floor(), [&] { loop(false); }, [&] { loop(true); });
    } else {
      loop(kernel_.fused);
    }
    if (squares_) {
      const Expr norms = field(Int(32), offsetof(Piece, norms));
      squares_->store_norm(norms >= 0,
                           in_results(norms + chunk * static_cast<int>(sizeof(abi::Norm))));
    }
    return thread_.finish();
  }

 private:
  // Takes a thread's values of the last operand.
  using Measure = std::function<void(const std::vector<Expr>& values)>;

  Expr field(Type type, size_t offset) { return piece_.field(type, offset); }
  // A general kernel has no registers to keep them in, and does this for each tile.
  void define_scalars() { piece_.define(kernel_.maths.scalars, kernel_.element_type); }

  [[nodiscard]] bool reads(size_t i) const { return (kernel_.maths.reads >> i & 1) != 0; }
  [[nodiscard]] bool writes(size_t i) const { return (kernel_.maths.writes >> i & 1) != 0; }

  // For a fused kernel, whose formats are constants when the driver compiles it.
  [[nodiscard]] Expr has_floor() const {
    return operands_[kernel_.maths.floored].is(abi::Format::kUG4);
  }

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
    const Case known{is_common, kernel_.fused ? !has_floor() : Expr()};
    for (int k = 0; k < share_.elements(); ++k) {
      std::vector<Expr> element(values.size());
      for (size_t i = 0; i < values.size(); ++i) element[i] = thread_.get(values[i][k]);
      kernel_.maths.apply_in_case(known, element);
      for (size_t i = 0; i < values.size(); ++i) {
        if (writes(i)) thread_.set(values[i][k], element[i]);
      }
    }
  }

  // Walks as many tiles as make one of a fused kernel. Each thread then adds the squares of the
  // elements that it would have there.
  void measure_as_if_fused(const std::function<void(const Expr& tile, const Measure&)>& walk) {
    const Share fused = fused_share(kernel_);
    const Type type = kernel_.element_type;
    const Pointer elements = thread_.shared(abi::kGpuThreads * fused.elements() * type.bytes());
    thread_.repeat(fused.elements(), [&](const Expr& tile) {
      const Pointer own = elements + (tile * abi::kGpuThreads + thread_index()) * type.bytes();
      thread_.store(own, cast(type, 0));
      walk(tile, [&](const std::vector<Expr>& values) { thread_.store(own, values[0]); });
    });
    thread_.barrier();
    const Expr first = thread_index() / fused.threads() * abi::kBlock +
                       thread_index() % fused.threads() * fused.width;
    std::vector<Expr> values(fused.elements());
    for (int k = 0; k < fused.elements(); ++k) {
      values[k] = thread_.load(type, elements + (first + fused.offset(k)) * type.bytes());
    }
    squares_->add(values);
    thread_.barrier();
  }

  Draw computed(const Draw& draw) {
    return {draw.stochastic, thread_.let(draw.offset), thread_.let(draw.stride),
            thread_.let(draw.shared)};
  }

  void walk_tile(Place place, const Measure& measure) {
    // A general kernel has no registers to keep the draw in during the maths.
    const Draw draw = place.draw;
    if (kernel_.fused) place.draw = computed(draw);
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
      if (!kernel_.fused) place.draw = computed(draw);
      for (size_t i = 0; i < operands_.size(); ++i) {
        if (writes(i)) operands_[i].write(place, thread_.get(values[i]));
      }
      if (squares_) measure(thread_.get(values.back()));
    });
    if (!kernel_.fused) place.draw = computed(draw);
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
    if (!kernel_.fused) {
      // From the tile's place, or LLVM would keep each address in shared memory in registers.
      const Expr number = thread_.let((place.block * abi::kBlock + place.lane) % abi::kGpuThreads);
      return through(shared_exchange(thread_, number, share_, operand.is_packed()));
    }
    thread_.when(operand.is_packed(), [&] {
      through(kernel_.api == abi::GpuApi::kCuda
                  ? shuffling_exchange(thread_)
                  : shared_exchange(thread_, thread_index(), share_, cast<bool>(1)));
    });
  }

  const MapKernel& kernel_;
  Share share_;
  Thread thread_;
  OwnPiece piece_;
  std::vector<Operand> operands_;
  std::optional<Squares> squares_;
};

}  // namespace

Program map_program(const MapKernel& kernel) { return MapSchedule(kernel).write(); }

}  // namespace optim::gen::gpu
