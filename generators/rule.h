// The language that a file in rules/ is written in.
#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "generators/abi.h"
#include "generators/scalars.h"

namespace optim::gen {

using Halide::Expr;

inline constexpr abi::Range kNonNegative{};
// Non-negative, but for rounding: a schedule that should end at 0 can end just under it.
inline constexpr abi::Range kScheduled{.min = -1e-12};
inline constexpr abi::Range kBelowOne{.max = 1};
inline constexpr abi::Range kUpToOne{.max = 1, .includes_max = true};

enum class Sign : uint8_t { kAny, kNonNegative };

// What is divided by the root of a second moment.
enum class Dividend : uint8_t { kGradient, kMoment };

// A handle to one of a rule's state tensors.
struct Moment {
  size_t index;
};

// One element in the middle of its update. Assign to `weight` and to the moments.
struct Element {
  Expr grad;  // Already unscaled, averaged, clipped, negated for `maximize`, and decayed.
  Expr weight;
  std::vector<Expr> moments;

  Expr& operator[](Moment moment) { return moments[moment.index]; }
  [[nodiscard]] bool has(Moment moment) const { return moments[moment.index].defined(); }
};

// Hyperparameters and all that is derived from them are f64. `per_step` moves such a value into
// the element maths, whose type is the kernel's.
class Rule {
 public:
  // A name for the rule, and the defaults that differ under that name.
  struct Preset {
    std::string name;
    std::map<std::string, double> defaults;
  };

  using Definition = std::function<void(Rule&)>;
  Rule(const std::string& name, const Definition& define, Halide::Type element_type);

  Expr number(const char* name, double default_value, abi::Range range, const char* description);
  Expr flag(const char* name, const char* description);
  void require(const Expr& condition, const char* message);
  void preset(Preset preset) { presets.push_back(std::move(preset)); }

  // A moment that exists only `when` holds makes two variants of each kernel. It starts at
  // `initial`, or else at 0. Both may depend on hyperparameters, but not on the step.
  Moment moment(const char* name, Sign sign, const Expr& when = {}, const Expr& initial = {});

  // One number for each parameter that lasts between updates. Each passes it through `advance`,
  // whose result this returns.
  Expr carry(const char* name, double initial, const std::function<Expr(const Expr&)>& advance);

  // Counts from 1.
  [[nodiscard]] Expr step() const { return context(abi::kStep); }
  // Whether the moments in use are still at their initial values.
  [[nodiscard]] Expr first_update() const { return context(abi::kFirstUpdate) != 0; }
  // The relative rounding noise of stored moments; 0 at full width.
  [[nodiscard]] Expr state_resolution() const { return context(abi::kStateResolution); }
  Expr per_step(const Expr& value);

  // As per_step, for an epsilon that has to keep a divisor above zero.
  Expr epsilon(const Expr& eps);
  // The same for one that is added to the root of a sum of squares, which `decay` multiplies at
  // each step. It makes up for the squares that underflow while the dividend does not.
  Expr root_epsilon(const Expr& eps, const Expr& decay, Dividend dividend);

  // Adds `decay` times the weight to the gradient before the update sees it.
  void l2_decay(const Expr& decay) { l2 = per_step(decay); }
  // That, or with the flag `decoupled_weight_decay`, which this declares, AdamW's kind. Returns
  // what the update must multiply the weight by.
  Expr either_decay(const Expr& lr, const Expr& decay);

  void update(std::function<void(Element&)> maths) { apply = std::move(maths); }

  // Asks for a fused kernel in each popular format, for the variant with just these moments.
  void fuse(const std::vector<Moment>& used);

  // Whether options can select just the moments whose bits are set.
  [[nodiscard]] bool has_variant(unsigned variant) const;

  std::vector<Preset> presets;
  std::vector<abi::Hyperparameter> hyperparameters;
  std::vector<double> defaults;
  std::vector<abi::Moment> moments;
  std::vector<Expr> moment_conditions;  // Undefined for a moment that is always used.
  std::vector<Expr> initial_values;
  abi::Carried carried{};
  Expr next_carried{0.0};
  std::vector<const char*> requirements;
  std::vector<Expr> requirement_conditions;
  std::vector<Expr> scalar_values;
  std::vector<unsigned> fused_variants;
  Expr l2;
  std::function<void(Element&)> apply;

  Halide::ImageParam settings{Halide::Float(64), 1, "settings"};
  Halide::ImageParam context{Halide::Float(64), 1, "context"};
  Scalars scalars;

 private:
  Expr declare(const abi::Hyperparameter& hyperparameter, double default_value);
  // `floor` is given the smallest normal number that the maths and the moments both hold.
  Expr per_step_at_least(const Expr& value, const std::function<Expr(double)>& floor);
};

std::map<std::string, Rule::Definition>& rule_definitions() noexcept;

// Each rule's file ends with one of these.
struct RegisterRule {
  RegisterRule(const char* name, void (*define)(Rule&)) noexcept {
    rule_definitions()[name] = define;
  }
};

}  // namespace optim::gen
