#include "generators/pipeline.h"

#include <algorithm>
#include <map>

namespace optim::gen {
namespace {

using Halide::Func;
using Halide::ImageParam;
using Halide::Internal::graph_substitute;

std::string component_source(size_t operand, size_t component) {
  return "call.components[" + std::to_string(operand) + "][" + std::to_string(component) + "]";
}

void fix_shape(Halide::OutputImageParam buffer, int lanes, const Expr& blocks) {
  buffer.dim(0).set_bounds(0, lanes).dim(1).set_bounds(0, blocks).set_stride(lanes);
}

// Returns the number of blocks.
Expr add_common_inputs(Callable& callable, const Scalars& scalars) {
  const Halide::Param<int32_t> blocks("blocks");
  callable.add_input(blocks, "call.blocks");
  for (const auto& [index, scalar] : scalars.used()) {
    callable.add_input(scalar, "call.scalars[" + std::to_string(index) + "]");
  }
  // Unless it can see that a loop is never empty, Halide guards each of the stages fused into it.
  return max(blocks, 1);
}

// Returns the operand's value at (lane, block).
Expr add_operand(Callable& callable, const Codec& codec, size_t operand, const Expr& blocks) {
  std::vector<ImageParam> components;
  for (const Component& component : codec.components()) {
    const ImageParam input(component.type, 2, "in" + std::to_string(callable.inputs.size()));
    fix_shape(input, component.lanes, blocks);
    callable.add_input(input, component_source(operand, components.size()));
    components.push_back(input);
  }
  return codec.decode(
      [&](int component, const Expr& index) { return components[component](index, block()); },
      lane());
}

Rounding add_rounding(MapPipeline& pipeline, bool always_stochastic) {
  const Halide::Param<uint32_t> first_block("first_block");
  const Halide::Param<uint64_t> key("random_key");
  pipeline.add_input(first_block, "call.first_block");
  pipeline.add_input(key, "call.random_key");
  const Expr stochastic = always_stochastic ? Halide::cast<bool>(1) : key != 0;
  const Draw draw = draw_for(stochastic, key, first_block + Halide::cast<uint32_t>(block()));
  pipeline.draw(block()) = {draw.offset, draw.stride};
  return Draw{stochastic, pipeline.draw(block())[0], pipeline.draw(block())[1]}.at(lane());
}

// Returns the components' values at (lane, block).
std::vector<Expr> add_packing(MapPipeline& pipeline, const PackedCodec& codec, const Expr& element,
                              const Rounding& rounding, const Expr& blocks) {
  Func value("result");
  value(lane(), block()) = element;
  BlockScale& scale = pipeline.scales.emplace_back();
  Expr largest = codec.magnitude(value(lane(), block()));
  for (int row = 1; row < kRows; ++row) {
    largest = max(largest, codec.magnitude(value(row * kColumns + lane(), block())));
  }
  scale.column_peak(lane(), block()) = largest;
  scale.peak(block()) = 0;
  // Where blocks are the lanes of a vector, those past the end hold anything, and are never used.
  const Expr within = unsafe_promise_clamped(block(), Expr(), blocks - 1);
  scale.peak(block()) = max(scale.peak(block()), scale.column_peak(scale.columns, within));
  const Unit unit = codec.unit(scale.peak(block()));
  scale.unit(block()) = {unit.value, unit.inverse};
  const Unit stored{scale.unit(block())[0], scale.unit(block())[1]};
  scale.codes(lane(), block()) = codec.code(element, stored, rounding);
  return {codec.word(lane(), [&](const Expr& at) { return scale.codes(at, block()); }),
          stored.value};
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

// Moves the `chosen` operands' values into a new stage, and lets other values read them from it.
void add_stage(MapPipeline& pipeline, const std::vector<size_t>& chosen,
               std::vector<Expr>& values) {
  if (chosen.empty()) return;
  std::vector<Expr> results;
  results.reserve(chosen.size());
  for (const size_t operand : chosen) results.push_back(values[operand]);
  Func& stage = pipeline.stages.emplace_back("stage");
  stage(lane(), block()) = Halide::Tuple(results);

  const Halide::FuncRef staged = stage(lane(), block());
  for (int i = 0; i < std::ssize(results); ++i) {
    const Expr result = values[chosen[i]];
    const Expr stored = results.size() == 1 ? Expr(staged) : Expr(staged[i]);
    for (Expr& value : values) {
      if (value.defined()) value = graph_substitute(result, stored, value);
    }
  }
}

// The results bound for packed formats make a stage before the rest. It also hands on whatever the
// rest need of `earlier`: old moments are about to be overwritten, and a gradient is dear to redo.
void add_stages(MapPipeline& pipeline, std::vector<size_t> packed, const std::vector<size_t>& rest,
                const std::vector<Expr>& earlier, std::vector<Expr>& values) {
  const auto hide = [](const Expr& part, const Expr& whole) {
    return graph_substitute(part, Halide::Internal::Variable::make(part.type(), "staged"), whole);
  };
  for (const Expr& value : earlier) {
    const bool is_needed = std::ranges::any_of(rest, [&](size_t operand) {
      Expr remaining = values[operand];
      for (const size_t staged : packed) remaining = hide(values[staged], remaining);
      return !hide(value, remaining).same_as(remaining);
    });
    if (!is_needed) continue;
    packed.push_back(values.size());
    values.push_back(value);
  }
  add_stage(pipeline, packed, values);
  add_stage(pipeline, rest, values);
}

}  // namespace

Halide::Type element_type(const std::vector<abi::Format>& formats) {
  const auto is_wide = [](abi::Format format) { return format == abi::Format::kF64; };
  return Halide::Float(std::ranges::all_of(formats, is_wide) ? 64 : 32);
}

MapPipeline map_pipeline(const Maths& maths, const std::vector<abi::Format>& formats) {
  MapPipeline pipeline;
  const Expr blocks = add_common_inputs(pipeline, maths.scalars);
  const Rounding rounding = add_rounding(pipeline, maths.always_stochastic);
  pipeline.common_case = maths.common_case;

  std::vector<Expr> values(formats.size());
  std::vector<size_t> packed_results, other_results;
  for (size_t operand = 0; operand < formats.size(); ++operand) {
    const auto codec = codec_for(formats[operand]);
    const bool packed = abi::is_packed(formats[operand]);
    pipeline.packed |= packed;
    for (const Component& component : codec->components()) {
      pipeline.narrowest_bits = std::min(pipeline.narrowest_bits, component.type.bits());
    }
    if ((maths.reads >> operand & 1) != 0) {
      values[operand] = cast(element_type(formats), add_operand(pipeline, *codec, operand, blocks));
    }
    if ((maths.writes >> operand & 1) != 0) {
      (packed ? packed_results : other_results).push_back(operand);
    }
  }

  std::vector<Expr> earlier;
  for (const size_t operand : packed_results) {
    if (values[operand].defined()) earlier.push_back(values[operand]);
  }
  maths.apply(values);
  if (!packed_results.empty()) earlier.push_back(values[0]);
  add_stages(pipeline, packed_results, other_results, earlier, values);

  OutputGroups groups;
  for (size_t operand = 0; operand < formats.size(); ++operand) {
    if ((maths.writes >> operand & 1) == 0) continue;
    const abi::Format format = formats[operand];
    const std::vector<Expr> encoded =
        abi::is_packed(format)
            ? add_packing(pipeline, *packed_codec(format), values[operand], rounding, blocks)
            : element_codec(format)->encode(values[operand], rounding);
    for (size_t component = 0; component < encoded.size(); ++component) {
      OutputGroup& group = groups[codec_for(format)->components()[component].lanes];
      group.values.push_back(encoded[component]);
      group.sources.push_back(component_source(operand, component));
    }
  }
  add_outputs(pipeline, groups, blocks);
  return pipeline;
}

// Eight squares are summed at the element's precision, and those sums in f64, so the error does
// not grow with length. The runtime picks a factor that keeps the squares in range.
SumPipeline sum_squares_pipeline(abi::Format format) {
  SumPipeline pipeline;
  Scalars scalars(element_type({format}));
  pipeline.factor = scalars[abi::kFineFactor];
  const Expr blocks = pipeline.block_count = add_common_inputs(pipeline, scalars);
  pipeline.element(lane(), block()) = add_operand(pipeline, *codec_for(format), 0, blocks);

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
