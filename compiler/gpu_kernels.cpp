// A GPU gets the catalogue's fused kernels, but for f64. Where a CPU would chain kernels, one
// general kernel for f32 and one for f64 branch on the formats.
#include "compiler/gpu_kernels.h"

#include <algorithm>
#include <iomanip>
#include <sstream>

#include "compiler/system.h"
#include "generators/gpu_abi.h"
#include "generators/operations.h"
#include "generators/schedules/gpu/map.h"
#include "generators/schedules/gpu/norms.h"
#include "generators/schedules/gpu/source.h"

namespace optim::compiler {
namespace {

using Choices = std::vector<abi::Format>;

// An abi::GpuKernel that owns its text.
struct GpuKernel {
  std::string operation;
  abi::Signature signature;
  bool general;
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
  Signatures fused;
  std::vector<Choices> general;
  bool measures = false;
};

class GpuCompilation {
 public:
  explicit GpuCompilation(abi::GpuApi api) : api_(api) {}

  void add(const GpuOperation& operation) {
    for (const Choices& formats : operation.fused) {
      if (std::ranges::count(formats, abi::Format::kF64) == 0) add_fused(operation, formats);
    }
    add_general(operation, abi::Format::kF32);
    add_general(operation, abi::Format::kF64);
  }

  void add(const std::string& name, const gen::gpu::Program& program) {
    add({name, abi::signature_entry(0, abi::Format::kF64), true, 0, name, {}}, program, true);
  }

  std::vector<GpuKernel> kernels;

 private:
  void add(GpuKernel kernel, const gen::gpu::Program& program, bool wide) {
    kernel.shared_bytes = program.shared_bytes;
    kernel.source = gen::gpu::source_of(program, kernel.name, api_, wide);
    kernels.push_back(std::move(kernel));
  }

  void add_fused(const GpuOperation& operation, const Choices& formats) {
    const Halide::Type type = Halide::Float(32);
    GpuKernel kernel{operation.name, 0, false, 0, operation.name, {}};
    gen::gpu::MapKernel map{operation.maths_in(type), type, {}, operation.measures};
    for (int operand = 0; const abi::Format format : formats) {
      kernel.signature |= abi::signature_entry(operand++, format);
      kernel.name.append("_").append(abi::name_of(format));
      map.formats.push_back({format});
    }
    add(kernel, gen::gpu::map_program(map), false);
  }

  void add_general(const GpuOperation& operation, abi::Format element) {
    const bool wide = element == abi::Format::kF64;
    const Halide::Type type = gen::element_type({element});
    gen::gpu::MapKernel map{operation.maths_in(type), type, operation.general, operation.measures};
    for (Choices& formats : map.formats) {
      if (!wide) std::erase(formats, abi::Format::kF64);
    }
    const std::string name = operation.name + "_any_" + abi::name_of(element);
    add({operation.name, abi::signature_entry(0, element), true, 0, name, {}},
        gen::gpu::map_program(map), wide);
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
  compilation.add({"copy", gen::copy_maths, {}, {all, all}});
  compilation.add({"scale", gen::scale_maths, scale_signatures(), {gradients, floats}, true});
  compilation.add({"add", gen::add_maths, add_signatures(), {gradients, {kF32, kF64}}, true});
  compilation.add({"remainder", gen::remainder_maths, {}, {gradients, {kF32}}});
  compilation.add({"sum_squares", reading_only, sum_squares_signatures(), {gradients}, true});
  compilation.add("fold", gen::gpu::fold_program());
  compilation.add("decide", gen::gpu::decide_program());
  return compilation.kernels;
}

std::vector<GpuKernel> gpu_kernels_of(const std::string& rule, const gen::Rule::Definition& define,
                                      abi::GpuApi api, const std::vector<std::string>& fused) {
  using enum abi::Format;
  const gen::Rule narrow(rule, define, Halide::Float(32));
  const gen::Rule wide(rule, define, Halide::Float(64));
  GpuCompilation compilation(api);
  for (unsigned variant = 0; variant < 1U << wide.moments.size(); ++variant) {
    const auto maths_in = [&](Halide::Type type) {
      return gen::update_maths(type.bits() == 64 ? wide : narrow, variant);
    };
    GpuOperation update{update_name(rule, variant),
                        maths_in,
                        update_signatures(wide, variant, fused),
                        {gradient_formats(), formats_between(kF32, kF16Plus8)}};
    if (update.fused.empty()) continue;
    for (size_t moment = 0; moment < wide.moments.size(); ++moment) {
      if ((variant >> moment & 1) == 0) continue;
      Choices& formats = update.general.emplace_back(Choices{kF64});
      for (const int bits : {32, 16, 8, 4}) {
        formats.push_back(abi::moment_format(bits, wide.moments[moment].non_negative));
      }
    }
    compilation.add(update);
  }
  return compilation.kernels;
}

// C++ for a constant abi::GpuKernelSet called `name`.
std::string gpu_table(const std::string& name, abi::GpuApi api,
                      const std::vector<GpuKernel>& kernels) {
  std::ostringstream out;
  out << "// Generated by optimc.\n#include \"generators/gpu_abi.h\"\n\nnamespace optim::abi {\n"
      << std::boolalpha << "constexpr GpuKernel " << name << "_list[] = {\n";
  for (const GpuKernel& kernel : kernels) {
    out << "{" << std::quoted(kernel.operation) << ", " << kernel.signature << ", "
        << kernel.general << ", " << kernel.shared_bytes << ", " << std::quoted(kernel.name)
        << ",\nR\"source(" << kernel.source << ")source\"},\n";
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
    std::ranges::move(gpu_kernels_of(name, define, api, request.formats),
                      std::back_inserter(kernels));
  }

  for (const GpuKernel& kernel : kernels) {
    if (!request.assembly) break;
    write_file(stem.parent_path() / (kernel.name + (cuda ? ".ptx" : ".cl")), kernel.source);
  }
  write_file(stem.string() + ".cpp",
             gpu_table(stem.filename().string() + "_kernels", api, kernels));
}

}  // namespace optim::compiler
