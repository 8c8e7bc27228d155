// A kernel with narrow results takes a batch of blocks through three passes, in the L1 cache: it
// decodes grids, computes, and encodes. A packed format has no scale before the second has ended.
// And short loops keep more in flight, with fewer spills, than one long chain from load to store.
#include "generators/schedules/cpu/map.h"

#include <algorithm>

#include "generators/schedules/cpu/operand.h"

namespace optim::gen::cpu {
namespace {

namespace ir = Halide::Internal;
using Halide::cast;
using Halide::UInt;

class MapSchedule {
 public:
  MapSchedule(const Maths& maths, const std::vector<abi::Format>& formats, const Tuning& tuning)
      : maths_(maths),
        type_(element_type(formats)),
        tuning_(tuning),
        is_paired_(std::ranges::any_of(formats, abi::is_packed)),
        width_(std::min(tuning.vector_width, kPairs)) {
    kernel_.add_input(blocks_, "call.blocks");
    kernel_.add_input(first_block_, "call.first_block");
    kernel_.add_input(key_, "call.random_key");
    kernel_.add_input(Halide::Param<void*>("scalars"), "const_cast<double*>(call.scalars)");
    if (maths.may_be_still != 0) kernel_.add_input(still_, "call.still");
    operands_.reserve(formats.size());
    for (size_t i = 0; i < formats.size(); ++i) {
      Operand& operand = operands_.emplace_back(code_, kernel_, i, formats[i], width_);
      if (writes(i) && operand.is_encoded()) encoded_.push_back(&operand);
    }
  }

  Callable write() {
    const Array scalars = Array::of_caller("scalars", Halide::Float(64));
    for (const auto& [index, scalar] : maths_.scalars.used()) {
      code_.define(scalar.name(), cast(type_, code_.load(scalars, index)));
    }
    encoded_.empty() ? compute(0, blocks_) : walk_in_batches();
    kernel_.body = code_.finish();
    return kernel_;
  }

 private:
  [[nodiscard]] bool reads(size_t i) const { return (maths_.reads >> i & 1) != 0; }
  [[nodiscard]] bool writes(size_t i) const { return (maths_.writes >> i & 1) != 0; }
  [[nodiscard]] Expr stochastic() const {
    return maths_.always_stochastic ? cast<bool>(1) : key_ != 0;
  }

  void walk_in_batches() {
    const int size = tuning_.batch;
    for (Array& each : draws_) each = code_.scratch(UInt(32), size);
    for (size_t i = 0; i < operands_.size(); ++i) {
      if (reads(i)) operands_[i].begin_decoding(size);
    }
    for (Operand* operand : encoded_) operand->begin_encoding(size);
    code_.repeat((blocks_ + size - 1) / size, [&](const Expr& batch) {
      const Expr first = code_.let(batch * size), count = code_.let(min(blocks_ - first, size));
      code_.repeat(count, [&](const Expr& slot) {
        for (Operand& operand : operands_) operand.decode(first + slot, slot);
      });
      compute(first, count);
      const Draw draws{stochastic(), {}, {}, code_.load(draws_[2], 0, size)};
      for (Operand* operand : encoded_) operand->end_batch(draws);
      const auto encode_all = [&](const Expr& is_stochastic) {
        code_.repeat(count, [&](const Expr& slot) { encode(first + slot, slot, is_stochastic); });
      };
      // A 16-bit float rounds to nearest in another way, which would double the work.
      if (maths_.always_stochastic || is_paired_) return encode_all(stochastic());
      code_.when(
          stochastic(), [&] { encode_all(cast<bool>(1)); }, [&] { encode_all(cast<bool>(0)); });
    });
  }

  void compute(const Expr& first, const Expr& count) {
    const auto loop = [&](const Case& known) {
      code_.repeat(count, [&](const Expr& slot) { compute_block(first + slot, slot, known); });
    };
    const auto for_both = [&](const Expr& condition, const auto& body) {
      if (!condition.defined()) return body(Expr());
      code_.when(condition, [&] { body(cast<bool>(1)); }, [&] { body(cast<bool>(0)); });
    };
    for_both(maths_.common_case, [&](const Expr& is_common) {
      // A narrow moment is the slot itself, but a plain one may be decoded from any format.
      if (const Operand& floored = operands_[maths_.floored]; floored.is_encoded()) {
        return loop({is_common, ir::make_bool(floored.format() != abi::Format::kUG4)});
      }
      if (is_common.defined() && ir::is_const_zero(is_common)) return loop({is_common, {}});
      for_both(maths_.floorless,
               [&](const Expr& is_floorless) { loop({is_common, is_floorless}); });
    });
  }

