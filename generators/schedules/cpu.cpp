#include "generators/schedules/cpu.h"

#include <algorithm>

namespace optim::gen {
namespace {

using Halide::Func;

class MapSchedule {
 public:
  MapSchedule(MapPipeline& pipeline, const Halide::Target& target, const Tuning& tuning)
      : pipeline_(pipeline),
        leader_(pipeline.outputs[0]),
        width_(tuning.vector_width > 0 ? tuning.vector_width : target.natural_vector_size<float>()),
        unroll_(std::min(tuning.unroll, abi::kBlock / width_)),
        batch_size_(pipeline.scales.empty() ? 1 : tuning.batch) {}

  void apply() {
    fuse_outputs();
    Func& first = pipeline_.stages.front();
    if (pipeline_.scales.empty()) {
      schedule_elements(first);
    } else {
      in_rows(for_each_batch(first));
      // The hash is scalar work, for units that the vectors leave idle.
      for_each_batch(pipeline_.draw).compute_with(first, block());
      schedule_scales();
      schedule_codes();
    }
    if (pipeline_.common_case.defined()) first.specialize(pipeline_.common_case);
  }

 private:
  void fuse_outputs() {
    const int width = std::clamp(width_ * 32 / pipeline_.narrowest_bits, 1, abi::kBlock);
    for (size_t i = 0; Func& output : pipeline_.outputs) {
      const int lanes = pipeline_.output_lanes[i];
      output.split(block(), batch_, block(), batch_size_, Halide::TailStrategy::GuardWithIf)
          .never_partition({batch_, block()});
      if (lanes > 1)
        output.vectorize(lane(), lanes == abi::kBlock ? width : kColumns).unroll(lane());
      if (i++ > 0) output.compute_with(leader_, block());
    }
  }

  // Two short loops over a block keep more in flight than one long chain from load to store.
  void schedule_elements(Func& stage) {
    for_each_block(pipeline_.draw);
    for_each_block(stage);
    if (pipeline_.packed) {
      in_rows(stage);
    } else {
      stage.vectorize(lane(), width_);
      if (unroll_ > 1) stage.unroll(lane(), unroll_);
    }
  }

  // A batch's blocks are the lanes of one vector, and so share a reduction and a division.
  void schedule_scales() {
    const Func* previous = nullptr;
    for (BlockScale& scale : pipeline_.scales) {
      for_each_batch(scale.column_peak).vectorize(lane());
      if (previous != nullptr) scale.column_peak.compute_with(*previous, block());
      previous = &scale.column_peak;
      across_batch(scale.peak).update().atomic().vectorize(scale.columns).vectorize(block());
      across_batch(scale.unit);
    }
  }

  // Encoding fills the time that the weight's update spends on its root and division.
  void schedule_codes() {
    if (pipeline_.stages.size() == 1) return;
    const Func& last = in_rows(for_each_block(pipeline_.stages.back()));
    for (BlockScale& scale : pipeline_.scales) {
      in_rows(for_each_block(scale.codes)).compute_with(last, row_);
    }
  }

  Func& for_each_block(Func& stage) {
    return stage.compute_at(leader_, block()).bound_extent(block(), 1);
  }

  Func& for_each_batch(Func& stage) {
    return stage.compute_at(leader_, batch_)
        .bound_storage(block(), batch_size_)
        .store_in(Halide::MemoryType::Stack)
        .never_partition({block()});
  }

  Func& across_batch(Func& stage) {
    return for_each_batch(stage).bound_extent(block(), batch_size_).vectorize(block());
  }

  // Unrolled, so that each row's place in a packed word is a constant.
  Func& in_rows(Func& stage) {
    return stage.bound(lane(), 0, abi::kBlock)
        .split(lane(), row_, lane(), kColumns)
        .vectorize(lane())
        .unroll(row_);
  }

  MapPipeline& pipeline_;
  Func& leader_;
  int width_;  // In f32 lanes.
  int unroll_;
  int batch_size_;
  Halide::Var batch_{"batch"};
  Halide::Var row_{"row"};
};

}  // namespace

// Neither schedule prefetches: it slowed the kernels that memory bounds, and barely moved the rest.
void schedule_for_cpu(MapPipeline& pipeline, const Halide::Target& target, const Tuning& tuning) {
  MapSchedule(pipeline, target, tuning).apply();
}

void schedule_for_cpu(SumPipeline& pipeline, const Halide::Target&) {
  pipeline.outputs[0].vectorize(lane());
  pipeline.total.compute_root().vectorize(lane());
  for (int update = 0; const Halide::RDom& blocks : pipeline.blocks) {
    pipeline.total.update(update++).reorder(lane(), blocks).vectorize(lane());
  }
}

}  // namespace optim::gen
