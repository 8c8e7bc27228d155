#include "compiler/target.h"

#include "generators/schedules/cpu.h"

namespace optim::compiler {

using Halide::Target;

// Strict floats keep NaN visible, and give every target the same bits. Without checks the kernels
// need none of Halide's runtime, and a call costs a few nanoseconds.
Target kernel_target(const std::string& text) {
  Target target(text);
  if (target.has_gpu_feature() || target.arch == Target::Hexagon) {
    throw std::invalid_argument("there is no schedule for target " + text);
  }
  target.set_features(
      {Target::StrictFloat, Target::NoAsserts, Target::NoBoundsQuery, Target::NoRuntime});
  return target;
}

// Each x86 level lets LLVM use the rest of its generation too.
std::vector<std::string> cpu_features(const Target& target) {
  const bool avx512 = target.has_feature(Target::AVX512_Skylake);
  const bool avx2 = avx512 || target.has_feature(Target::AVX2);
  std::vector<std::string> features;
  if (avx2 || target.has_feature(Target::SSE41)) features.emplace_back("sse4.1");
  if (avx2) features.emplace_back("x86-64-v3");
  if (avx512) features.emplace_back("x86-64-v4");
  if (target.has_feature(Target::ARMFp16)) features.emplace_back("arm_fp16");
  if (target.has_feature(Target::RVV)) features.emplace_back("rvv");
  return features;
}

void schedule(gen::MapPipeline& pipeline, const Target& target) {
  gen::schedule_for_cpu(pipeline, target);
}

void schedule(gen::SumPipeline& pipeline, const Target& target) {
  gen::schedule_for_cpu(pipeline, target);
}

Halide::Module lower(const gen::Callable& callable, const std::string& symbol,
                     const Target& target) {
  return Halide::Pipeline(callable.outputs)
      .compile_to_module(callable.inputs, symbol, target, Halide::LinkageType::External);
}

}  // namespace optim::compiler
