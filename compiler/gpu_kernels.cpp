// A GPU gets each operation in three forms, all of which hold every format: see abi::GpuForm.
#include "compiler/gpu_kernels.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "compiler/system.h"
#include "generators/gpu_abi.h"
#include "generators/operations.h"
#include "generators/schedules/gpu/map.h"
#include "generators/schedules/gpu/norms.h"
#include "generators/schedules/gpu/replay.h"
#include "generators/schedules/gpu/source.h"

namespace optim::compiler {
namespace {

using Choices = std::vector<abi::Format>;

// An abi::GpuKernel that owns its text.
struct GpuKernel {
  std::string operation;
  abi::GpuForm form;
  int shared_bytes;
  std::string name;
  std::string source;
};

Choices formats_between(abi::Format first, abi::Format last) {
  Choices formats;
  for (int id = static_cast<int>(first); id <= static_cast<int>(last); ++id) {
    formats.push_back(static_cast<abi::Format>(id));
  }
  return formats;
}

Choices gradient_formats() {
  Choices formats = formats_between(abi::Format::kF32, abi::Format::kF16);
  for (int bits = 2; bits <= 8; ++bits) formats.push_back(abi::int_format(bits));
  return formats;
}

struct GpuOperation {
  std::string name;
  std::function<gen::Maths(Halide::Type)> maths_in;
  std::vector<Choices> formats;
  bool measures = false;
};

class GpuCompilation {
 public:
  explicit GpuCompilation(abi::GpuApi api) : api_(api) {}

  void add(const GpuOperation& operation) {
    add(operation, abi::GpuForm::kFused, "_fused");
    add(operation, abi::GpuForm::kGeneral, "_general");
    add(operation, abi::GpuForm::kWide, "_wide");
  }

  void add(const std::string& name, const gen::gpu::Program& program) {
    add(name, abi::GpuForm::kWide, name, program);
  }

  std::vector<GpuKernel> kernels;

 private:
  void add(const std::string& operation, abi::GpuForm form, const std::string& name,
           const gen::gpu::Program& program) {
    kernels.push_back({operation, form, program.shared_bytes, name,
                       gen::gpu::source_of(program, name, api_, form == abi::GpuForm::kWide)});
  }

  void add(const GpuOperation& operation, abi::GpuForm form, const char* suffix) {
    const bool wide = form == abi::GpuForm::kWide, fused = form == abi::GpuForm::kFused;
    const Halide::Type type = Halide::Float(wide ? 64 : 32);
    gen::gpu::MapKernel map{operation.maths_in(type), type, operation.formats, fused, api_,
                            operation.measures};
    for (Choices& formats : map.formats) {
      if (!wide) std::erase(formats, abi::Format::kF64);
    }
    add(operation.name, form, operation.name + suffix, gen::gpu::map_program(map));
  }

  abi::GpuApi api_;
};

// Those that serve every rule: copying, accumulating, measuring and deciding.
std::vector<GpuKernel> common_gpu_kernels(abi::GpuApi api) {
  using enum abi::Format;
  const Choices all = formats_between(kF32, kInt8);
  const Choices floats = formats_between(kF32, kF16);
  const Choices gradients = gradient_formats();
  const auto reading_only = [](Halide::Type type) {
    return gen::Maths{1, 0, gen::Scalars(type), [](std::vector<Halide::Expr>&) {}};
  };
  GpuCompilation compilation(api);
  compilation.add({"copy", gen::copy_maths, {all, all}});
  compilation.add({"scale", gen::scale_maths, {gradients, floats}, true});
  compilation.add({"add", gen::add_maths, {gradients, {kF32, kF64}}, true});
  compilation.add({"remainder", gen::remainder_maths, {gradients, {kF32}}});
  compilation.add({"sum_squares", reading_only, {gradients}, true});
  compilation.add("fold", gen::gpu::fold_program());
  compilation.add("decide", gen::gpu::decide_program());
  if (api == abi::GpuApi::kCuda) {
    compilation.add("unscale", gen::gpu::unscale_program());
    compilation.add("tally", gen::gpu::tally_program());
  }
  return compilation.kernels;
}

std::vector<GpuKernel> gpu_kernels_of(const std::string& rule, const gen::Rule::Definition& define,
                                      abi::GpuApi api) {
  using enum abi::Format;
  const gen::Rule narrow(rule, define, Halide::Float(32));
  const gen::Rule wide(rule, define, Halide::Float(64));
  GpuCompilation compilation(api);
  for (unsigned variant = 0; variant < 1U << wide.moments.size(); ++variant) {
    if (!wide.has_variant(variant)) continue;
    const auto maths_in = [&](Halide::Type type) {
      return gen::update_maths(type.bits() == 64 ? wide : narrow, variant);
    };
    GpuOperation update{update_name(rule, variant),
                        maths_in,
                        {gradient_formats(), formats_between(kF32, kF16Plus8)}};
    for (size_t moment = 0; moment < wide.moments.size(); ++moment) {
      if ((variant >> moment & 1) == 0) continue;
      Choices& formats = update.formats.emplace_back(Choices{kF64});
      for (const int bits : {32, 16, 8, 4}) {
        formats.push_back(abi::moment_format(bits, wide.moments[moment].non_negative));
      }
    }
    compilation.add(update);
  }
  // Under the name of its last update, since the runtime knows a rule only by a preset's.
  if (api == abi::GpuApi::kCuda) {
    compilation.add(update_name(rule, (1U << wide.moments.size()) - 1) + "_prepare",
                    gen::gpu::prepare_program(wide));
  }
  return compilation.kernels;
}

// C++ for a constant abi::GpuKernelSet called `name`.
std::string gpu_table(const std::string& name, abi::GpuApi api,
                      const std::vector<GpuKernel>& kernels) {
  std::ostringstream out;
  out << "// Generated by optimc.\n#include \"generators/gpu_abi.h\"\n\nnamespace optim::abi {\n"
      << "constexpr GpuKernel " << name << "_list[] = {\n";
  for (const GpuKernel& kernel : kernels) {
    out << "{" << std::quoted(kernel.operation) << ", GpuForm{" << static_cast<int>(kernel.form)
        << "}, " << kernel.shared_bytes << ", " << std::quoted(kernel.name) << ",\nR\"source("
        << kernel.source << ")source\"},\n";
  }
  out << "};\nextern const GpuKernelSet " << name << ";\nconstinit const GpuKernelSet " << name
      << "{GpuApi{" << static_cast<int>(api) << "}, " << name
      << "_list};\n}  // namespace optim::abi\n";
  return out.str();
}

}  // namespace

void write_gpu_table(const Request& request, const Rules& rules, const std::string& gpu,
                     const std::filesystem::path& stem) {
  const bool cuda = gpu == "cuda";
  const abi::GpuApi api = cuda ? abi::GpuApi::kCuda : abi::GpuApi::kOpenCl;
  std::vector<GpuKernel> kernels;
  if (!request.rules_only) kernels = common_gpu_kernels(api);
  for (const auto& [name, define] : rules) {
    std::ranges::move(gpu_kernels_of(name, define, api), std::back_inserter(kernels));
  }

  for (const GpuKernel& kernel : kernels) {
    if (!request.assembly) break;
    write_file(stem.parent_path() / (kernel.name + (cuda ? ".ptx" : ".cl")), kernel.source);
  }
  write_file(stem.string() + ".cpp",
             gpu_table(stem.filename().string() + "_kernels", api, kernels));
}

}  // namespace optim::compiler
