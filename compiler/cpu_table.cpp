#include "compiler/cpu_table.h"

#include <cmath>
#include <iomanip>

namespace optim::compiler {
namespace {

std::string join(const std::vector<std::string>& items, const char* separator = ", ") {
  std::string text;
  for (const std::string& item : items) text += (text.empty() ? "" : separator) + item;
  return text;
}

std::string braced(const std::vector<std::string>& items) { return "{" + join(items) + "}"; }

std::string cpp_type(Halide::Type type) {
  if (type.is_float()) return type.bits() == 64 ? "double" : "float";
  return (type.is_uint() ? "uint" : "int") + std::to_string(type.bits()) + "_t";
}

std::string literal(const char* text) {
  std::ostringstream out;
  out << std::quoted(text);
  return out.str();
}

std::string literal(bool value) { return value ? "true" : "false"; }

std::string literal(double value) {
  if (std::isinf(value)) return value > 0 ? "kInfinity" : "-kInfinity";
  std::ostringstream out;
  out << std::hexfloat << value;
  return out.str();
}

std::string literal(const abi::Hyperparameter& option) {
  const abi::Range& range = option.range;
  return braced({literal(option.name), literal(option.description), literal(option.is_flag),
                 braced({literal(range.min), literal(range.max), literal(range.includes_min),
                         literal(range.includes_max)})});
}

std::string literal(const abi::Moment& moment) {
  return braced(
      {literal(moment.name), literal(moment.non_negative), std::to_string(moment.min_bits)});
}

std::string literal(const abi::Carried& carried) {
  return carried.name == nullptr ? "{}" : braced({literal(carried.name), literal(carried.initial)});
}

std::string literal(const std::string& text) { return literal(text.c_str()); }

std::string literal(const CpuTable::Kernel& kernel) {
  return braced({std::to_string(kernel.signature), kernel.function});
}

template <typename T>
std::vector<std::string> literals(const std::vector<T>& values) {
  std::vector<std::string> texts;
  texts.reserve(values.size());
  for (const T& value : values) texts.push_back(literal(value));
  return texts;
}

}  // namespace

std::string CpuTable::add_array(const std::string& type, const std::vector<std::string>& items) {
  if (items.empty()) return "{}";
  const std::string name = "kArray" + std::to_string(arrays_++);
  definitions_ << "constexpr " << type << ' ' << name << "[] = {\n    " << join(items, ",\n    ")
               << "};\n";
  return name;
}

std::string CpuTable::add_wrapper(const std::string& symbol, const gen::Callable& callable,
                                  const std::string& parameters) {
  std::vector<std::string> types;
  std::vector<std::string> arguments;
  for (size_t i = 0; i < callable.sources.size(); ++i) {
    const std::string& source = callable.sources[i];
    if (i < callable.inputs.size() && callable.inputs[i].is_scalar()) {
      types.push_back(cpp_type(callable.inputs[i].type));
      arguments.push_back(source);
    } else {
      types.emplace_back("halide_buffer_t*");
      arguments.push_back("Buffer(" + source + ").get()");
    }
  }
  const std::string wrapper = "call_" + symbol;
  declarations_ << "extern \"C\" int " << symbol << '(' << join(types) << ");\n";
  definitions_ << "void " << wrapper << '(' << parameters << ") {\n  " << symbol << '('
               << join(arguments) << ");\n}\n";
  return wrapper;
}

std::string CpuTable::add_operation(const std::string& name, const std::vector<Kernel>& kernels,
                                    unsigned reads, unsigned writes) {
  return braced({literal(name), add_array("Kernel", literals(kernels)), std::to_string(reads),
                 std::to_string(writes)});
}

void CpuTable::add_rule(const gen::Rule& rule, const std::string& prepare,
                        const std::vector<std::string>& updates) {
  const std::string hyperparameters = add_array("Hyperparameter", literals(rule.hyperparameters));
  const std::string moments = add_array("Moment", literals(rule.moments));
  const std::string requirements = add_array("const char*", literals(rule.requirements));
  const std::string variants = add_array("Operation", updates);
  for (const gen::Rule::Preset& preset : rule.presets) {
    std::vector<double> defaults = rule.defaults;
    for (size_t i = 0; i < defaults.size(); ++i) {
      const auto changed = preset.defaults.find(rule.hyperparameters[i].name);
      if (changed != preset.defaults.end()) defaults[i] = changed->second;
    }
    rules_.push_back(
        braced({literal(preset.name), hyperparameters, add_array("double", literals(defaults)),
                moments, literal(rule.carried), requirements, prepare,
                std::to_string(rule.scalar_values.size()), variants}));
  }
}

std::string CpuTable::finish(const std::vector<std::string>& cpu_features,
                             const std::vector<std::string>& operations) {
  const std::string set =
      braced({literal(set_name_), add_array("const char*", literals(cpu_features)),
              add_array("Rule", rules_), join(operations)});
  std::ostringstream out;
  out << "// Generated by optimc.\n#include \"generators/abi.h\"\n"
      << "#include \"generators/halide_call.h\"\n\n"
      << declarations_.str() << "\nnamespace optim::abi {\nnamespace {\n"
      << "constexpr double kInfinity = std::numeric_limits<double>::infinity();\n"
      << definitions_.str() << "}  // namespace\n\n"
      << "extern const KernelSet " << set_name_ << "_kernels;\n"
      << "constinit const KernelSet " << set_name_ << "_kernels = " << set << ";\n"
      << "}  // namespace optim::abi\n";
  return out.str();
}

}  // namespace optim::compiler
