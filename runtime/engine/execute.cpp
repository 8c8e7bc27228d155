// Running a job. Contiguous whole blocks go straight to a fused kernel. All else is brought into
// that state a tile at a time, in the L1 cache: gathered, padded, and converted to f32 or f64.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "generators/norm_ranges.h"
#include "runtime/engine/job.h"
#include "runtime/registry.h"
#include "runtime/tensor/strided.h"

namespace optim {
namespace {

using Components = std::array<void*, 2>;

constexpr int64_t kTile = 512;

Components components_at(const Operand& operand, int64_t begin) {
  const auto bytes = abi::block_bytes(operand.format);
  const int64_t block = begin / abi::kBlock;
  return {(operand.components[0].address + block * bytes[0]).data,
          (operand.components[1].address + block * bytes[1]).data};
}

double launch(const abi::Kernel& kernel, abi::Call& call) {
  std::array<double, abi::kPartialSums> sums{};
  call.sums = sums.data();
  kernel.run(call);
  return std::accumulate(sums.begin(), sums.end(), 0.0);
}

}  // namespace

// One operand's elements for one tile.
class Job::Tile {
 public:
  // Returns the components to hand to a kernel that wants `format`.
  Components open(const Job& job, int index, Format format, int64_t begin, int64_t count) {
    job_ = &job;
    operand_ = &job.operands_[index];
    format_ = format;
    begin_ = begin;
    count_ = count;
    const bool read = (job.operation_->reads >> index & 1) != 0;

    stored_ = components_at(*operand_, begin);
    for_each_staged_component([&](int component, const StridedRange& range, std::byte* stage) {
      stored_[component] = stage;
      if (!read) return;
      gather(range, stage);
      zero_padding(stage, range.element_bytes);
    });
    if (format == operand_->format) return stored_;

    if (read) convert(operand_->format, stored_, format, {values_.data()});
    zero_padding(values_.data(), element_bytes(format));
    return {values_.data()};
  }

  void write_back() {
    if (format_ != operand_->format) {
      // What the kernel made of the padding must not reach a block's scale.
      zero_padding(values_.data(), element_bytes(format_));
      convert(format_, {values_.data()}, operand_->format, stored_);
    }
    for_each_staged_component(
        [](int, const StridedRange& range, const std::byte* stage) { scatter(range, stage); });
  }

 private:
  template <typename Visit>
  void for_each_staged_component(Visit visit) {
    if (abi::is_packed(operand_->format)) return;
    std::byte* stage = staged_.data();
    for (int component = 0; component < 2; ++component) {
      const auto [address, strides] = operand_->components[component];
      const int bytes = element_bytes(operand_->format, component);
      if (bytes == 0 || (strides == nullptr && count_ % abi::kBlock == 0)) continue;
      visit(component, StridedRange{address.data, job_->shape_, strides, bytes, begin_, count_},
            stage);
      stage += kTile * bytes;
    }
  }

  void zero_padding(std::byte* values, int bytes) const {
    const int64_t padding = block_count(count_) * abi::kBlock - count_;
    if (padding > 0) std::memset(values + count_ * bytes, 0, padding * bytes);
  }

  void convert(Format from, const Components& source, Format to, const Components& target) const {
    const abi::Signature signature = abi::signature_entry(0, from) | abi::signature_entry(1, to);
    if (const abi::Kernel* kernel = find_kernel(kernels().copy, signature)) {
      abi::Call call = job_->call_for(begin_, count_);
      call.components[0] = source;
      call.components[1] = target;
      kernel->run(call);
      return;
    }
    alignas(64) std::array<float, kTile> between;
    convert(from, source, Format::kF32, {between.data()});
    convert(Format::kF32, {between.data()}, to, target);
  }

  alignas(64) std::array<std::byte, kTile * sizeof(double)> staged_;
  alignas(64) std::array<std::byte, kTile * sizeof(double)> values_;
  const Job* job_;
  const Operand* operand_;
  Components stored_;
  Format format_;
  int64_t begin_, count_;
};

abi::Call Job::call_for(int64_t begin, int64_t count) const {
  abi::Call call;
  call.scalars = scalars_.data();
  call.blocks = static_cast<int32_t>(block_count(count));
  call.first_block = static_cast<uint32_t>(begin / abi::kBlock);
  call.random_key = random_key();
  return call;
}

double Job::run_tile(int64_t begin, int64_t count) const {
  const abi::Kernel& kernel = fused_ != nullptr && count % abi::kBlock == 0 ? *fused_ : *plain_;
  std::array<Tile, abi::kMaxOperands> tiles;
  abi::Call call = call_for(begin, count);
  const int operands = static_cast<int>(count_);
  for (int i = 0; i < operands; ++i) {
    call.components[i] = tiles[i].open(*this, i, abi::format_at(kernel.signature, i), begin, count);
  }
  const double sum = launch(kernel, call);
  for (int i = 0; i < operands; ++i) {
    if ((operation_->writes >> i & 1) != 0) tiles[i].write_back();
  }
  return sum;
}

double Job::run(int64_t begin, int64_t end) const {
  double sum = 0;
  if (const int64_t whole = (end - begin) / abi::kBlock * abi::kBlock;
      whole > 0 && contiguous_ && fused_ != nullptr) {
    abi::Call call = call_for(begin, whole);
    for (size_t i = 0; i < count_; ++i) call.components[i] = components_at(operands_[i], begin);
    sum = launch(*fused_, call);
    begin += whole;
  }
  for (; begin < end; begin += kTile) sum += run_tile(begin, std::min(kTile, end - begin));
  return sum;
}

// Squares rarely leave the range of their type. When they do, the chunk is still in the cache, and
// is summed again with a factor that brings them back.
double Job::norm(int64_t begin, int64_t end) {
  const auto norm_with = [&](double factor) {
    scalars_[abi::kFineFactor] = factor;
    return std::sqrt(run(begin, end)) / factor;
  };
  const abi::SquareScales scales = abi::square_scales(wide_);
  const double norm = norm_with(1);
  if (std::isinf(norm)) return norm_with(scales.for_huge);
  if (norm < scales.tiny) return norm_with(scales.for_tiny);
  return norm;
}

}  // namespace optim
