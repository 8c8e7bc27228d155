#include <bit>

#include "generators/jax/function.h"
#include "generators/jax/module.h"
#include "generators/operations.h"
#include "runtime/error.h"

namespace optim::gen::jax {
namespace {

constexpr std::array<const char*, abi::kContextSize> kContext{"step", "first_update", "resolution",
                                                              "carried"};

const char* boolean(bool value) { return value ? "True" : "False"; }

class RuleWriter {
 public:
  RuleWriter(const std::string& name, const Rule::Definition& define, std::string prefix)
      : rule_(name, define, Halide::Float(64)), prefix_(std::move(prefix)) {}

  // Appends the rule's functions to `source`, and an entry for each of its names to `table`.
  void write(std::string& source, std::string& table) {
    std::vector<Expr> uses = rule_.moment_conditions;
    for (Expr& used : uses) used = used.defined() ? used : Halide::Internal::const_true();
    std::vector<Expr> prepared{rule_.next_carried};
    prepared.insert(prepared.end(), rule_.scalar_values.begin(), rule_.scalar_values.end());

    std::string fields = add_scalars("uses", "", uses);
    fields += add_scalars("meets", "", rule_.requirement_conditions);
    fields += add_scalars("starts", "", rule_.initial_values);
    fields += add_scalars("prepare", ", " + list_of(kContext, std::identity()), prepared);
    fields += field("updates", add_updates());
    fields += field("moments", concat("{", list_of(rule_.moments, describe_moment), "}"));
    fields += field("carried", concat("{", describe_carried(rule_.carried), "}"));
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

  static std::string describe_moment(const abi::Moment& moment) {
    return concat(literal(moment.name), ": (", boolean(moment.non_negative), ", ", moment.min_bits,
                  ")");
  }

  static std::string describe_carried(const abi::Carried& carried) {
    return carried.name == nullptr ? ""
                                   : concat(literal(carried.name), ": ", literal(carried.initial));
  }

  [[nodiscard]] std::string options_of(const Rule::Preset& preset) const {
    std::string text = "{\n";
    for (size_t i = 0; const auto& [name, description, is_flag, range] : rule_.hyperparameters) {
      const double usual = rule_.defaults[i++];
      const double value = preset.defaults.contains(name) ? preset.defaults.at(name) : usual;
      text += concat("            ", literal(name), ": (",
                     is_flag ? boolean(value != 0) : literal(value), ", ", literal(range.min), ", ",
                     literal(range.max), ", ", boolean(range.includes_min), ", ",
                     boolean(range.includes_max), ", ", literal(description), "),\n");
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
    functions_ +=
        source_of({prefix_ + name,
                   concat("xp, option", parameters),
                   results,
                   "xp",
                   {{Halide::Func(rule_.settings).name(), options},
                    {Halide::Func(rule_.context).name(), {kContext.begin(), kContext.end()}}}});
    return field(name, prefix_ + name);
  }

  // One for each variant, keyed as abi::Rule::updates is.
  std::string add_updates() {
    std::vector<std::string> entries;
    for (unsigned variant = 0; variant < 1U << rule_.moments.size(); ++variant) {
      if (!rule_.has_variant(variant)) continue;
      std::vector<std::string> names{"grad", "weight"};
      for (int i = 0; i < std::popcount(variant); ++i) names.push_back(concat("moment", i));
      std::vector<Expr> values;
      values.reserve(names.size());
      for (const std::string& name : names) values.push_back(variable(Halide::Float(64), name));
      const Maths maths = update_maths(rule_, variant);
      maths.apply(values);
      values.erase(values.begin());
      for (const auto& [index, scalar] : maths.scalars.used()) names.push_back(scalar.name());

      const std::string name = concat(prefix_, "update", variant);
      functions_ += source_of({name, list_of(names, std::identity()), values});
      entries.push_back(concat(variant, ": ", name));
    }
    return concat("{", list_of(entries, std::identity()), "}");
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
