#include "compiler/user/rule.h"

#include <bit>
#include <memory>
#include <nlohmann/json.hpp>

#include "compiler/user/front_end.h"
#include "compiler/user/operations.h"
#include "runtime/error.h"
#include "runtime/packs/envelope.h"

namespace optim::compiler {
namespace {

using Json = nlohmann::json;

// Lives as long as `object`.
const char* text_at(const Json& object, const char* key) {
  return object.contains(key) ? object[key].get_ref<const std::string&>().c_str() : "";
}

// Defines a gen::Rule from what mlir/export.cpp wrote. Values are numbered as there.
class RuleBuilder {
 public:
  explicit RuleBuilder(std::shared_ptr<const Json> source)
      : source_(std::move(source)),
        arguments_(source_->at("arguments")),
        operations_(source_->at("operations")),
        results_(source_->at("results")) {}

  // Works on a copy, which the rule keeps.
  void operator()(gen::Rule& rule) const {
    RuleBuilder builder = *this;
    builder.define(rule);
    rule.update([builder](gen::Element& element) { builder.update(element); });
  }

 private:
  void define(gen::Rule& rule) {
    for (const Json& argument : arguments_) scalars_.push_back(declare(rule, argument));
    for (const Json& operation : operations_) {
      const bool is_scalar = operation["per_step"] || operation["operands"].empty();
      scalars_.push_back(is_scalar ? lower(operation, scalars_) : Expr());
    }
    for (const Json& argument : arguments_) {
      if (argument["role"] == "state") declare_state(rule, argument);
      if (argument["role"] != "carry") continue;
      rule.carry(text_at(argument, "name"), argument.value("initial", 0.0),
                 [&](const Expr&) { return scalar_result("carry", argument["name"]); });
    }

    passed_.resize(scalars_.size());
    for (const Json& result : results_) {
      const Json& role = result["role"];
      if (role == "require") rule.require(scalars_[result["value"]], text_at(result, "name"));
      if (role == "l2_decay") rule.l2_decay(scalars_[result["value"]]);
      if (role == "param" || role == "state") pass_to_kernel(rule, result["value"]);
    }
    for (size_t value = arguments_.size(); const Json& operation : operations_) {
      if (scalars_[value++].defined()) continue;
      for (const size_t operand : operation["operands"]) pass_to_kernel(rule, operand);
    }
  }

  // Undefined for an argument that differs between elements, or between kernels.
  static Expr declare(gen::Rule& rule, const Json& argument) {
    const Json& role = argument["role"];
    const char *name = text_at(argument, "name"), *doc = text_at(argument, "doc");
    if (role == "step") return rule.step();
    if (role == "first_update") return rule.first_update();
    if (role == "state_resolution") return rule.state_resolution();
    if (role == "carry") return rule.context(abi::kCarried);
    if (role == "flag") {
      const Expr flag = rule.flag(name, doc);
      rule.defaults.back() = argument.value("default", false) ? 1 : 0;
      return flag;
    }
    if (role != "hyper") return {};
    constexpr double kInfinity = std::numeric_limits<double>::infinity();
    abi::Range range{.min = argument.value("min", argument.value("above", -kInfinity)),
                     .max = argument.value("max", argument.value("below", kInfinity)),
                     .includes_min = argument.contains("min"),
                     .includes_max = argument.contains("max")};
    const bool is_scheduled = argument["name"] == "lr" || argument["name"] == "weight_decay";
    if (is_scheduled && range.min == 0 && range.includes_min) {
      range.min = gen::kScheduled.min;  // The rule itself never sees a number outside its bounds.
      return max(rule.number(name, argument["default"], range, doc), 0);
    }
    return rule.number(name, argument["default"], range, doc);
  }

  void declare_state(gen::Rule& rule, const Json& state) {
    const Json start = state.value("initial", Json(0.0));
    Expr initial = start.is_number() ? Expr(start.get<double>()) : Expr();
    for (size_t value = 0; value < arguments_.size(); ++value) {
      const Json& argument = arguments_[value];
      if (argument["role"] == "hyper" && argument["name"] == start) initial = scalars_[value];
    }
    const auto sign = state.contains("non_negative") ? gen::Sign::kNonNegative : gen::Sign::kAny;
    moments_[state["name"]] =
        rule.moment(text_at(state, "name"), sign, scalar_result("when", state["name"]), initial);
    if (state.contains("unpacked")) rule.moments.back().min_bits = 16;
    if (state.contains("exact")) rule.moments.back().min_bits = 32;
  }

  [[nodiscard]] Expr scalar_result(const char* role, const Json& name) const {
    for (const Json& result : results_) {
      if (result["role"] == role && result["name"] == name) return scalars_[result["value"]];
    }
    return {};
  }

  void pass_to_kernel(gen::Rule& rule, size_t value) {
    const Expr scalar = scalars_[value];
    if (!scalar.defined() || passed_[value].defined()) return;
    if (Halide::Internal::is_const(scalar)) {
      passed_[value] = scalar.type().is_bool() ? scalar : cast(rule.l2.type(), scalar);
    } else {
      passed_[value] = scalar.type().is_bool() ? rule.per_step(select(scalar, 1, 0)) != 0
                                               : rule.per_step(scalar);
    }
  }

  void update(gen::Element& element) const {
    std::vector<Expr> values = passed_;
    for (size_t value = 0; value < arguments_.size(); ++value) {
      const Json& role = arguments_[value]["role"];
      if (role == "param") values[value] = element.weight;
      if (role == "grad") values[value] = element.grad;
      if (role != "state" && role != "has") continue;
      const gen::Moment moment = moments_.at(arguments_[value]["name"]);
      const Expr zero = cast(element.weight.type(), 0);
      values[value] = role == "has"         ? Halide::Internal::make_bool(element.has(moment))
                      : element.has(moment) ? element[moment]
                                            : zero;
    }
    for (size_t value = arguments_.size(); const Json& operation : operations_) {
      if (!scalars_[value].defined()) values[value] = lower(operation, values);
      ++value;
    }
    for (const Json& result : results_) {
      if (result["role"] == "param") element.weight = values[result["value"]];
      if (result["role"] != "state") continue;
      const gen::Moment moment = moments_.at(result["name"]);
      if (element.has(moment)) element[moment] = values[result["value"]];
    }
  }

  static Expr lower(const Json& operation, const std::vector<Expr>& values) {
    if (operation.contains("bits"))
      return Expr(std::bit_cast<double>(operation["bits"].get<int64_t>()));
    std::vector<Expr> operands;
    for (const size_t operand : operation["operands"]) operands.push_back(values[operand]);
    return lower_operation(operation["name"], operands);
  }

  std::shared_ptr<const Json> source_;
  const Json &arguments_, &operations_, &results_;
  std::vector<Expr> scalars_;  // In f64; undefined for what belongs to an element.
  std::vector<Expr> passed_;   // Those of them that the kernel uses, in its type.
  std::map<std::string, gen::Moment> moments_;
};

}  // namespace

UserRules read_user_rules(const std::vector<std::string>& files) {
  UserRules rules;
  for (const std::string& file : files) {
    for (const std::string& text : run_front_end(file)) {
      const auto source = std::make_shared<const Json>(Json::parse(text));
      const std::string name = source->at("name");
      if (!rules.definitions.emplace(name, RuleBuilder(source)).second) {
        refuse(file, " defines rule '", name, "', which an earlier file does too");
      }
      rules.checksums[name] = packs::checksum_of(text);
    }
  }
  return rules;
}

}  // namespace optim::compiler
