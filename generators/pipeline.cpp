#include "generators/pipeline.h"

#include <algorithm>
#include <map>

namespace optim::gen {
namespace {

using Halide::Func;
using Halide::ImageParam;

std::string plane_source(size_t operand, size_t plane) {
  return "call.planes[" + std::to_string(operand) + "][" + std::to_string(plane) + "]";
}

void fix_shape(Halide::OutputImageParam buffer, int lanes, const Expr& blocks) {
  buffer.dim(0).set_bounds(0, lanes).dim(1).set_bounds(0, blocks).set_stride(lanes);
}

// Returns the number of blocks.
Expr add_common_inputs(Callable& callable, ImageParam scalars) {
  const Halide::Param<int32_t> blocks("blocks");
  scalars.dim(0).set_bounds(0, abi::kMaxScalars);
  callable.add_input(blocks, "call.blocks");
  callable.add_input(scalars, "call.scalars");
  // Unless it can see that a loop is never empty, Halide guards each of the stages fused into it.
  return max(blocks, 1);
}

std::vector<ImageParam> add_planes(Callable& callable, const Codec& codec, size_t operand,
                                   const Expr& blocks) {
  std::vector<ImageParam> planes;
  for (const Plane& plane : codec.planes()) {
    const ImageParam input(plane.type, 2, "in" + std::to_string(callable.inputs.size()));
    fix_shape(input, plane.lanes, blocks);
    callable.add_input(input, plane_source(operand, planes.size()));
    planes.push_back(input);
  }
  return planes;
}

struct OutputGroup {
  std::vector<Expr> values;
  std::vector<std::string> sources;
};
using OutputGroups = std::map<int, OutputGroup, std::greater<>>;

void add_outputs(MapPipeline& pipeline, const OutputGroups& groups, const Expr& blocks) {
  for (const auto& [lanes, group] : groups) {
    Func output("out" + std::to_string(lanes));
    output(lane(), block()) = Halide::Tuple(group.values);
    output.bound(lane(), 0, lanes).bound(block(), 0, blocks);
    fix_shape(output.output_buffers()[0], lanes, blocks);
    for (auto& buffer : output.output_buffers()) buffer.dim(1).set_stride(lanes);
    pipeline.outputs.push_back(output);
    pipeline.output_lanes.push_back(lanes);
    pipeline.sources.insert(pipeline.sources.end(), group.sources.begin(), group.sources.end());
  }
}

}  // namespace

Halide::Type element_type(const std::vector<abi::Format>& formats) {
  const auto is_wide = [](abi::Format format) { return format == abi::Format::kF64; };
  return Halide::Float(std::ranges::all_of(formats, is_wide) ? 64 : 32);
}

MapPipeline map_pipeline(const Maths& maths, const std::vector<abi::Format>& formats) {
  MapPipeline pipeline;
  const Expr blocks = add_common_inputs(pipeline, maths.scalars);
  const Rounding rounding(maths.always_stochastic);
  pipeline.add_input(rounding.first_block, "call.first_block");
  pipeline.add_input(rounding.key, "call.random_key");
  pipeline.draw = rounding.draw;

  std::vector<Expr> values(formats.size());
  std::vector<size_t> written;
  for (size_t operand = 0; operand < formats.size(); ++operand) {
    const auto codec = codec_for(formats[operand]);
    pipeline.packed |= abi::is_packed(formats[operand]);
    for (const Plane& plane : codec->planes()) {
      pipeline.narrowest_bits = std::min(pipeline.narrowest_bits, plane.type.bits());
    }
    if ((maths.writes >> operand & 1) != 0) written.push_back(operand);
    if ((maths.reads >> operand & 1) == 0) continue;
    const auto planes = add_planes(pipeline, *codec, operand, blocks);
    pipeline.streams.insert(pipeline.streams.end(), planes.begin(), planes.end());
    values[operand] = cast(element_type(formats), codec->decode(planes));
  }

  maths.apply(values);
  std::vector<Expr> results;
  results.reserve(written.size());
  for (const size_t operand : written) results.push_back(values[operand]);
  pipeline.computed(lane(), block()) = Halide::Tuple(results);

  OutputGroups groups;
  for (int i = 0; const size_t operand : written) {
    const auto computed = pipeline.computed(lane(), block());
    Func result("result");
    result(lane(), block()) = written.size() == 1 ? Expr(computed) : Expr(computed[i++]);
    const auto codec = codec_for(formats[operand]);
    const Encoded encoded = codec->encode(result, rounding);
    if (encoded.scale) pipeline.scales.push_back(*encoded.scale);
    for (size_t plane = 0; plane < encoded.planes.size(); ++plane) {
      OutputGroup& group = groups[codec->planes()[plane].lanes];
      group.values.push_back(encoded.planes[plane]);
      group.sources.push_back(plane_source(operand, plane));
    }
  }
  add_outputs(pipeline, groups, blocks);
  return pipeline;
}

// Eight squares are summed at the element's precision, and those sums in f64, so the error does
// not grow with length. The runtime picks a factor that keeps the squares in range.
SumPipeline sum_squares_pipeline(abi::Format format) {
  SumPipeline pipeline;
  const ImageParam scalars(Halide::Float(64), 1, "scalars");
  const Expr blocks = add_common_inputs(pipeline, scalars);
  const auto codec = codec_for(format);
  pipeline.streams = add_planes(pipeline, *codec, 0, blocks);

  Func square("square");
  const Expr value =
      codec->decode(pipeline.streams) * cast(element_type({format}), scalars(abi::kFineFactor));
  square(lane(), block()) = value * value;

  pipeline.blocks = Halide::RDom(0, blocks);
  std::vector<Expr> terms;
  for (int first = 0; first < abi::kBlock; first += abi::kPartialSums) {
    terms.emplace_back(square(first + lane(), pipeline.blocks));
  }
  for (size_t i = 0; i + 1 < terms.size(); i += 2) terms.push_back(terms[i] + terms[i + 1]);
  pipeline.total(lane()) = Expr(0.0);
  pipeline.total(lane()) += Halide::cast<double>(terms.back());

  Func sums("sums");
  sums(lane()) = pipeline.total(lane());
  sums.bound(lane(), 0, abi::kPartialSums).output_buffer().dim(0).set_bounds(0, abi::kPartialSums);
  pipeline.outputs = {sums};
  pipeline.sources.emplace_back("call.sums");
  return pipeline;
}

}  // namespace optim::gen
