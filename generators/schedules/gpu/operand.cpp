#include "generators/schedules/gpu/operand.h"

#include <algorithm>

namespace optim::gen::gpu {
namespace {

using abi::Format;
using abi::Piece;
using Halide::cast;
using Halide::Int;

// How many peaks narrow_peaks() makes one of.
constexpr int kNarrowing = 8;

Pointer component_record(const Pointer& piece, int component) {
  return piece + offsetof(Piece, components) + component * sizeof(Piece::Component);
}

bool is_elementwise(Format format) { return !abi::is_packed(format); }

}  // namespace

Operand::Operand(Thread& thread, const Pointer& piece, int index, std::vector<Format> formats,
                 int width)
    : thread_(thread), piece_(piece), index_(index), formats_(std::move(formats)), width_(width) {
  format_ = thread.load(Halide::UInt(8), piece + offsetof(Piece, formats) + Expr(index));
  for (int component = 0; component < 2; ++component) {
    offsets_[component] = thread.load(Int(64), component_record(piece, 2 * index + component));
  }
  if (!may_be_packed()) return;
  peaks_ = thread.shared(abi::kGpuThreads * kWordBytes);
  narrow_peaks_ = thread.shared(abi::kGpuThreads / kNarrowing * kWordBytes);
  codes_ = thread.shared(abi::kGpuThreads * width * kWordBytes);
}

bool Operand::may_be_packed() const { return std::ranges::any_of(formats_, abi::is_packed); }

template <typename Keep>
void Operand::for_format(const Keep& keep, const std::function<void(Format)>& body) {
  for (const Format format : formats_) {
    if (!keep(format)) continue;
    const auto run = [&] { body(format); };
    formats_.size() == 1 ? run() : thread_.when(format_ == static_cast<int>(format), run);
  }
}

void Operand::for_packed_format(const std::function<void(const PackedCodec&)>& body) {
  for_format(abi::is_packed, [&](Format format) { body(*packed_codec(format)); });
}

// Only a general kernel, which has one element a thread, follows strides.
void Operand::locate(const Place& place) {
  positions_ = {place.element, place.element};
  if (width_ > 1) return;
  const auto has_residual = [](Format format) {
    return is_elementwise(format) && abi::block_bytes(format)[1] > 0;
  };
  for (int component = 0; component < (std::ranges::any_of(formats_, has_residual) ? 2 : 1);
       ++component) {
    const Pointer at = component_record(piece_, 2 * index_ + component);
    const Expr dims = thread_.load(Int(32), at + offsetof(Piece::Component, dims));
    const Expr rank = thread_.load(Int(32), at + offsetof(Piece::Component, rank));
    const Thread::Local rest = thread_.local(cast<uint64_t>(place.element));
    const Thread::Local position = thread_.local(select(rank == 0, place.element, 0));
    thread_.repeat(rank, [&](const Expr& i) {
      const Pointer dim = in_table(dims + i * static_cast<int>(sizeof(abi::Dim)));
      const Expr extent = thread_.load(Halide::UInt(64), dim + offsetof(abi::Dim, extent));
      const Expr stride = thread_.load(Int(64), dim + offsetof(abi::Dim, stride));
      const Expr before = thread_.get(rest);
      const Expr after = thread_.let(div_round_to_zero(before, extent));
      thread_.set(position,
                  thread_.get(position) + cast<int64_t>(before - after * extent) * stride);
      thread_.set(rest, after);
    });
    positions_[component] = thread_.get(position);
  }
}

Pointer Operand::element_at(int component, Type type) const {
  return in_component(2 * index_ + component,
                      offsets_[component] + positions_[component] * type.bytes());
}

Pointer Operand::in_block(const Place& place, int component, const Component& shape,
                          const Expr& index) const {
  const Expr position = place.element / abi::kBlock * shape.lanes + index;
  return in_component(2 * index_ + component, offsets_[component] + position * shape.type.bytes());
}

// Neighbouring elements read neighbouring values, or the one that their block has. So the first
// element's reads fetch for all.
std::vector<Expr> Operand::decode(const Place& place, Format format) {
  const auto codec = codec_for(format);
  std::vector<std::vector<Expr>> fetched;
  std::vector<Expr> values;
  for (int k = 0; k < width_; ++k) {
    size_t reads = 0;
    const auto read = [&](int component, const Expr& index) {
      const Component shape = codec->components()[component];
      const int count = std::min(shape.lanes, width_);
      if (k == 0) {
        const Pointer at = abi::is_packed(format) ? in_block(place, component, shape, index)
                                                  : element_at(component, shape.type);
        fetched.push_back(thread_.load(shape.type, at, count));
      }
      return fetched[reads++][k % count];
    };
    values.push_back(codec->decode(read, place.lane + k));
  }
  return values;
}

std::vector<Expr> Operand::read(const Place& place, Type type) {
  std::vector<Thread::Local> locals(width_);
  std::ranges::generate(locals, [&] { return thread_.local(cast(type, 0)); });
  const auto any = [](Format) { return true; };
  for_format(any, [&](Format format) {
    for (int k = 0; const Expr& value : decode(place, format)) thread_.set(locals[k++], value);
  });
  std::vector<Expr> values(width_);
  std::ranges::transform(locals, values.begin(), [&](const auto& at) { return thread_.get(at); });
  return values;
}

void Operand::write(const Place& place, const std::vector<Expr>& values) {
  for_format(is_elementwise, [&](Format format) {
    const auto codec = element_codec(format);
    const Type type = Halide::Float(format == Format::kF64 ? 64 : 32);
    std::vector<std::vector<Expr>> components(codec->components().size());
    for (int k = 0; k < width_; ++k) {
      const auto encoded = codec->encode(cast(type, values[k]), place.draw.at(place.lane + k));
      for (size_t component = 0; component < components.size(); ++component)
        components[component].push_back(encoded[component]);
    }
    for (int component = 0; const Component& shape : codec->components()) {
      thread_.store(element_at(component, shape.type), components[component]);
      ++component;
    }
  });
}

Expr Operand::largest(const Pointer& first, int count) {
  Expr peak = 0;
  for (const Expr& each : thread_.load(Int(32), first, count)) peak = max(peak, each);
  return thread_.let(peak);
}

void Operand::share_peak(const std::vector<Expr>& values) {
  for_packed_format([&](const PackedCodec& codec) {
    Expr peak = 0;
    for (const Expr& value : values) peak = max(peak, codec.magnitude(value));
    thread_.store(peaks_ + thread_index() * kWordBytes, peak);
  });
}

void Operand::narrow_peaks() {
  const Expr packed = format_ >= static_cast<int>(Format::kE4M3);
  thread_.when(packed && thread_index() < abi::kGpuThreads / kNarrowing, [&] {
    const Expr peak = largest(peaks_ + thread_index() * (kNarrowing * kWordBytes), kNarrowing);
    thread_.store(narrow_peaks_ + thread_index() * kWordBytes, peak);
  });
}

void Operand::share_codes(const Place& place, const std::vector<Expr>& values) {
  const int threads = abi::kBlock / width_;
  const int peaks = needs_narrowing(width_) ? threads / kNarrowing : threads;
  const Pointer first_peak = (needs_narrowing(width_) ? narrow_peaks_ : peaks_) +
                             thread_index() / threads * (peaks * kWordBytes);
  for_packed_format([&](const PackedCodec& codec) {
    const Unit exact = codec.unit(largest(first_peak, peaks));
    const Unit unit{thread_.let(exact.value), thread_.let(exact.inverse)};
    std::vector<Expr> codes(width_);
    for (int k = 0; k < width_; ++k) {
      codes[k] = codec.code(values[k], unit, place.draw.at(place.lane + k));
    }
    thread_.store(codes_ + thread_index() * (width_ * kWordBytes), codes);
    thread_.when(place.has_block && place.lane == 0,
                 [&] { thread_.store(in_block(place, 1, codec.components()[1], 0), unit.value); });
  });
}

void Operand::write_codes(const Place& place) {
  const int threads = abi::kBlock / width_;
  const Pointer block = codes_ + thread_index() / threads * (abi::kBlock * kWordBytes);
  const auto code_at = [&](const Expr& lane) {
    return thread_.load(Halide::UInt(32), block + lane * kWordBytes);
  };
  for_packed_format([&](const PackedCodec& codec) {
    const Component words = codec.components()[0];
    for (int first = 0; first < words.lanes; first += threads) {
      const Expr index = first + thread_index() % threads;
      thread_.when(place.has_block && index < words.lanes, [&] {
        thread_.store(in_block(place, 0, words, index), codec.word(index, code_at));
      });
    }
  });
}

}  // namespace optim::gen::gpu
