#include "generators/jax/function.h"
#include "generators/jax/module.h"
#include "generators/operations.h"
#include "runtime/error.h"

namespace optim::gen::jax {
namespace {

// In the order of abi::Context.
std::vector<std::string> context_names() {
  std::vector<std::string> names{"step", "first_update", "resolution", "is_matrix"};
  for (int i = 0; i < abi::kMaxCarried; ++i) names.push_back(concat("carried[", i, "]"));
  names.insert(names.end(), {"machine_epsilon", "elements", "rows", "columns"});
  for (int i = 0; i < abi::kMaxSums; ++i) names.push_back(concat("totals[", i, "]"));
  static_assert(abi::kCarried == 4 && abi::kTotals == abi::kMachineEpsilon + 4);
  for (std::string& name : names) name.insert(0, "context.");
  return names;
}

const char* boolean(bool value) { return value ? "True" : "False"; }

Expr or_always(const Expr& when) { return when.defined() ? when : Halide::Internal::const_true(); }

class RuleWriter {
 public:
  RuleWriter(const std::string& name, const Rule::Definition& define, std::string prefix)
      : rule_(name, define, Halide::Float(64), /*may_have_4_bits=*/false),
        prefix_(std::move(prefix)) {}

  // Appends the rule's functions to `source`, and an entry for each of its names to `table`.
  void write(std::string& source, std::string& table) {
    std::vector<Expr> uses = rule_.moment_conditions;
    for (Expr& used : uses) used = or_always(used);
    std::vector<Expr> runs;
    runs.reserve(rule_.stages.size());
    for (const Rule::Stage& stage : rule_.stages) runs.push_back(or_always(stage.when));

    std::string fields = add_scalars("meets", "", rule_.requirement_conditions);
    fields += add_scalars("starts", "", rule_.initial_values);
    fields += add_scalars("uses", ", context", uses);
    fields += add_scalars("runs", ", context", runs);
    fields += add_scalars("advance", ", context", rule_.next_carried);
    fields += add_scalars("prepare", ", context", rule_.scalar_values);
    fields += add_scalars("least_bits", ", context", least_bits(rule_));
    const auto add_stage = [&](const Rule::Stage& stage) { return this->add_stage(stage); };
    fields += field("stages", concat("[", list_of(rule_.stages, add_stage), "]"));
    fields += field("mode_switch", rule_.mode_switch < 0 ? "None" : concat(rule_.mode_switch));
    fields += field("takes_matrices", boolean(rule_.matrix_options >= 0));
    fields += field("sums", concat("[", list_of(rule_.sums, describe_extent), "]"));
    fields += field("moments", concat("{", list_of(rule_.moments, describe_moment), "}"));
    fields += field("carried", concat("{", list_of(rule_.carried, describe_carried), "}"));
    const auto quoted = [](const char* text) { return literal(text); };
    fields += field("requirements", concat("[", list_of(rule_.requirements, quoted), "]"));
    for (const Rule::Preset& preset : rule_.presets) {
      table += concat("    ", literal(preset.name.c_str()), ": dict(\n",
                      field("options", options_of(preset)), fields, "    ),\n");
    }
    source += functions_;
  }

 private:
  static std::string field(const char* name, const std::string& value) {
    return concat("        ", name, "=", value, ",\n");
  }

  static std::string describe_extent(Extent extent) {
    constexpr std::array kNames{"element", "row", "column", "matrix", "tensor", "all"};
    return literal(kNames.at(static_cast<size_t>(extent)));
  }

  static std::string describe_moment(const abi::Moment& moment) {
    return concat(literal(moment.name), ": (", boolean(moment.non_negative), ", ",
                  describe_extent(moment.extent), ", ", boolean(moment.drops_axis), ", ",
                  boolean(moment.copies_weight), ")");
  }

  static std::string describe_carried(const abi::Carried& carried) {
    constexpr std::array kKinds{"own", "shared", "mode"};
    return concat(literal(carried.name), ": (", literal(carried.initial), ", ",
                  literal(kKinds.at(static_cast<size_t>(carried.kind))), ")");
  }

