#include "generators/schedules/cpu.h"

namespace optim::gen {
namespace {

using Halide::Func;
using Halide::MemoryType;
using Halide::Var;

int env(const char* n, int d) {
  const char* v = getenv(n);
  return v ? atoi(v) : d;
}

// Each vector goes from load to store on its own.
void schedule_by_vector(MapPipeline& pipeline, int width) {
  const Var vector("vector");
  Func& output = pipeline.outputs[0];
  output.split(lane(), vector, lane(), width).vectorize(lane());
  pipeline.computed.compute_at(output, vector).vectorize(lane());
  if (pipeline.packed) output.unroll(vector);
  pipeline.draw.compute_at(output, block());
  if (int d = env("PF", 0))
    for (auto& s : pipeline.streams)
      output.prefetch(s, block(), block(), d, Halide::PrefetchBoundStrategy::NonFaulting);
}

// A block is computed, then measured, then encoded.
void schedule_by_block(MapPipeline& pipeline, int width) {
  Func& leader = pipeline.outputs[0];
  for (size_t i = 0; i < pipeline.outputs.size(); ++i) {
    Func& output = pipeline.outputs[i];
    const int lanes = pipeline.output_lanes[i];
    if (lanes > 1) output.vectorize(lane(), lanes == abi::kBlock ? width : kColumns).unroll(lane());
    if (i > 0) output.compute_with(leader, block());
  }
  const auto for_each_block = [&](Func& stage) -> Func& {
    return stage.compute_at(leader, block()).bound_extent(block(), 1);
  };
  for_each_block(pipeline.draw);
  for_each_block(pipeline.computed).vectorize(lane(), kColumns).unroll(lane());
  for (BlockScale& scale : pipeline.scales) {
    for_each_block(scale.column_peak).vectorize(lane());
    for_each_block(scale.peak).update().atomic().vectorize(scale.columns);
    for_each_block(scale.unit);
  }
}

}  // namespace

void schedule_for_cpu(MapPipeline& pipeline, const Halide::Target& target) {
  const int width = target.natural_vector_size(Halide::UInt(std::max(pipeline.narrowest_bits, 16)));
  if (!pipeline.scales.empty()) {
    schedule_by_block(pipeline, width);
  } else {
    schedule_by_vector(pipeline, pipeline.packed ? kColumns : width);
  }
}

void schedule_for_cpu(SumPipeline& pipeline, const Halide::Target&) {
  pipeline.outputs[0].vectorize(lane());
  pipeline.total.compute_root().vectorize(lane());
  pipeline.total.update().reorder(lane(), pipeline.blocks).vectorize(lane());
}

}  // namespace optim::gen
