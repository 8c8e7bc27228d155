#include "generators/stages.h"

#include <bit>

#include "runtime/error.h"

namespace optim::gen {
namespace {

namespace ir = Halide::Internal;

// The inputs that some expressions use, and the sums that they use through scalars.
class Uses final : public ir::IRGraphVisitor {
 public:
  explicit Uses(const Rule& rule) : rule_(rule) {}

  using IRGraphVisitor::include;
  unsigned inputs = 0, totals = 0;

  static Expr input(Halide::Type type, int index) {
    return ir::Variable::make(type, concat(kPrefix, index));
  }

 private:
  using IRGraphVisitor::visit;
  static constexpr std::string_view kPrefix = "input";

  void visit(const ir::Variable* variable) override {
    if (variable->name.starts_with(kPrefix)) {
      inputs |= 1U << std::stoi(variable->name.substr(kPrefix.size()));
    }
    if (const Expr value = rule_.value_of(variable->name); value.defined()) include(value);
  }

  void visit(const ir::Call* call) override {
    if (call->name != Halide::Func(rule_.context).name()) return IRGraphVisitor::visit(call);
    const int64_t index = ir::as_const_int(call->args[0]).value_or(0);
    if (index >= abi::kTotals) totals |= 1U << (index - abi::kTotals);
  }

  const Rule& rule_;
};

Element element_of(const std::vector<Expr>& inputs, unsigned variant) {
  const auto from = [&](int first, int end) {
    return std::vector(inputs.begin() + first, inputs.begin() + end);
  };
  return {inputs[abi::kGradient], inputs[abi::kWeight], from(abi::kMoments, abi::kSums),
          from(abi::kSums, kInputs), ~variant};
}

// Finds what the form reads and writes, and returns the sums that it uses.
unsigned trace(Form& form) {
  const std::vector<Expr> before = placeholders(form.rule), after = form.apply(before);
  Uses uses(form.rule);
  for (size_t i = 0; i < after.size(); ++i) {
    if (i < kInputs && after[i].same_as(before[i])) continue;
    if (i < kInputs) form.writes |= 1U << i;
    uses.include(after[i]);
  }
  // A gradient is decayed by its weight, and a job takes its shape from some operand.
  const bool decays = (uses.inputs >> abi::kGradient & 1) != 0 && !ir::is_const(form.rule.l2);
  form.reads = uses.inputs | (decays || (uses.inputs | form.writes) == 0 ? 1U << abi::kWeight : 0);
  return uses.totals | uses.inputs >> abi::kSums;
}

}  // namespace

std::vector<Expr> placeholders(const Rule& rule) {
  std::vector<Expr> inputs(kInputs);
  for (int i = 0; i < kInputs; ++i) inputs[i] = Uses::input(rule.l2.type(), i);
  return inputs;
}

std::vector<int> Form::operands() const {
  std::vector<int> all;
  for (unsigned rest = inputs(); rest != 0; rest &= rest - 1) all.push_back(std::countr_zero(rest));
  return all;
}

Extent Form::extent_of(int input) const {
  if (input >= abi::kSums) return rule.sums[input - abi::kSums];
  return input >= abi::kMoments ? rule.moments[input - abi::kMoments].extent : Extent::kElement;
}

std::vector<Expr> Form::apply(const std::vector<Expr>& inputs) const {
  Element element = element_of(inputs, variant);
  std::vector<Expr> results = inputs;
  for (const Formula& term : stage.terms) {
    Element own = element;
    results.push_back(term(own));
  }
  if (stage.update) stage.update(element);
  results[abi::kWeight] = element.weight;
  std::ranges::copy(element.moments, results.begin() + abi::kMoments);
  return results;
}

unsigned optional_moments(const Rule& rule, const Rule::Stage& stage) {
  unsigned conditional = 0;
  for (size_t i = 0; i < rule.moments.size(); ++i) {
    if (rule.moment_conditions[i].defined()) conditional |= 1U << i;
  }
  // It may ask for one only when another is there, or is not.
  unsigned asked_for = 0;
  for (const unsigned variant : {~0U, ~conditional}) {
    Element element = element_of(placeholders(rule), variant);
    for (const Formula& term : stage.terms) term(element);
    if (stage.update) stage.update(element);
    asked_for |= element.asked_for;
  }
  return asked_for & conditional;
}

std::map<unsigned, Form> forms_of(const Rule& rule, const Rule::Stage& stage) {
  const unsigned optional = optional_moments(rule, stage), all = (1U << rule.moments.size()) - 1;
  std::map<unsigned, Form> forms;
  for (unsigned present = 0; present <= optional; ++present) {
    if ((present & ~optional) != 0) continue;
    Form form{rule, stage, (all & ~optional) | present, 0, 0};
    trace(form);
    forms.emplace(present, form);
  }
  return forms;
}

unsigned sums_used(const Rule& rule, const Rule::Stage& stage) {
  unsigned used = 0;
  for (auto& [present, form] : forms_of(rule, stage)) used |= trace(form);
  return used;
}

size_t most_operands(const Rule& rule, const Rule::Stage& stage) {
  size_t most = 0;
  for (const auto& [present, form] : forms_of(rule, stage)) {
    most = std::max(most, form.operands().size() + stage.terms.size());
  }
  return most;
}

}  // namespace optim::gen
