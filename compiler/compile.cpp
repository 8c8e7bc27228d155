#include "compiler/compile.h"

#include "compiler/catalogue.h"
#include "compiler/cpu_kernels.h"
#include "compiler/gpu_kernels.h"
#include "compiler/pack.h"
#include "compiler/progress.h"
#include "compiler/target.h"
#include "compiler/user/rule.h"
#include "generators/jax/module.h"

namespace optim::compiler {
namespace {

using Halide::Target;

// Such as arm-64-linux.
std::string architecture_of(const Target& target) {
  return Target(target.os, target.arch, target.bits).to_string();
}

void write_jax(const Request& request, const Rules& rules) {
  write_file(
      request.directory / "jax_source.py",
      gen::jax::preamble(packs::this_version()) + gen::jax::rules_source(rules) +
          (request.rules_only ? "" : gen::jax::formats_source() + gen::jax::clipping_source()));
}

void write_pack(const Request& request, const Rules& rules, const UserRules& users) {
  const Target target = kernel_target(request.target);
  const Pack pack(request, {.architecture = architecture_of(target),
                            .cpu_features = cpu_features(target),
                            .gpus = request.gpus,
                            .complete = !request.rules_only,
                            .user_rules = users.checksums});

  Progress progress(rules.size() + !request.rules_only + 1 + request.gpus.size() + request.link,
                    request.quiet);
  CpuKernels kernels(request, target);
  for (const auto& [name, define] : rules) {
    progress.start("Lowering " + name);
    kernels.add_rule(name, define);
  }
  if (!request.rules_only) {
    progress.start("Lowering conversions and norms");
    kernels.add_conversions_and_norms();
  }
  progress.start("Generating code for " + request.target);
  kernels.write(pack);
  for (const std::string& gpu : request.gpus) {
    progress.start("Generating code for " + gpu);
    write_gpu_table(request, rules, gpu, pack.gpu_stem(gpu));
  }
  if (request.link) {
    progress.start("Linking");
    pack.link();
  }
  pack.publish();
}

}  // namespace

void compile(const Request& request) try {
  const UserRules users = read_user_rules(request.sources);
  const Rules rules = choose_rules(request, users.definitions);
  if (request.target == "jax") {
    write_jax(request, rules);
  } else if (request.target == "cuda" || request.target == "opencl") {
    Progress progress(1, request.quiet);
    progress.start("Generating code for " + request.target);
    write_gpu_table(request, rules, request.target, request.directory / request.name);
  } else {
    write_pack(request, rules, users);
  }
} catch (const Halide::Error& error) {
  throw std::runtime_error(error.what());
}

}  // namespace optim::compiler
