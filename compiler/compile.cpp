#include "compiler/compile.h"

#include <fstream>

#include "compiler/catalogue.h"
#include "compiler/table_writer.h"
#include "compiler/target.h"
#include "generators/operations.h"

namespace optim::compiler {
namespace {

using Halide::Target;
using Formats = std::vector<abi::Format>;

class Compilation {
 public:
  explicit Compilation(const Request& request)
      : request_(request), target_(kernel_target(request.target)), table_(request.name) {}

  void run() {
    for (const auto& [name, define] : gen::rule_definitions()) add_rule(name, define);
    const std::vector<std::string> operations{
        add_map("copy", copy_signatures(), gen::copy_maths),
        add_map("scale", scale_signatures(), gen::scale_maths),
        add_map("add", add_signatures(), gen::add_maths),
        add_map("remainder", remainder_signatures(), gen::remainder_maths), add_sum_squares()};
    write(table_.finish(cpu_features(target_), operations));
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
    schedule(pipeline, target_);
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

  void add_rule(const std::string& name, gen::Rule::Definition define) {
    const gen::Rule narrow(name, define, Halide::Float(32));
    gen::Rule wide(name, define, Halide::Float(64));
    std::vector<std::string> updates(size_t{1} << wide.moments.size());
    for (unsigned variant = 0; variant < updates.size(); ++variant) {
      const auto maths_in = [&](Halide::Type type) {
        return gen::update_maths(type.bits() == 64 ? wide : narrow, variant);
      };
      updates[variant] =
          add_map(name + std::to_string(variant), update_signatures(wide, variant), maths_in);
    }
    const std::string prepare =
        add_function(name + "_prepare", gen::prepare_pipeline(wide),
                     "const double* hyperparameters, const double* context, double* out");
    table_.add_rule(wide, prepare, updates);
  }

  void write(const std::string& table) const {
    std::filesystem::create_directories(request_.directory);
    const std::string stem = request_.directory / request_.name;
    std::map<Halide::OutputFileType, std::string> files{
        {Halide::OutputFileType::object, stem + ".o"}};
    if (request_.assembly) files[Halide::OutputFileType::assembly] = stem + ".s";
    Halide::Module kernels = Halide::link_modules(request_.name, modules_);
    kernels.set_any_strict_float(true);
    kernels.compile(files);

    std::ofstream source(stem + ".cpp");
    if (!(source << table << std::flush)) throw std::runtime_error("cannot write " + stem + ".cpp");
  }

  const Request& request_;
  Target target_;
  TableWriter table_;
  std::vector<Halide::Module> modules_;
};

}  // namespace

void compile(const Request& request) {
  // The name goes into symbols, file names and generated source.
  if (request.name.find_first_of("abcdefghijklmnopqrstuvwxyz") != 0 ||
      request.name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") !=
          std::string::npos) {
    throw std::invalid_argument("--name must be a lower-case identifier, not '" + request.name +
                                "'");
  }
  Compilation(request).run();
}

}  // namespace optim::compiler
