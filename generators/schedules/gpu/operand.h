// One thread's elements of one operand: from memory to numbers, and back.
#pragma once

#include "generators/formats/packed.h"
#include "generators/schedules/gpu/thread.h"

namespace optim::gen::gpu {

// Where a thread stands in a piece. It has `width` neighbouring elements of one block.
struct Place {
  int width;
  Expr element;  // The first of them, in the tensor.
  Expr lane;     // The same, in its block.
  Expr has_elements;
  Expr has_block;  // True as well in the padding of a ragged last block.
  Draw draw;
};

class Operand {
 public:
  Operand(Thread& thread, const Pointer& piece, int index, std::vector<abi::Format> formats,
          int width);

  // These are for a thread that has elements. write() passes over packed formats.
  void locate(const Place& place);
  std::vector<Expr> read(const Place& place, Type type);
  void write(const Place& place, const std::vector<Expr>& values);

  // Writing a packed format takes every thread of the block, and these steps with a barrier after
  // each but the last. Padding is to be zero.
  [[nodiscard]] bool may_be_packed() const;
  void share_peak(const std::vector<Expr>& values);
  void narrow_peaks();  // Only if needs_narrowing().
  void share_codes(const Place& place, const std::vector<Expr>& values);
  void write_codes(const Place& place);
  static bool needs_narrowing(int width) { return width == 1; }

 private:
  template <typename Keep>
  void for_format(const Keep& keep, const std::function<void(abi::Format)>& body);
  void for_packed_format(const std::function<void(const PackedCodec&)>& body);
  [[nodiscard]] Pointer element_at(int component, Type type) const;
  [[nodiscard]] Pointer in_block(const Place& place, int component, const Component& shape,
                                 const Expr& index) const;
  std::vector<Expr> decode(const Place& place, abi::Format format);
  Expr largest(const Pointer& first, int count);

  Thread& thread_;
  Pointer piece_;
  int index_;
  std::vector<abi::Format> formats_;
  int width_;
  Expr format_;
  std::array<Expr, 2> offsets_;    // Of element 0 in each component.
  std::array<Expr, 2> positions_;  // Of this thread's first element, in elements from there.
  Pointer peaks_, narrow_peaks_, codes_;
};

}  // namespace optim::gen::gpu
