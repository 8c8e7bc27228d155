#include "runtime/engine/tiles.h"

#include <cstring>
#include <utility>

namespace optim {
namespace {

// A cache line of numbers, in vectors that every processor has.
template <typename Number>
struct Line {
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores the attribute on a dependent alias.
  typedef Number Vector __attribute__((vector_size(16), aligned(sizeof(Number)), may_alias));
  static constexpr int64_t kLength = kCacheLineBytes / sizeof(Number);

  static Line at(const Number* from) {
    const auto* vectors = reinterpret_cast<const Vector*>(from);
    return {vectors[0], vectors[1], vectors[2], vectors[3]};
  }
  Line operator+(const Line& other) const {
    return {a + other.a, b + other.b, c + other.c, d + other.d};
  }
  void store(Number* to) const {
    auto* vectors = reinterpret_cast<Vector*>(to);
    vectors[0] = a;
    vectors[1] = b;
    vectors[2] = c;
    vectors[3] = d;
  }

  Vector a, b, c, d;
};

// Adds `rows` runs of `width` terms to `sums`, one after another.
template <typename Number>
void add_rows(const Number* terms, int64_t rows, int64_t width, Number* sums) {
  using Strip = Line<Number>;
  int64_t column = 0;
  for (; column + Strip::kLength <= width; column += Strip::kLength) {
    Strip strip = Strip::at(sums + column);
    for (int64_t row = 0; row < rows; ++row)
      strip = strip + Strip::at(terms + row * width + column);
    strip.store(sums + column);
  }
  for (; column < width; ++column) {
    Number sum = sums[column];
    for (int64_t row = 0; row < rows; ++row) sum += terms[row * width + column];
    sums[column] = sum;
  }
}

// `count` terms, of which the first is so far into a segment with `width` partial sums.
template <typename Number>
void add_to_segment(const Number* terms, int64_t offset, int64_t count, int64_t width,
                    Number* sums) {
  const int64_t column = offset < width ? offset : offset % width;
  const int64_t head = column == 0 ? 0 : std::min(count, width - column);
  const int64_t rows = (count - head) / width, tail = head + rows * width;
  add_rows(terms, 1, head, sums + column);
  if (rows > 0) add_rows(terms + head, rows, width, sums);
  add_rows(terms + tail, 1, count - tail, sums);
}

// So many segments of under a block, which have one lane each. The long loop is the innermost.
template <typename Number>
void add_short_segments(const Number* terms, int64_t count, int64_t reduced, int64_t inner,
                        Number* sums) {
  const int64_t length = reduced * inner;
  for (int64_t j = 0; j < reduced; ++j) {
    for (int64_t column = 0; column < inner; ++column, ++terms) {
#pragma GCC unroll 4
      for (int64_t i = 0; i < count; ++i) sums[i * inner + column] += terms[i * length];
    }
  }
}

// These two write `count` numbers, and then up to a vector more, which the next line overwrites.
// The first line lacks `offset` of its `length`. The caller's memory need not be aligned.
constexpr int64_t kVectorBytes = 16;

template <typename Number>
void repeat_each(const std::byte* from, int64_t length, int64_t offset, int64_t count,
                 Number* out) {
  constexpr int64_t kLanes = kVectorBytes / sizeof(Number);
  for (int64_t at = 0, end = length - offset; at < count; at = end, end += length) {
    Number value;
    std::memcpy(&value, std::exchange(from, from + sizeof(value)), sizeof(value));
    std::fill_n(out + at, kLanes, value);
    if (length > kLanes) [[unlikely]]
      std::fill(out + at, out + std::min(end, count), value);
  }
}

// `left` rows remain of the first matrix, whose line is at `from`. Nothing may be read from
// `limit`.
template <typename Number>
void repeat_lines(const std::byte* from, const std::byte* limit, const Matrices& matrices,
                  int64_t left, int64_t offset, int64_t count, Number* out) {
  const int64_t rows = matrices.rows, length = matrices.columns, bytes = bytes_of<Number>(length);
  for (int64_t at = 0; at < count; at += length - std::exchange(offset, 0)) {
    const std::byte* const first = from + bytes_of<Number>(offset);
    if (bytes <= kVectorBytes && limit - first >= kVectorBytes) [[likely]] {
      std::memcpy(out + at, first, kVectorBytes);
    } else {
      std::memcpy(out + at, first, bytes_of<Number>(std::min(length - offset, count - at)));
    }
    if (--left > 0) continue;
    left = rows;
    from += bytes;
  }
}

}  // namespace

Tiles::Tiles(const Job& job, int64_t begin, int64_t end)
    : job_(job),
      next_term_(begin),
      end_(end),
      // A chain would convert an f32 to f64 a whole tile at a time.
      by_rows_(job.repeats() && job.matrices().columns % abi::kBlock == 0 && !job.is_wide()) {
  int64_t width = 0;
  if (job.reduces()) {
    const auto [reduced, inner, lanes, terms] = job.reduction();
    segment_.emplace(job.reduction(), begin);
    width = lanes * inner;
    clear_sums();
    adds_in_place_ = width % abi::kBlock == 0 &&
                     (reduced * inner % abi::kBlock == 0 || reduced * inner == job.elements());
  }
  int64_t bytes = 0;
  for (size_t i = 0; i < job.operands().size(); ++i) {
    offsets_[i] = bytes;
    if (job.has_elements(i)) continue;
    bytes += element_bytes(job.operands()[i].format);
    const abi::Extent extent = job.extent_of(i);
    const bool is_still = extent == abi::Extent::kElement
                              ? adds_in_place_ && width == abi::kBlock
                              : by_rows_ && extent != abi::Extent::kColumn;
    still_ |= is_still ? 1U << i : 0;
  }
  length_ = (kBytes / std::max<int64_t>(bytes, 1) - kSpare) / abi::kBlock * abi::kBlock;
  for (size_t i = 0; i < job.operands().size(); ++i) offsets_[i] *= length_ + kSpare;
}

// Those of the segments that start here. A streamed job's part may go on with an earlier one.
void Tiles::clear_sums() {
  const Segment last(job_.reduction(), end_ - 1);
  const int64_t begin =
      segment_->first_partial() + (segment_->begin() < next_term_ ? segment_->partials() : 0);
  for (size_t i = job_.first_term(); i < job_.operands().size(); ++i) {
    const int bytes = element_bytes(job_.operands()[i].format);
    std::memset(data_of(i) + begin * bytes, 0,
                (last.first_partial() + last.partials() - begin) * bytes);
  }
}

void Tiles::point_at_row(Pointers& at, int64_t first, int64_t& count) {
  const auto [matrices, rows, columns] = job_.matrices();
  const int64_t row = first / columns, column = first - row * columns;
  count = std::min(count, columns - column);
  for (size_t i = 0; i < job_.operands().size(); ++i) {
    if (job_.extent_of(i) == abi::Extent::kColumn) {
      at[i][0] = data_of(i) + (row / rows * columns + column) * sizeof(float);
    } else if (job_.extent_of(i) != abi::Extent::kElement) {
      float value;  // The caller's memory need not be aligned.
      const int64_t index = job_.extent_of(i) == abi::Extent::kRow ? row : row / rows;
      std::memcpy(&value, data_of(i) + index * sizeof(float), sizeof(value));
      std::fill_n(reinterpret_cast<float*>(at[i][0] = tile_of(i)), abi::kBlock, value);
    }
  }
}

void Tiles::point_at_sums(Pointers& at, int64_t first, int64_t& count) {
  if (first == segment_->end()) segment_->advance();
  const int64_t width = job_.reduction().lanes * job_.reduction().inner;
  const int64_t column = (first - segment_->begin()) % width;
  count = std::min(count, width == abi::kBlock ? segment_->end() - first : width - column);
  for (size_t i = job_.first_term(); i < job_.operands().size(); ++i) {
    at[i][0] = data_of(i) +
               (segment_->first_partial() + column) * element_bytes(job_.operands()[i].format);
  }
}

template <typename Number>
void Tiles::spread(size_t operand, int64_t first, int64_t count) {
  const Matrices& matrices = job_.matrices();
  const abi::Extent extent = job_.extent_of(operand);
  const int64_t numbers = matrices.per(extent).elements();
  const int64_t matrix = matrices.rows * matrices.columns;
  const auto at = [&](int64_t index) { return data_of(operand) + bytes_of<Number>(index); };
  auto* const out = reinterpret_cast<Number*>(tile_of(operand));
  if (numbers == matrices.elements()) {
    std::memcpy(out, at(first), bytes_of<Number>(count));
  } else if (extent == abi::Extent::kColumn) {
    repeat_lines(at(first / matrix * matrices.columns), at(numbers), matrices,
                 matrices.rows - first % matrix / matrices.columns, first % matrices.columns, count,
                 out);
  } else {
    const int64_t length = extent == abi::Extent::kMatrix ? matrix : matrices.columns;
    repeat_each(at(first / length), length, first % length, count, out);
  }
}

template <typename Number>
void Tiles::add_terms(int64_t first, int64_t count) {
  const auto [reduced, inner, lanes, terms] = job_.reduction();
  for (const int64_t end = std::min(first + count, end_); next_term_ < end;) {
    // Those of a filter go many at once.
    const bool are_short = reduced * inner < abi::kBlock && next_term_ == segment_->begin();
    const int64_t whole = are_short ? (end - next_term_) / (reduced * inner) : 0;
    const int64_t stop =
        whole > 0 ? next_term_ + whole * reduced * inner : std::min(end, segment_->end());
    for (size_t i = job_.first_term(); i < job_.operands().size(); ++i) {
      const Number* from = reinterpret_cast<const Number*>(tile_of(i)) + (next_term_ - first);
      Number* sums = reinterpret_cast<Number*>(data_of(i)) + segment_->first_partial();
      whole > 0 ? add_short_segments(from, whole, reduced, inner, sums)
                : add_to_segment(from, next_term_ - segment_->begin(), stop - next_term_,
                                 segment_->partials(), sums);
    }
    next_term_ = stop;
    if (whole > 0) {
      segment_.emplace(job_.reduction(), stop);
    } else if (stop == segment_->end()) {
      segment_->advance();
    }
  }
}

void Tiles::run(const Chain& chain, const Pointers& at, int64_t first, int64_t count) {
  const bool spreads = job_.repeats() && !by_rows_, adds_tiles = job_.reduces() && !adds_in_place_;
  for (int64_t done = 0, length = 0; done < count; done += length) {
    length = spreads || adds_tiles ? std::min(length_, count - done) : count - done;
    Pointers run;
    chain.advance(at, done, run);
    if (by_rows_) point_at_row(run, first + done, length);
    if (adds_in_place_) point_at_sums(run, first + done, length);
    for (size_t i = 0; (spreads || adds_tiles) && i < job_.operands().size(); ++i) {
      const Format format = job_.operands()[i].format;
      if (spreads && job_.extent_of(i) != abi::Extent::kElement) {
        run[i][0] = tile_of(i);
        format == Format::kF64 ? spread<double>(i, first + done, length)
                               : spread<float>(i, first + done, length);
      } else if (adds_tiles && i >= job_.first_term()) {
        std::memset(run[i][0] = tile_of(i), 0, storage_bytes(format, length));
      }
    }
    chain.run(run, first + done, length);
    if (!adds_tiles) continue;
    job_.is_wide() ? add_terms<double>(first + done, length)
                   : add_terms<float>(first + done, length);
  }
}

}  // namespace optim
