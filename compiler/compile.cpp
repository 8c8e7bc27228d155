#include "compiler/compile.h"

#include "compiler/catalogue.h"
#include "compiler/compile_gpu.h"
#include "compiler/pack.h"
#include "compiler/progress.h"
#include "compiler/table_writer.h"
#include "compiler/target.h"
#include "compiler/user_rule.h"
#include "generators/jax/module.h"
#include "generators/operations.h"

namespace optim::compiler {
namespace {

using Halide::Target;
using Formats = std::vector<abi::Format>;

// The kernels of one CPU, and their table.
class Compilation {
 public:
  Compilation(const Request& request, const Target& target)
      : request_(request), target_(target), table_(request.name) {}

  void add_rule(const std::string& name, const gen::Rule::Definition& define) {
    const gen::Rule narrow(name, define, Halide::Float(32));
    gen::Rule wide(name, define, Halide::Float(64));
    std::vector<std::string> updates(size_t{1} << wide.moments.size());
    for (unsigned variant = 0; variant < updates.size(); ++variant) {
      const auto maths_in = [&](Halide::Type type) {
        return gen::update_maths(type.bits() == 64 ? wide : narrow, variant);
      };
      updates[variant] = add_map(name + std::to_string(variant),
                                 update_signatures(wide, variant, request_.formats), maths_in);
    }
    const std::string prepare =
        add_function(name + "_prepare", gen::prepare_pipeline(wide),
                     "const double* hyperparameters, const double* context, double* out");
    table_.add_rule(wide, prepare, updates);
  }

  void add_conversions_and_norms() {
    operations_ = {add_map("copy", copy_signatures(), gen::copy_maths),
                   add_map("scale", scale_signatures(), gen::scale_maths),
                   add_map("add", add_signatures(), gen::add_maths),
                   add_map("remainder", remainder_signatures(), gen::remainder_maths),
                   add_sum_squares()};
  }

  void write(const Pack& pack) {
    std::map<Halide::OutputFileType, std::string> files{
        {Halide::OutputFileType::object, pack.file(".o")}};
    if (request_.assembly) files[Halide::OutputFileType::assembly] = pack.file(".s");
    Halide::Module kernels = Halide::link_modules(request_.name, modules_);
    kernels.set_any_strict_float(true);
    kernels.compile(files);
    write_file(pack.file(".cpp"), table_.finish(cpu_features(target_), operations_));
  }

 private:
  std::string add_function(const std::string& name, const gen::Callable& callable,
                           const std::string& parameters) {
    const std::string symbol = "liboptim_" + request_.name + "_" + name;
    modules_.push_back(lower(callable, symbol, target_));
    return table_.add_wrapper(symbol, callable, parameters);
  }

  template <typename Pipeline>
  TableWriter::Kernel add_kernel(std::string name, const Formats& formats, Pipeline pipeline) {
    abi::Signature signature = 0;
    for (int operand = 0; const abi::Format format : formats) {
      signature |= abi::signature_entry(operand++, format);
      name.append("_").append(abi::name_of(format));
    }
    schedule(pipeline, target_, request_.tuning);
    return {signature, add_function(name, pipeline, "const Call& call")};
  }

  std::string add_map(const std::string& name, const Signatures& signatures,
                      const std::function<gen::Maths(Halide::Type)>& maths_in) {
    std::vector<TableWriter::Kernel> kernels;
    for (const Formats& formats : signatures) {
      const gen::Maths maths = maths_in(gen::element_type(formats));
      kernels.push_back(add_kernel(name, formats, gen::map_pipeline(maths, formats)));
    }
    const gen::Maths maths = maths_in(Halide::Float(32));
    return table_.add_operation(name, kernels, maths.reads, maths.writes);
  }

  std::string add_sum_squares() {
    std::vector<TableWriter::Kernel> kernels;
    for (const Formats& formats : sum_squares_signatures()) {
      kernels.push_back(add_kernel("sum_squares", formats, gen::sum_squares_pipeline(formats[0])));
    }
    return table_.add_operation("sum_squares", kernels, /*reads=*/1, /*writes=*/0);
  }

  const Request& request_;
  Target target_;
  TableWriter table_;
  std::vector<std::string> operations_;
  std::vector<Halide::Module> modules_;
};

// Such as arm-64-linux.
std::string architecture_of(const Target& target) {
  return Target(target.os, target.arch, target.bits).to_string();
}

void write_jax(const Request& request, const Rules& rules) {
  write_file(request.directory / "jax_source.py",
             gen::jax::preamble(packs::this_version()) + gen::jax::rules_source(rules) +
                 (request.rules_only ? "" : gen::jax::formats_source()));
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
  Compilation compilation(request, target);
  for (const auto& [name, define] : rules) {
    progress.start("Lowering " + name);
    compilation.add_rule(name, define);
  }
  if (!request.rules_only) {
    progress.start("Lowering conversions and norms");
    compilation.add_conversions_and_norms();
  }
  progress.start("Generating code for " + request.target);
  compilation.write(pack);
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
  } else if (is_gpu(request.target)) {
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
