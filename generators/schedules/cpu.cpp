#include "generators/schedules/cpu.h"

namespace optim::gen {
namespace {

using Halide::Func;

// Finding a block's scale is one long chain of dependent steps. Doing it for several blocks in a
// row lets the chains overlap.
constexpr int kBlocksPerBatch = 4;

class MapSchedule {
 public:
  MapSchedule(MapPipeline& pipeline, const Halide::Target& target)
      : pipeline_(pipeline),
        leader_(pipeline.outputs[0]),
        target_(target),
        batch_size_(pipeline.scales.empty() ? 1 : kBlocksPerBatch) {}

  void apply() {
    fuse_outputs();
    for_each_block(pipeline_.draw);
    Func& first = pipeline_.stages.front();
    if (!pipeline_.scales.empty()) {
      in_rows(for_each_batch(first));
      schedule_packing();
    } else if (pipeline_.packed) {
      in_rows(for_each_block(first));
    } else {
      // Two short loops over a block keep more in flight than one long chain from load to store.
      for_each_block(first).vectorize(lane(), target_.natural_vector_size<float>());
    }
    if (pipeline_.common_case.defined()) first.specialize(pipeline_.common_case);
  }

 private:
  void fuse_outputs() {
    const int width = target_.natural_vector_size(Halide::UInt(pipeline_.narrowest_bits));
    for (size_t i = 0; Func& output : pipeline_.outputs) {
      const int lanes = pipeline_.output_lanes[i];
      output.split(block(), batch_, block(), batch_size_, Halide::TailStrategy::GuardWithIf)
          .never_partition({batch_, block()});
      if (lanes > 1)
        output.vectorize(lane(), lanes == abi::kBlock ? width : kColumns).unroll(lane());
      if (i++ > 0) output.compute_with(leader_, block());
    }
  }

  void schedule_packing() {
    Func& last = pipeline_.stages.back();
    const bool has_more_maths = pipeline_.stages.size() > 1;
    if (has_more_maths) in_rows(for_each_block(last));
    for (BlockScale& scale : pipeline_.scales) {
      for_each_batch(scale.unit);
      scale.column_peak.compute_at(scale.unit, block()).vectorize(lane());
      scale.peak.compute_at(scale.unit, block()).update().atomic().vectorize(scale.columns);
      // Encoding fills the time that the weight's update spends on its root and division.
      if (has_more_maths) in_rows(for_each_block(scale.codes)).compute_with(last, row_);
    }
  }

  Func& for_each_block(Func& stage) {
    return stage.compute_at(leader_, block()).bound_extent(block(), 1);
  }

  Func& for_each_batch(Func& stage) {
    return stage.compute_at(leader_, batch_)
        .bound_storage(block(), batch_size_)
        .store_in(Halide::MemoryType::Stack);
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
  const Halide::Target& target_;
  int batch_size_;
  Halide::Var batch_{"batch"};
  Halide::Var row_{"row"};
};

}  // namespace

// Neither schedule prefetches: it slowed the kernels that memory bounds, and barely moved the rest.
void schedule_for_cpu(MapPipeline& pipeline, const Halide::Target& target) {
  MapSchedule(pipeline, target).apply();
}

void schedule_for_cpu(SumPipeline& pipeline, const Halide::Target&) {
  pipeline.outputs[0].vectorize(lane());
  pipeline.total.compute_root().vectorize(lane());
  for (int update = 0; const Halide::RDom& blocks : pipeline.blocks) {
    pipeline.total.update(update++).reorder(lane(), blocks).vectorize(lane());
  }
}

}  // namespace optim::gen
