// One operation over one set of equally shaped tensors, in any formats and with any strides.
#pragma once

#include <array>

#include "runtime/tensor/tensor.h"

namespace optim {

struct Operand {
  struct Plane {
    std::byte* data = nullptr;
    const int64_t* strides = nullptr;
  };

  Operand() = default;
  Operand(const Tensor& tensor);  // NOLINT(google-explicit-constructor)
  // A 16-bit weight joined with its residual, if that is present.
  Operand(const Tensor& weight, const Tensor& residual);

  std::array<Plane, 2> planes;
  Format format = Format::kNone;
};

class Job {
 public:
  // `first` is operand 0, and gives the shape.
  Job(const abi::Operation& operation, const Tensor& first);
  Job(const abi::Operation& operation, const Tensor& like, const Operand& first);

  Job& with(const Operand& operand);
  // Operand 0 is read as clamp(value * factor, -limit, limit).
  Job& reading(double factor, double limit);
  Job& with_scalars(std::span<const double> rule_scalars);
  Job& dithered(uint64_t random_key);

  // Chooses the kernel and the order of elements. Call it once, after the above.
  void seal();

  // `begin` is a multiple of abi::kBlock. Returns the sum that the kernel gives, if it gives one.
  double run(int64_t begin, int64_t end) const;  // NOLINT(modernize-use-nodiscard)

  // A sealed job for the sum of squares of the last operand, walked in the same order.
  [[nodiscard]] Job measurer() const;

  // For a sum of squares: the L2 norm of the range, without overflow or underflow.
  [[nodiscard]] double norm(int64_t begin, int64_t end);

  [[nodiscard]] int64_t elements() const { return elements_; }
  [[nodiscard]] bool only_measures() const { return operation_->writes == 0; }

 private:
  class Tile;

  void choose_kernels();
  [[nodiscard]] bool may_walk_in_memory_order() const;
  [[nodiscard]] std::span<const Operand> operands() const { return {operands_.data(), count_}; }
  [[nodiscard]] abi::Call call_for(int64_t begin, int64_t count) const;
  double run_tile(int64_t begin, int64_t count) const;  // NOLINT(modernize-use-nodiscard)

  const abi::Operation* operation_;
  const abi::Kernel* fused_ = nullptr;  // For just these formats, if there is one.
  const abi::Kernel* plain_ = nullptr;  // All f32, or all f64.
  Shape shape_;
  int64_t elements_;
  uint64_t random_key_ = 0;
  size_t count_ = 1;
  bool contiguous_ = false;
  std::array<double, abi::kMaxScalars> scalars_;
  std::array<Operand, abi::kMaxOperands> operands_;
};

}  // namespace optim