  static std::string describe_option(const abi::Hyperparameter& option, double value) {
    constexpr std::array kKinds{"number", "flag", "whole", "word", "triples"};
    const auto& [name, description, kind, range, is_optional, text, is_shared] = option;
    return concat(literal(name), ": (", literal(kKinds.at(static_cast<size_t>(kind))), ", ",
                  literal(value), ", ", literal(range.min), ", ", literal(range.max), ", ",
                  boolean(range.includes_min), ", ", boolean(range.includes_max), ", ",
                  literal(description), ", ", boolean(is_optional), ", ", literal(text), ")");
  }

  [[nodiscard]] std::string options_of(const Rule::Preset& preset) const {
    std::string text = "{\n";
    for (size_t i = 0; const abi::Hyperparameter& option : rule_.hyperparameters) {
      const double usual = rule_.defaults[i++];
      const auto changed = preset.defaults.find(option.name);
      const double value = changed == preset.defaults.end() ? usual : changed->second;
      text += concat("            ", describe_option(option, value), ",\n");
    }
    return text + "        }";
  }

  // A function of the hyperparameters, and of any further `parameters`.
  std::string add_scalars(const char* name, const std::string& parameters,
                          const std::vector<Expr>& results) {
    std::vector<std::string> options;
    options.reserve(rule_.hyperparameters.size());
    for (const auto& option : rule_.hyperparameters) {
      options.push_back(concat("option[", literal(option.name), "]"));
    }
    functions_ += source_of({prefix_ + name,
                             concat("xp, option", parameters),
                             results,
                             "xp",
                             {{Halide::Func(rule_.settings).name(), options},
                              {Halide::Func(rule_.context).name(), context_names()}}});
    return field(name, prefix_ + name);
  }

  [[nodiscard]] std::string input_name(int input) const {
    if (input >= abi::kSums) return concat("e.sums[", input - abi::kSums, "]");
    if (input >= abi::kMoments) return concat("e.moments[", moment_name(input), "]");
    return input == abi::kWeight ? "e.weight" : "e.grad";
  }

  [[nodiscard]] std::string moment_name(int input) const {
    return literal(rule_.moments[input - abi::kMoments].name);
  }

  // Its function gives the weight if it writes that, the moments that it writes, and its terms.
  std::string add_form(const std::string& name, const Form& form) {
    std::vector<Expr> values, results;
    std::vector<std::string> written, parameters{"e"};
    for (const int input : form.operands()) {
      values.push_back(variable(Halide::Float(64), input_name(input)));
      if (input >= abi::kMoments && (form.writes >> input & 1) != 0) {
        written.push_back(moment_name(input));
      }
    }
    values.resize(values.size() + form.stage.terms.size());
    const Maths maths = stage_maths(form);
    maths.apply(values);
    for (size_t i = 0; i < values.size(); ++i) {
      if ((maths.writes >> i & 1) != 0) results.push_back(values[i]);
    }
    for (const auto& [index, scalar] : maths.scalars.used()) parameters.push_back(scalar.name());

    functions_ += source_of({name, list_of(parameters, std::identity()), results});
    return concat("(", name, ", ", boolean((form.writes >> abi::kWeight & 1) != 0), ", [",
                  list_of(written, std::identity()), "])");
  }

  std::string add_stage(const Rule::Stage& stage) {
    std::vector<std::string> forms;
    for (const auto& [present, form] : forms_of(rule_, stage)) {
      const std::string name = concat(prefix_, "stage", &stage - rule_.stages.data(), "_", present);
      forms.push_back(concat(present, ": ", add_form(name, form)));
    }
    return concat("(", describe_extent(stage.over), ", range(", stage.first_sum, ", ",
                  stage.first_sum + stage.terms.size(), "), ", optional_moments(rule_, stage),
                  ", {", list_of(forms, std::identity()), "})");
  }

  Rule rule_;
  std::string prefix_;
  std::string functions_;
};

}  // namespace

std::string preamble(const std::string& version) {
  return concat("# Generated by optimc, for liboptim.jax.\n",
                "import jax.numpy as jnp\nimport numpy as np\nfrom jax import lax\n\n",
                "VERSION = ", literal(version.c_str()), "\n");
}

std::string rules_source(const std::map<std::string, Rule::Definition>& rules) {
  std::string source, table;
  // Users' text appears in string literals alone, so functions go by number.
  for (int number = 0; const auto& [name, define] : rules) {
    source += concat("\n\n# ", literal(name.c_str()));
    RuleWriter(name, define, concat("rule", number++, "_")).write(source, table);
  }
  return concat(source, "\n\nRULES = {\n", table, "}\n");
}

}  // namespace optim::gen::jax
