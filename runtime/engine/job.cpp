// Describing a job. execute.cpp runs it.
#include "runtime/engine/job.h"

#include <algorithm>
#include <cmath>

#include "runtime/registry.h"

namespace optim {
namespace {

// Whether a stored value depends on its position, through random bits.
bool is_dithered(Format format) {
  return is_half(format) || format == Format::kBF16Plus8 || format == Format::kF16Plus8;
}

}  // namespace

Operand::Operand(const Tensor& tensor) : format(tensor.format) {
  planes[0] = {tensor.data, tensor.strides};
  if (abi::is_packed(format)) {
    planes[1].data = tensor.data + block_count(tensor.elements) * abi::block_bytes(format)[0];
  }
}

Operand::Operand(const Tensor& weight, const Tensor& residual) : Operand(weight) {
  if (!residual.present() || !is_half(format)) return;
  format = abi::master_format(format, 16 + 8 * element_bytes(residual.format));
  planes[1] = {residual.data, residual.strides};
}

Job::Job(const abi::Operation& operation, const Tensor& first) : Job(operation, first, first) {}

Job::Job(const abi::Operation& operation, const Tensor& like, const Operand& first)
    : operation_(&operation), shape_(like.shape), elements_(like.elements) {
  operands_[0] = first;
  reading(1, std::numeric_limits<double>::infinity());
}

Job Job::measurer() const {
  Job job(kernels().sum_squares, {.shape = shape_, .elements = elements_}, operands().back());
  job.choose_kernels();
  return job;
}

Job& Job::with(const Operand& operand) {
  operands_[count_++] = operand;
  return *this;
}

Job& Job::reading(double factor, double limit) {
  const bool ordinary = factor == 0 || (std::abs(factor) > 0x1p-100 && std::abs(factor) < 0x1p100);
  const double coarse = ordinary ? 1 : std::ldexp(1.0, std::ilogb(factor) / 2);
  scalars_[abi::kCoarseFactor] = coarse;
  scalars_[abi::kFineFactor] = factor / coarse;
  scalars_[abi::kLimit] = limit;
  return *this;
}

Job& Job::with_scalars(std::span<const double> rule_scalars) {
  std::ranges::copy(rule_scalars, scalars_.begin() + abi::kGradScalars);
  return *this;
}

Job& Job::dithered(uint64_t random_key) {
  random_key_ = random_key | 1;
  return *this;
}

// Elements are numbered in row-major order. Where no result depends on that number, and all planes
// are the same permutation of a contiguous array, they can be taken as they lie.
bool Job::may_walk_in_memory_order() const {
  const int64_t* strides = operands_[0].planes[0].strides;
  for (unsigned written = operation_->writes; const Operand& operand : operands()) {
    if (random_key_ != 0 && (written & 1) != 0 && is_dithered(operand.format)) return false;
    for (const Operand::Plane& plane : operand.planes) {
      if (plane.data != nullptr && !same_strides(shape_, strides, plane.strides)) return false;
    }
    written >>= 1;
  }
  return is_dense(shape_, strides);
}

void Job::seal() {
  if (operands_[0].planes[0].strides != nullptr && may_walk_in_memory_order()) {
    for (Operand& operand : operands_) operand.planes[0].strides = operand.planes[1].strides = {};
  }
  choose_kernels();
}

void Job::choose_kernels() {
  bool wide = false;
  contiguous_ = true;
  for (const Operand& operand : operands()) {
    wide |= operand.format == Format::kF64;
    contiguous_ &= operand.planes[0].strides == nullptr && operand.planes[1].strides == nullptr;
  }
  abi::Signature exact = 0;
  abi::Signature plain = 0;
  for (int i = 0; const Operand& operand : operands()) {
    exact |= abi::signature_entry(i, operand.format);
    plain |= abi::signature_entry(i++, wide ? Format::kF64 : Format::kF32);
  }
  fused_ = find_kernel(*operation_, exact);
  plain_ = find_kernel(*operation_, plain);
}

}  // namespace optim
