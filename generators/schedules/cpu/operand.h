// One operand of an element-wise kernel: from memory to numbers, and back.
#pragma once

#include <optional>

#include "generators/formats/packed.h"
#include "generators/pipeline.h"
#include "generators/schedules/cpu/vectors.h"

namespace optim::gen::cpu {

// Random bits and a grid's codes need only 16-bit lanes. So elements i and i + kPairs are worked on
// together, as the halves of one u32, which takes no shuffle.
inline constexpr int kPairs = abi::kBlock / 2;

// From values that are each on top of a u32.
Expr pair_of(const Expr& first, const Expr& second);

// One vector of a block's elements.
struct Row {
  Expr block;
  Expr slot;       // The block's place in its batch.
  Expr lane;       // Of its first element. With a packed operand it is a constant.
  bool is_paired;  // Whether the vector that is kPairs on comes with it. It does with any packed
                   // operand.
};

class Operand {
 public:
  // Adds its planes to the kernel's arguments. Vectors have `width` lanes.
  Operand(VectorCode& code, Callable& kernel, size_t index, abi::Format format, int width);

  [[nodiscard]] abi::Format format() const { return format_; }
  // If not, write() is all that it takes.
  [[nodiscard]] bool is_encoded() const { return !planes_[0].type.is_float(); }

  void prefetch(const Expr& block);
  // These two do nothing but for a grid, which read() then finds decoded.
  void begin_decoding(int blocks);
  void decode(const Expr& block, const Expr& slot);
  std::vector<Expr> read(const Row& row);

  void begin_encoding(int blocks);
  void write(const Row& row, const std::vector<Expr>& values, const Draw& draw);
  void end_block(const Expr& slot);
  void end_batch(const Draw& draws);
  // `roundings` has one for each vector of pairs, in halves.
  void encode(const Expr& block, const Expr& slot, const std::vector<Rounding>& roundings);

 private:
  PlaneReader reader_at(const Expr& block, const Expr& first);
  Expr pairs_at(const Expr& block, const Expr& first);
  void keep(const Expr& index, const Expr& kept);
  void pack(const Expr& block, const Expr& slot, const std::vector<Rounding>& roundings);
  Rounding rounding_at(const std::vector<Rounding>& roundings, int first, int lanes);

  [[nodiscard]] Expr at(int plane, const Expr& block) const {
    return block * planes_[plane].stride(format_);
  }
  [[nodiscard]] int kept_lanes() const { return in_halves_ ? kPairs : abi::kBlock; }
  Expr open(const Expr& stored) {
    return in_halves_ ? code_.view(Halide::UInt(16), stored) : stored;
  }
  Expr close(const Expr& value) { return in_halves_ ? code_.view(Halide::UInt(32), value) : value; }

  VectorCode& code_;
  abi::Format format_;
  int width_;
  bool in_halves_;
  std::vector<Plane> planes_;
  std::vector<Array> arrays_, prefetched_;

  // For a batch.
  int batch_ = 0;
  std::optional<Array> decoded_;
  Array kept_;
  std::unique_ptr<PackedCodec> packer_;
  std::vector<Array> extremes_, scale_;
  std::vector<Expr> largest_;  // Of each extreme, in the present block so far.
};

}  // namespace optim::gen::cpu
