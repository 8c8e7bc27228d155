// One thread's elements of one operand: from memory to numbers, and back.
#pragma once

#include "generators/schedules/gpu/exchange.h"

namespace optim::gen::gpu {

struct OperandKind {
  std::vector<abi::Format> formats;            // What it may be.
  abi::Extent extent = abi::Extent::kElement;  // One that is larger is read, and repeated.
};

class Operand {
 public:
  // It branches on which format it has: by a constant in a fused kernel, or else by the
  // piece.
  Operand(Thread& thread, const Pointer& piece, int index, OperandKind kind, bool fused);

  [[nodiscard]] Expr is(abi::Format format) const;

  // These are for a thread that has elements. write() passes over packed formats.
  void locate(const Place& place);
  std::vector<Expr> read(const Place& place, Type type);
  void write(const Place& place, const std::vector<Expr>& values);

  // Packing takes every thread of the group. Padding is to be zero.
  [[nodiscard]] bool may_be_packed() const;
  [[nodiscard]] Expr is_packed() const { return is_any(abi::is_packed); }
  void pack(const Place& place, const std::vector<Expr>& values, Exchange& exchange);

 private:
  using Filter = bool (*)(abi::Format);

  [[nodiscard]] Expr is_any(const std::function<bool(abi::Format)>& wanted) const;
  void for_format(Filter keep, const std::function<void(abi::Format)>& body);
  void for_packed_format(const std::function<void(abi::Format, const PackedCodec&)>& body);
  [[nodiscard]] Expr load_offset(int component) const;
  std::vector<Expr> repeated_positions(const Place& place);
  Expr follow_strides(const Place& place, int component);
  // Calls access(address, first element, how many) until the thread's elements are covered.
  void for_each_access(const Place& place, int component, Type type,
                       const std::function<void(const Pointer&, int, int)>& access);
  [[nodiscard]] Pointer at(int component, Type type, const Expr& position) const;
  Pointer in_block(const Place& place, const Plane& plane, int stride, const Expr& index,
                   int count = 1);
  std::vector<Expr> unpack(const Place& place, abi::Format format);
  std::vector<Expr> decode(const Place& place, const ElementCodec& codec);

  Thread& thread_;
  Pointer piece_;
  int index_;
  std::vector<abi::Format> formats_;
  abi::Extent extent_;
  bool fused_;
  std::array<Expr, 2> offsets_;    // In a fused kernel, of element 0 in each component.
  std::array<Expr, 2> positions_;  // In a general kernel, of its element, in elements from there.
};

}  // namespace optim::gen::gpu
