#include "generators/schedules/hexagon.h"

#include <algorithm>

#include "generators/schedules/hvx/passes.h"

namespace optim::gen {
namespace {

// HVX has no f64, so those kernels stay scalar.
bool fits_hvx(const Halide::Func& func) {
  return std::ranges::count(func.types(), Halide::Float(64)) == 0;
}

// A whole block at once, or a row of packed words.
void use_hvx(Halide::Func& func, int lanes) {
  if (lanes == 1 || !fits_hvx(func)) return;
  func.bound(lane(), 0, lanes)
      .vectorize(lane(), lanes == abi::kBlock ? lanes : kColumns)
      .unroll(lane());
}

class Pass final : public Halide::Internal::IRMutator {
 public:
  explicit Pass(hvx::Stmt (*rewrite)(const hvx::Stmt&)) : rewrite_(rewrite) {}

  using IRMutator::mutate;
  hvx::Stmt mutate(const hvx::Stmt& code) override { return rewrite_(code); }

 private:
  hvx::Stmt (*rewrite_)(const hvx::Stmt&);
};

}  // namespace

void schedule_for_hexagon(MapPipeline& pipeline) {
  Halide::Func& leader = pipeline.outputs[0];
  const auto for_each_block = [&](Halide::Func& stage) -> Halide::Func& {
    return stage.compute_at(leader, block())
        .bound_extent(block(), 1)
        .store_in(Halide::MemoryType::Stack);
  };
  for (size_t i = 0; Halide::Func& output : pipeline.outputs) {
    use_hvx(output, pipeline.output_lanes[i]);
    output.never_partition({block()});
    if (i++ > 0) output.compute_with(leader, block());
  }
  for_each_block(pipeline.draw);
  for (Halide::Func& stage : pipeline.stages) use_hvx(for_each_block(stage), abi::kBlock);
  for (BlockScale& scale : pipeline.scales) {
    for_each_block(scale.peak).update().atomic().vectorize(scale.columns);
    for_each_block(scale.unit);
    use_hvx(for_each_block(scale.codes), abi::kBlock);
  }
}

// The sum is regrouped, so that f64 additions are rare: a run of blocks is summed in f32 vectors.
// v68's floats need not keep an infinity or a NaN, so the largest magnitude is tracked as an
// integer, and the scalar unit judges from that whether the sum is finite.
void schedule_for_hexagon(SumPipeline& pipeline) {
  if (!fits_hvx(pipeline.element)) {
    pipeline.total.compute_root();
    return;
  }
  constexpr int kRun = 16;
  constexpr float kMostSquares = kRun * kRows;
  const Halide::Var run("run");

  Halide::Func lanes("lanes");
  Halide::RDom blocks(0, kRun);
  blocks.where(run * kRun + blocks < pipeline.block_count);
  const Expr element = pipeline.element(lane(), run * kRun + blocks);
  const Expr value = element * pipeline.factor;
  lanes(lane(), run) = {0.0F, u32(0)};
  lanes(lane(), run) = {lanes(lane(), run)[0] + value * value,
                        max(lanes(lane(), run)[1], bits_of(element) & u32(~kSignBit))};

  Halide::Func columns("columns");
  Expr sum = lanes(lane(), run)[0];
  Expr peak = lanes(lane(), run)[1];
  for (int row = 1; row < kRows; ++row) {
    sum += lanes(row * kColumns + lane(), run)[0];
    peak = max(peak, lanes(row * kColumns + lane(), run)[1]);
  }
  columns(lane(), run) = {sum, peak};

  Halide::Func total("total");
  const Halide::RDom runs(0, (pipeline.block_count + kRun - 1) / kRun);
  const Expr largest = float_of(columns(lane(), runs)[1]) * pipeline.factor;
  const Expr bound = largest * largest * kMostSquares;
  total(lane()) = Expr(0.0);
  total(lane()) += Halide::cast<double>(select(is_finite(bound), columns(lane(), runs)[0], bound));
  pipeline.output_from(total);

  total.compute_root().update().reorder(lane(), runs);
  use_hvx(columns.compute_at(total, runs).store_in(Halide::MemoryType::Stack), kColumns);
  use_hvx(lanes.compute_at(total, runs).store_in(Halide::MemoryType::Stack), abi::kBlock);
  lanes.update().reorder(lane(), blocks).vectorize(lane(), abi::kBlock);
}

void add_hvx_passes(Halide::Pipeline& pipeline, const Halide::Target& target) {
  const auto add = [&](auto rewrite) { pipeline.add_custom_lowering_pass(new Pass(rewrite)); };
  const bool is_v68 = target.has_feature(Halide::Target::HVX_v68);
  if (is_v68) add(hvx::approximate_roots_and_quotients);
  if (target.arch != Halide::Target::Hexagon) return;
  add(hvx::classify_floats_by_bits);
  if (!is_v68) add(hvx::loop_over_floats);
  add(hvx::use_whole_vectors);
}

}  // namespace optim::gen
