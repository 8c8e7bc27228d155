#include "generators/pipeline.h"

#include <algorithm>

namespace optim::gen {

using Halide::Func;

void Maths::apply_in_case(const Case& known, std::vector<Expr>& values) const {
  const auto assume = [&](const Expr& condition, const Expr& holds) {
    if (!condition.defined() || !holds.defined()) return;
    for (Expr& value : values) {
      if (value.defined()) value = Halide::Internal::graph_substitute(condition, holds, value);
    }
  };
  apply(values);
  assume(common_case, known.is_common);
  assume(floorless, known.is_floorless);
}

Halide::Type element_type(const std::vector<abi::Format>& formats) {
  const auto is_wide = [](abi::Format format) { return format == abi::Format::kF64; };
  return Halide::Float(std::ranges::all_of(formats, is_wide) ? 64 : 32);
}

// Eight squares are summed at the element's precision, and those sums in f64, so the error does
// not grow with length. The runtime picks a factor that keeps the squares in range.
SumPipeline sum_squares_pipeline(abi::Format format) {
  SumPipeline pipeline;
  const Halide::Param<int32_t> count("blocks");
  const Halide::Param<> factor(element_type({format}), "factor");
  pipeline.factor = factor;
  // Unless it can see that a loop is never empty, Halide guards each of the stages fused into it.
  const Expr blocks = pipeline.block_count = max(count, 1);
  const auto codec = element_codec(format);
  Halide::ImageParam input(codec->planes()[0].type, 2, "input");
  input.dim(0).set_bounds(0, abi::kBlock).dim(1).set_bounds(0, blocks).set_stride(abi::kBlock);
  pipeline.add_input(count, "call.blocks");
  pipeline.add_input(factor, "call.scalars[kFineFactor]");
  pipeline.add_input(input, "call.components[0][0]");
  pipeline.element(lane(), block()) =
      codec->decode([&](int, const Expr& index) { return input(index, block()); }, lane());

  Func square("square");
  const Expr value = pipeline.element(lane(), block()) * pipeline.factor;
  square(lane(), block()) = value * value;

  Func block_sum("block_sum");
  std::vector<Expr> terms;
  for (int first = 0; first < abi::kBlock; first += abi::kPartialSums) {
    terms.emplace_back(square(first + lane(), block()));
  }
  for (size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(terms[i] + terms[i + 1]);
  block_sum(lane(), block()) = Halide::cast<double>(terms.back());

  // One stream of reads leaves memory idle at each new page, so several parts go side by side.
  constexpr int kParts = 4;
  const Expr part = blocks / kParts;
  pipeline.blocks = {Halide::RDom(0, part), Halide::RDom(part * kParts, blocks % kParts)};
  Expr across_parts = block_sum(lane(), pipeline.blocks[0]);
  for (int i = 1; i < kParts; ++i) across_parts += block_sum(lane(), pipeline.blocks[0] + i * part);
  pipeline.total(lane()) = Expr(0.0);
  pipeline.total(lane()) += across_parts;
  pipeline.total(lane()) += block_sum(lane(), pipeline.blocks[1]);
  pipeline.output_from(pipeline.total);
  pipeline.sources.emplace_back("call.sums");
  return pipeline;
}

void SumPipeline::output_from(const Func& partial_sums) {
  Func sums("sums");
  sums(lane()) = partial_sums(lane());
  sums.bound(lane(), 0, abi::kPartialSums).output_buffer().dim(0).set_bounds(0, abi::kPartialSums);
  outputs = {sums};
}

}  // namespace optim::gen
