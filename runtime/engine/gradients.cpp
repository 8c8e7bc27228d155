#include "runtime/engine/gradients.h"

#include <algorithm>
#include <cmath>

#include "runtime/engine/clipping.h"
#include "runtime/engine/convert.h"
#include "runtime/engine/norms.h"
#include "runtime/engine/plan.h"
#include "runtime/error.h"
#include "runtime/platform/cpu.h"
#include "runtime/registry.h"
#include "runtime/tensor/overlap.h"

namespace optim {
namespace {

void check_pair(const Tensor& values, const Tensor& encoded) {
  if (!is_float(values.format)) refuse("values must have a float dtype");
  if (!is_gradient_format(encoded.format)) refuse("encoded must have a float or a q2 to q8 dtype");
  if (!std::ranges::equal(values.shape, encoded.shape)) {
    refuse("values have shape ", to_string(values.shape), ", but encoded has ",
           to_string(encoded.shape));
  }
}

}  // namespace

double norm_of(std::span<const Tensor> tensors) {
  const platform::FloatMode mode;
  Plan plan;
  for (const Tensor& tensor : tensors) {
    if (!tensor.present()) continue;
    if (!is_gradient_format(tensor.format)) {
      refuse("tensor ", &tensor - tensors.data(), " must have a float or a q2 to q8 dtype");
    }
    plan.add(kernels().sum_squares, tensor);
  }
  plan.run_once(/*groups=*/1);
  double norm = 0;
  for (size_t job = 0; job < plan.size(); ++job) norm = join_norms(norm, plan.norm(job));
  return norm;
}

double clip(std::span<const Tensor> tensors, double max_norm, double max_value) {
  const platform::FloatMode mode;
  if (!(max_norm > 0)) refuse("max_norm must be positive, not ", max_norm);
  if (!(max_value > 0)) refuse("max_value must be positive, not ", max_value);
  OverlapCheck overlap;
  for (const Tensor& tensor : tensors) {
    const int64_t index = &tensor - tensors.data();
    if (tensor.present() && !is_float(tensor.format)) {
      refuse("tensor ", index, " must have a float dtype to be clipped in place");
    }
    overlap.add_written(tensor, index);
  }
  if (const auto clash = overlap.check_written()) {
    refuse("tensors ", clash->first, " and ", clash->second, " overlap in memory");
  }

  const double norm = norm_of(tensors);
  const abi::Clipping terms{1, INFINITY, max_norm, 0, 0};
  double factor = 1;
  if (decide({&norm, 1}, {&terms, 1}, {&factor, 1}).skips) return norm;
  if (factor == 1 && norm <= max_value) return norm;
  Plan plan;
  for (const Tensor& tensor : tensors) {
    if (tensor.present()) plan.add(kernels().scale, tensor).with(tensor).reading(factor, max_value);
  }
  plan.run_once();
  return norm;
}

void encode(const Tensor& values, const Tensor& encoded, const Tensor& error) {
  check_pair(values, encoded);
  require_disjoint({encoded, error}, {values}, "values, encoded and error");
  if (!error.present()) {
    convert(values, values, encoded);
    return;
  }
  if (error.format != Format::kF32 || !std::ranges::equal(error.shape, values.shape)) {
    refuse("error must be f32 of shape ", to_string(values.shape));
  }
  const auto run = [](const abi::Operation& operation, const Tensor& from, const Tensor& to) {
    Plan plan;
    plan.add(operation, from).with(to);
    plan.run_once();
  };
  run(kernels().add, values, error);
  run(kernels().copy, error, encoded);
  run(kernels().remainder, encoded, error);
}

void decode(const Tensor& encoded, const Tensor& values) {
  check_pair(values, encoded);
  require_disjoint({values}, {encoded}, "encoded and values");
  convert(values, encoded, values);
}

}  // namespace optim