  void compute_block(const Expr& block, const Expr& slot, const Case& known) {
    Draw draw;
    if (!encoded_.empty()) {
      // The hash is scalar work, for units that the vectors leave idle.
      draw = draw_for(stochastic(), key_, first_block_ + cast<uint32_t>(block));
      for (size_t i = 0; Expr* part : {&draw.offset, &draw.stride, &draw.shared}) {
        code_.store(draws_[i++], slot, *part = code_.let(*part));
      }
      // Memory would otherwise be idle during the other passes. It only slows a kernel of one pass.
      for (Operand& operand : operands_) {
        if (tuning_.prefetches) operand.prefetch(block + std::max(tuning_.batch, Tuning().batch));
      }
    }
    const int rows = (is_paired_ ? kPairs : abi::kBlock) / width_;
    // Pairs are all unrolled, so that each one's place in a packed word is a constant.
    // So is a conversion's plain copy, of which LLVM would make a call of memcpy.
    const bool is_conversion = !encoded_.empty() && maths_.reads == 1;
    const int unrolled = is_paired_ || is_conversion ? rows : std::min(tuning_.unroll, rows);
    const auto turn = [&](const Expr& index) {
      for (int i = 0; i < unrolled; ++i) {
        compute_row({block, slot, (index * unrolled + i) * width_, is_paired_}, draw, known);
      }
    };
    unrolled == rows ? turn(0) : code_.repeat(rows / unrolled, turn);
    for (Operand* operand : encoded_) operand->end_block(slot);
  }

  [[nodiscard]] Row row_of(size_t i, Row row) const {
    if ((maths_.may_be_still >> i & 1) != 0) row.block *= cast<int32_t>(~still_ >> u32(i) & 1);
    return row;
  }

  void compute_row(const Row& row, const Draw& draw, const Case& known) {
    const int vectors = row.is_paired ? 2 : 1;
    std::vector values(operands_.size(), std::vector<Expr>(vectors));
    for (size_t i = 0; i < values.size(); ++i) {
      if (reads(i)) values[i] = operands_[i].read(row_of(i, row));
    }
    for (int k = 0; k < vectors; ++k) {
      std::vector<Expr> element(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        if (reads(i)) element[i] = code_.let(cast(type_, values[i][k]));
      }
      maths_.apply_in_case(known, element);
      for (size_t i = values.size(); i-- > 0;) {
        if (writes(i)) values[i][k] = code_.let(element[i]);
      }
    }
    // The weight last, since it waits for a root and a quotient.
    for (size_t i = values.size(); i-- > 0;) {
      if (writes(i)) operands_[i].write(row_of(i, row), values[i], draw);
    }
  }

  void encode(const Expr& block, const Expr& slot, const Expr& is_stochastic) {
    const auto top_half = [&](const Array& array) {
      return cast<uint16_t>(code_.load(array, slot) >> 16);
    };
    const Draw draw{is_stochastic, top_half(draws_[0]), top_half(draws_[1])};
    std::vector<Rounding> roundings;
    for (int first = 0; first < kPairs; first += width_) {
      const Expr lanes = code_.ramp(first, width_);
      const Expr multiples =
          pair_of(Draw::multiple_for(lanes) << 16, Draw::multiple_for(lanes + kPairs) << 16);
      roundings.push_back(
          {draw.stochastic, code_.let(draw.times(code_.view(UInt(16), multiples)).noise)});
    }
    for (Operand* operand : encoded_) operand->encode(block, slot, roundings);
  }

  const Maths& maths_;
  Type type_;
  Tuning tuning_;
  bool is_paired_;
  int width_;
  Halide::Param<int32_t> blocks_{"blocks"};
  Halide::Param<uint32_t> first_block_{"first_block"}, still_{"still"};
  Halide::Param<uint64_t> key_{"random_key"};

  VectorCode code_;
  Callable kernel_;
  std::vector<Operand> operands_;
  std::vector<Operand*> encoded_;  // Those of them that wait for the last pass.
  std::array<Array, 3> draws_;     // For each block of a batch, the numbers of its Draw.
};

}  // namespace

Callable map_kernel(const Maths& maths, const std::vector<abi::Format>& formats,
                    const Tuning& tuning) {
  return MapSchedule(maths, formats, tuning).write();
}

}  // namespace optim::gen::cpu
