#include "generators/schedules/gpu/operand.h"

#include <algorithm>
#include <numeric>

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

Operand::Operand(Thread& thread, const Pointer& piece, int index, OperandKind kind, bool fused)
    : thread_(thread),
      piece_(piece),
      index_(index),
      formats_(std::move(kind.formats)),
      extent_(kind.extent),
      fused_(fused) {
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

Expr Operand::is(Format format) const {
  return is_any([=](Format other) { return other == format; });
}

void Operand::for_format(Filter keep, const std::function<void(Format)>& body) {
  for (const Format format : formats_) {
    if (!keep(format)) continue;
    const auto run = [&] { body(format); };
    formats_.size() == 1 ? run() : thread_.when(is(format), run);
  }
}

void Operand::for_packed_format(const std::function<void(Format, const PackedCodec&)>& body) {
  for_format(abi::is_packed, [&](Format format) { body(format, *packed_codec(format)); });
}

// ---- Addresses

void Operand::locate(const Place& place) {
  if (fused_ || extent_ != abi::Extent::kElement) return;
  positions_[0] = follow_strides(place, 0);
  if (std::ranges::any_of(formats_, has_residual)) positions_[1] = follow_strides(place, 1);
}

// A fused kernel's tensor has under 2^31 elements, and each of its runs lies within one row.
std::vector<Expr> Operand::repeated_positions(const Place& place) {
  const Type type = Halide::UInt(fused_ ? 32 : 64);
  const Expr rows = thread_.load(type, piece_ + offsetof(Piece, rows));
  const Expr columns = thread_.load(type, piece_ + offsetof(Piece, columns));
  std::vector<Expr> positions;
  for (int k = 0; k < place.share.elements(); k += place.share.width) {
    const Expr element = thread_.let(cast(type, place.element(k)));
    const Expr row = thread_.let(div_round_to_zero(element, columns));
    const Expr matrix = div_round_to_zero(row, rows);
    const bool is_column = extent_ == abi::Extent::kColumn;
    const Expr first = thread_.let(is_column ? element - (row - matrix) * columns
                                   : extent_ == abi::Extent::kRow ? row
                                                                  : matrix);
    for (int i = 0; i < place.share.width; ++i) positions.push_back(first + (is_column ? i : 0));
  }
  return positions;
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
Pointer Operand::in_block(const Place& place, const Plane& plane, int stride, const Expr& index,
                          int count) {
  const auto from = [&](const Expr& position) {
    return at(plane.component, plane.type, position) + Expr(plane.offset);
  };
  if (!fused_) return from((place.first_block + place.block) * stride + index);
  const Pointer chunk = from(place.first_block * stride);
  const Expr access = thread_.let(place.block * (stride / count) + index / count);
  return {chunk.buffer,
          thread_.let(chunk.offset) + cast<int64_t>(access) * (count * plane.type.bytes())};
}

void Operand::for_each_access(const Place& place, int component, Type type,
                              const std::function<void(const Pointer&, int, int)>& access) {
  if (extent_ != abi::Extent::kElement) {
    for (int k = 0; const Expr& position : repeated_positions(place)) {
      access(at(component, type, position), k++, 1);
    }
    return;
  }
  if (!fused_) return access(at(component, type, positions_[component]), 0, 1);
  const auto [runs, width] = place.share;
  const auto gather = [&] {
    for (int k = 0; const Expr& position : place.gathered) {
      access(at(component, type, position), k++, 1);
    }
  };
  thread_.when((constant(abi::kGathered) & 1 << (2 * index_ + component)) != 0, gather, [&] {
    const Pointer first =
        in_block(place, {type, abi::kBlock, component}, abi::kBlock, place.lane, width);
    for (int k = 0; k < runs * width; k += width) {
      access(first + Expr(place.share.offset(k) * type.bytes()), k, width);
    }
  });
}

// ---- Reading

std::vector<Expr> Operand::read(const Place& place, Type type) {
  const Thread::Locals values = thread_.locals(cast(type, 0), place.share.elements());
  for_format(is_any_format, [&](Format format) {
    thread_.set(values, abi::is_packed(format) ? unpack(place, format)
                                               : decode(place, *element_codec(format)));
  });
  return thread_.get(values);
}

std::vector<Expr> Operand::decode(const Place& place, const ElementCodec& codec) {
  std::vector<std::vector<Expr>> stored;
  for (int component = 0; const Plane& shape : codec.planes()) {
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

// Neighbouring elements read neighbouring words, or the one header that their block has. So the
// reads of a run's first element fetch for all, in the widest accesses that are aligned.
std::vector<Expr> Operand::unpack(const Place& place, Format format) {
  const auto codec = codec_for(format);
  const int width = place.share.width;
  std::vector<std::vector<Expr>> fetched;
  std::vector<Expr> values;
  for (int k = 0; k < place.share.elements(); ++k) {
    if (k % width == 0) fetched.clear();
    size_t reads = 0;
    const auto read = [&](int number, const Expr& index) {
      const Plane plane = codec->planes()[number];
      const int count = std::min(plane.lanes, width),
                at_once = std::gcd(count, plane.stride(format));
      if (k % width == 0) {
        const Pointer first = in_block(place, plane, plane.stride(format), index, at_once);
        std::vector<Expr>& words = fetched.emplace_back();
        for (int done = 0; done < count; done += at_once) {
          std::ranges::copy(
              thread_.load(plane.type, first + Expr(done * plane.type.bytes()), at_once),
              std::back_inserter(words));
        }
      }
      return fetched[reads++][k % count];
    };
    values.push_back(codec->decode(read, place.lane_of(k)));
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
    std::vector<std::vector<Expr>> stored(codec->planes().size());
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
  const Thread::Locals kept = thread_.locals(u32(0), place.share.elements());
  const Thread::Locals own = thread_.locals(0, kMostExtremes);
  for_packed_format([&](Format, const PackedCodec& codec) {
    std::vector<Expr> largest(kMostExtremes, 0);
    for (int k = 0; const Expr& value : values) {
      thread_.set(kept[k], codec.keep(value, place.draw));
      for (int i = 0; const Expr& each : codec.extremes(thread_.get(kept[k++]))) {
        largest[i] = max(largest[i], each);
        ++i;
      }
    }
    thread_.set(own, largest);
  });
  const std::vector<Expr> extremes = exchange.largest(
      thread_.get(own), is_any([](Format format) {
        return abi::is_packed(format) && packed_codec(format)->extremes(u32(0)).size() > 1;
      }));

  const Thread::Local header = thread_.local(u32(0));
  const Thread::Locals runs = thread_.locals(u32(0), place.share.runs);
  for_packed_format([&](Format, const PackedCodec& codec) {
    std::vector<Expr> scale = codec.scale(extremes, place.draw);
    for (Expr& each : scale) each = thread_.let(each);
    thread_.set(header, scale[0].type().is_float() ? bits_of(scale[0]) : cast<uint32_t>(scale[0]));
    for (int k = 0; k < place.share.elements(); ++k) {
      const int run = k / place.share.width, byte = k % place.share.width;
      const Expr code = codec.code(thread_.get(kept[k]), scale, place.rounding(k));
      thread_.set(runs[run], thread_.get(runs[run]) | code << (8 * byte));
    }
  });
  const Column column = exchange.transpose(place, thread_.get(runs));

  // All columns pack alike, so the codec is asked for the words of the first.
  const auto code_at = [&](const Expr& lane) {
    return column
        .codes[*Halide::Internal::as_const_int(Halide::Internal::simplify(lane)) / kColumns];
  };
  thread_.when(place.has_block && column.index < kColumns && is_packed(), [&] {
    for_packed_format([&](Format format, const PackedCodec& codec) {
      const std::vector<Plane> planes = codec.planes();
      for (int i = 0; i + 1 < std::ssize(planes); ++i) {
        const Pointer words = in_block(place, planes[i], planes[i].stride(format), column.index);
        for (int first = 0; first < planes[i].lanes; first += kColumns) {
          thread_.store(words + Expr(first * planes[i].type.bytes()),
                        codec.word(i, first, code_at));
        }
      }
      thread_.when(column.index == 0, [&] {
        thread_.store(in_block(place, planes.back(), 1, 0),
                      cast(Halide::UInt(planes.back().type.bits()), thread_.get(header)));
      });
    });
  });
}

}  // namespace optim::gen::gpu
