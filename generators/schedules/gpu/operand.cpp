#include "generators/schedules/gpu/operand.h"

#include <algorithm>

namespace optim::gen::gpu {
namespace {

using abi::Format;
using abi::Piece;
using Halide::cast;
using Halide::Int;

Pointer component_record(const Pointer& piece, int component) {
  return piece + offsetof(Piece, components) + component * sizeof(Piece::Component);
}

bool is_any_format(Format) { return true; }
bool is_elementwise(Format format) { return !abi::is_packed(format); }
bool has_residual(Format format) {
  return is_elementwise(format) && abi::block_bytes(format)[1] > 0;
}

}  // namespace

Operand::Operand(Thread& thread, const Pointer& piece, int index, std::vector<Format> formats,
                 bool fused)
    : thread_(thread), piece_(piece), index_(index), formats_(std::move(formats)), fused_(fused) {
  if (fused) offsets_ = {load_offset(0), load_offset(1)};
}

Expr Operand::load_offset(int component) const {
  return thread_.load(Int(64), component_record(piece_, 2 * index_ + component));
}

bool Operand::may_be_packed() const { return std::ranges::any_of(formats_, abi::is_packed); }

// A test of bits, since LLVM would turn tests for equality into a table of jumps.
Expr Operand::is_any(const std::function<bool(Format)>& wanted) const {
  int bits = 0;
  for (const Format format : formats_) bits |= wanted(format) ? abi::bit_of(format) : 0;
  const Pointer format = piece_ + offsetof(Piece, formats) + Expr(index_);
  return ((fused_ ? constant(index_) : Expr(1) << thread_.load(Halide::UInt(8), format)) & bits) !=
         0;
}

void Operand::for_format(Filter keep, const std::function<void(Format)>& body) {
  for (const Format format : formats_) {
    if (!keep(format)) continue;
    const auto run = [&] { body(format); };
    const auto is_it = [&](Format other) { return other == format; };
    formats_.size() == 1 ? run() : thread_.when(is_any(is_it), run);
  }
}

void Operand::for_packed_format(const std::function<void(const PackedCodec&)>& body) {
  for_format(abi::is_packed, [&](Format format) { body(*packed_codec(format)); });
}

// ---- Addresses

void Operand::locate(const Place& place) {
  if (fused_) return;
  positions_[0] = follow_strides(place, 0);
  if (std::ranges::any_of(formats_, has_residual)) positions_[1] = follow_strides(place, 1);
}

Expr Operand::follow_strides(const Place& place, int component) {
  const Pointer record = component_record(piece_, 2 * index_ + component);
  const Expr dims = thread_.load(Int(32), record + offsetof(Piece::Component, dims));
  const Expr rank = thread_.load(Int(32), record + offsetof(Piece::Component, rank));
  const Thread::Local rest = thread_.local(cast<uint64_t>(place.element(0)));
  const Thread::Local position = thread_.local(select(rank == 0, place.element(0), 0));
  thread_.repeat(rank, [&](const Expr& i) {
    const Pointer dim = in_table(dims + i * static_cast<int>(sizeof(abi::Dim)));
    const Expr extent = thread_.load(Halide::UInt(64), dim + offsetof(abi::Dim, extent));
    const Expr stride = thread_.load(Int(64), dim + offsetof(abi::Dim, stride));
    const Expr before = thread_.get(rest);
    const Expr after = thread_.let(div_round_to_zero(before, extent));
    thread_.set(position, thread_.get(position) + cast<int64_t>(before - after * extent) * stride);
    thread_.set(rest, after);
  });
  return thread_.get(position);
}

// A general kernel has no registers to keep the offsets in.
Pointer Operand::at(int component, Type type, const Expr& position) const {
  const Expr offset = fused_ ? offsets_[component] : load_offset(component);
  return in_component(2 * index_ + component, offset + cast<int64_t>(position) * type.bytes());
}

// For `count` values. In a fused kernel the large term is the same for the whole group, which
// spares each thread's registers.
Pointer Operand::in_block(const Place& place, int component, const Component& shape,
                          const Expr& index, int count) {
  if (!fused_)
    return at(component, shape.type, (place.first_block + place.block) * shape.lanes + index);
  const Pointer chunk = at(component, shape.type, place.first_block * shape.lanes);
  const Expr access = thread_.let(place.block * (shape.lanes / count) + index / count);
  return {chunk.buffer,
          thread_.let(chunk.offset) + cast<int64_t>(access) * (count * shape.type.bytes())};
}

void Operand::for_each_access(const Place& place, int component, Type type,
                              const std::function<void(const Pointer&, int, int)>& access) {
  if (!fused_) return access(at(component, type, positions_[component]), 0, 1);
  const auto [runs, width] = place.share;
  const auto gather = [&] {
    for (int k = 0; const Expr& position : place.gathered) {
      access(at(component, type, position), k++, 1);
    }
  };
  thread_.when((constant(abi::kGathered) & 1 << (2 * index_ + component)) != 0, gather, [&] {
    const Pointer first = in_block(place, component, {type, abi::kBlock}, place.lane, width);
    for (int k = 0; k < runs * width; k += width) {
      access(first + Expr(place.share.offset(k) * type.bytes()), k, width);
    }
  });
}

// ---- Reading

std::vector<Expr> Operand::read(const Place& place, Type type) {
  const Thread::Locals values = thread_.locals(cast(type, 0), place.share.elements());
  for_format(is_any_format, [&](Format format) {
    thread_.set(values, abi::is_packed(format) ? decode(place, *packed_codec(format))
                                               : decode(place, *element_codec(format)));
  });
  return thread_.get(values);
}

std::vector<Expr> Operand::decode(const Place& place, const ElementCodec& codec) {
  std::vector<std::vector<Expr>> stored;
  for (int component = 0; const Component& shape : codec.components()) {
    const Thread::Locals loaded = thread_.locals(cast(shape.type, 0), place.share.elements());
    for_each_access(place, component++, shape.type, [&](const Pointer& from, int k, int count) {
      for (const Expr& value : thread_.load(shape.type, from, count))
        thread_.set(loaded[k++], value);
    });
    stored.push_back(thread_.get(loaded));
  }
  std::vector<Expr> values(place.share.elements());
  for (int k = 0; Expr& value : values) {
    value = codec.decode([&](int component, const Expr&) { return stored[component][k]; }, 0);
    ++k;
  }
  return values;
}

// Neighbouring elements read neighbouring words, or the one unit that their block has. So the
// reads of a run's first element fetch for all.
std::vector<Expr> Operand::decode(const Place& place, const PackedCodec& codec) {
  const int width = place.share.width;
  std::vector<std::vector<Expr>> fetched;
  std::vector<Expr> values;
  for (int k = 0; k < place.share.elements(); ++k) {
    if (k % width == 0) fetched.clear();
    size_t reads = 0;
    const auto read = [&](int component, const Expr& index) {
      const auto [type, lanes] = codec.components()[component];
      const int count = std::min(lanes, width);
      if (k % width == 0) {
        fetched.push_back(
            thread_.load(type, in_block(place, component, {type, lanes}, index, count), count));
      }
      return fetched[reads++][k % count];
    };
    values.push_back(codec.decode(read, place.lane_of(k)));
  }
  return values;
}

// ---- Writing

void Operand::write(const Place& place, const std::vector<Expr>& values) {
  // This changes none. It keeps LLVM from holding each format's address in registers since read().
  for (Expr& position : positions_) {
    if (position.defined()) position = thread_.let(min(position, Expr(int64_t{1} << 62)));
  }
  for_format(is_elementwise, [&](Format format) {
    const auto codec = element_codec(format);
    const Type type = Halide::Float(format == Format::kF64 ? 64 : 32);
    std::vector<std::vector<Expr>> stored(codec->components().size());
    for (int k = 0; const Expr& value : values) {
      const auto parts = codec->encode(cast(type, value), place.rounding(k++));
      for (size_t i = 0; i < parts.size(); ++i) stored[i].push_back(thread_.let(parts[i]));
    }
    for (int component = 0; const std::vector<Expr>& all : stored) {
      for_each_access(place, component++, all[0].type(), [&](const Pointer& to, int k, int count) {
        thread_.store(to, std::vector(all.begin() + k, all.begin() + k + count));
      });
    }
  });
}

void Operand::pack(const Place& place, const std::vector<Expr>& values, Exchange& exchange) {
  const Thread::Local own_peak = thread_.local(0);
  for_packed_format([&](const PackedCodec& codec) {
    Expr peak = 0;
    for (const Expr& value : values) peak = max(peak, codec.magnitude(value));
    thread_.set(own_peak, peak);
  });
  const Expr peak = exchange.peak(thread_.get(own_peak));

  const Thread::Local stored_unit = thread_.local(0.0F);
  const Thread::Locals runs = thread_.locals(u32(0), place.share.runs);
  for_packed_format([&](const PackedCodec& codec) {
    const Unit exact = codec.unit(peak);
    const Unit unit{thread_.let(exact.value), thread_.let(exact.inverse)};
    thread_.set(stored_unit, unit.value);
    for (int k = 0; const Expr& value : values) {
      const int run = k / place.share.width, byte = k % place.share.width;
      const Expr code = codec.code(value, unit, place.rounding(k));
      thread_.set(runs[run], thread_.get(runs[run]) | code << (8 * byte));
      ++k;
    }
  });
  const Column column = exchange.transpose(place, thread_.get(runs));

  // All columns pack alike, so the codec is asked for the words of the first.
  const auto code_at = [&](const Expr& lane) {
    return column
        .codes[*Halide::Internal::as_const_int(Halide::Internal::simplify(lane)) / kColumns];
  };
  thread_.when(place.has_block && column.index < kColumns && is_packed(), [&] {
    for_packed_format([&](const PackedCodec& codec) {
      const auto [type, lanes] = codec.components()[0];
      for (int first = 0; first < lanes; first += kColumns) {
        thread_.store(in_block(place, 0, {type, lanes}, column.index) + Expr(first * type.bytes()),
                      codec.word(first, code_at));
      }
    });
    thread_.when(column.index == 0, [&] {
      thread_.store(in_block(place, 1, {Halide::Float(32), 1}, 0), thread_.get(stored_unit));
    });
  });
}

}  // namespace optim::gen::gpu
