// The language that a file in rules/ is written in.
#pragma once

#include <Halide.h>

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "generators/abi.h"
#include "generators/scalars.h"

namespace optim::gen {

using abi::Extent;
using Halide::Expr;

inline constexpr abi::Range kNonNegative{};
// Non-negative, but for rounding: a schedule that should end at 0 can end just under it.
inline constexpr abi::Range kScheduled{.min = -1e-12};
inline constexpr abi::Range kPositive{.includes_min = false};
inline constexpr abi::Range kBelowOne{.max = 1};
inline constexpr abi::Range kUpToOne{.max = 1, .includes_max = true};

// For Rule::optional(), where no other number has a meaning.
inline constexpr double kNotGiven = -1;

enum class Sign : uint8_t { kAny, kNonNegative };

// What is divided by the root of a second moment.
enum class Dividend : uint8_t { kGradient, kMoment };

// Handles to one of a rule's state tensors, to a sum that is no scalar, and to a carried number.
struct Moment {
  size_t index;
};
struct Sum {
  size_t index;
};
struct Carried {
  size_t index;
  Expr value;  // Before the update.
};

// See floor.h. The second is at least `factor` times the square of the first, and 0 turns that off.
struct Floor {
  Moment first, second;
  Expr factor;
};

// One element in the middle of a stage. Assign to `weight` and to the moments. A stage over rows
// has a row for its element, and so on. What has a larger extent is repeated.
struct Element {
  Expr grad;  // Already unscaled, averaged, clipped, negated for `maximize`, and decayed.
  Expr weight;
  std::vector<Expr> moments, sums;
  unsigned absent = 0, asked_for = 0;  // A bit for each moment.

  Expr& operator[](Moment moment) { return moments[moment.index]; }
  [[nodiscard]] Expr operator[](Sum sum) const { return sums[sum.index]; }
  bool has(Moment moment) {
    asked_for |= 1U << moment.index;
    return (absent >> moment.index & 1) == 0;
  }
};

using Update = std::function<void(Element&)>;
// It gets an element of its own, and what it assigns is not stored.
using Formula = std::function<Expr(Element&)>;

inline Expr square(const Expr& x) { return x * x; }

// What a rule would subtract from the weight, and something with that sign.
struct Proposal {
  Expr direction, step;
};

// Hyperparameters and all that is derived from them are f64. `per_step` moves such a value into
// the element maths, whose type is the kernel's. Stages run in the order of their declarations.
class Rule {
 public:
  // A name for the rule, and the defaults that differ under that name.
  struct Preset {
    std::string name;
    std::map<std::string, double> defaults;
  };

  struct Stage {
    Extent over;
    Expr when;      // Undefined for always.
    Update update;  // Or else it has `terms`, of the sums from `first_sum` on.
    std::vector<Formula> terms = {};
    size_t first_sum = 0;
  };

  using Definition = std::function<void(Rule&)>;
  Rule(const std::string& name, const Definition& define, Halide::Type element_type,
       bool may_have_4_bits = true);

  // ---- Options

  Expr number(const char* name, double default_value, abi::Range range, const char* description);
  // Its default is none, for which this gives `none`. That is out of the range.
  Expr optional(const char* name, double none, abi::Range range, const char* description);
  Expr flag(const char* name, const char* description, bool default_value = false);
  // One of these words, which spaces separate. It gives that one's place, or 0 for none.
  Expr word(const char* name, const char* words, const char* description);
  // For the option that was declared last: all groups of this rule must have the same value.
  Expr shared(const Expr& option) {
    hyperparameters.back().is_shared = true;
    return option;
  }
  void require(const Expr& condition, const char* message);
  void preset(Preset preset) { presets.push_back(std::move(preset)); }

  // ---- State

  // A moment that exists only `when` holds makes two forms of each stage that asks for it. It
  // starts at `initial`, or else at 0. Both may depend on hyperparameters, but not on the step.
  Moment moment(const char* name, Sign sign, const Expr& when = {}, const Expr& initial = {});
  // One for each row or column of a matrix, at full width. Vectors lack it.
  Moment factor(const char* name, Extent extent, bool drops_axis);
  // One that is kept as precisely as the master weight.
  Moment weight_copy(const char* name);

  // Keeps it at that width under a smaller state_bits. `bits` may depend on hyperparameters. A
  // signed moment that decays slowly gets the width that it needs without this.
  void keep_wide(Moment moment, const Expr& bits) { asked_bits[moment.index] = bits; }

  // A number that lasts between updates. advance() sets it for the next, and returns `next`.
  Carried carry(const char* name, double initial,
                abi::Carried::Kind kind = abi::Carried::Kind::kOwn);
  Expr advance(const Carried& number, const Expr& next) {
    return next_carried[number.index] = next;
  }
  // Both at once.
  Expr carry(const char* name, double initial, const std::function<Expr(const Expr&)>& next);

  // ---- Scalars

  // Counts from 1.
  [[nodiscard]] Expr step() const { return context(abi::kStep); }
  // Whether the moments in use are still at their initial values.
  [[nodiscard]] Expr first_update() const { return context(abi::kFirstUpdate) != 0; }
  // The relative rounding noise of stored moments; 0 at full width.
  [[nodiscard]] Expr state_resolution() const { return context(abi::kStateResolution); }
  // Whether the parameter has two axes or more. Only a rule with a factor() is told.
  [[nodiscard]] Expr is_matrix() const { return context(abi::kIsMatrix) != 0; }
  // These two are for a step that takes sums. The first is that of f32, or for f64 weights of f64.
  [[nodiscard]] Expr machine_epsilon() const { return context(abi::kMachineEpsilon); }
  [[nodiscard]] Expr elements_in(Extent extent) const;
  Expr per_step(const Expr& value);
  // What per_step was given for the variable of that name, if anything.
  [[nodiscard]] Expr value_of(const std::string& scalar) const;

  // As per_step, for an epsilon that has to keep a divisor above zero.
  Expr epsilon(const Expr& eps);
  // The same for one that is added to the root of a sum of squares, which `decay` multiplies at
  // each step. It makes up for the squares that underflow while the dividend does not.
  Expr root_epsilon(const Expr& eps, const Expr& decay, Dividend dividend);

  // Adds `decay` times the weight to the gradient before any stage sees it.
  void l2_decay(const Expr& decay);
  // That, or with the flag `decoupled_weight_decay`, which this declares, AdamW's kind. Returns
  // what the update must multiply the weight by.
  Expr either_decay(const Expr& lr, const Expr& decay);

  // ---- Stages

  void update(Update maths, Extent over = Extent::kElement);
  // Sums of one extent that do not need each other share a stage. With `over` the same as `into`
  // there is one term, which is then computed once for all the elements that use it.
  Sum sum(Extent into, Formula term, Extent over = Extent::kElement);
  // A sum over kTensor or kAll, which is a scalar.
  Expr total(Extent into, Formula term);

  // The matrix stage: each matrix of these terms is replaced by one whose singular values are near
  // 1. It declares the options of abi::MatrixOption, and is the rule's only sum. Rows and columns
  // are then those of one such matrix.
  Sum orthogonalized(Formula term);

  // The stages that `declare` declares run only where the condition holds. It depends on no sum,
  // and on the step only in a rule that takes one.
  void when(const Expr& condition, const std::function<void()>& declare);

  // `weight = shrink * weight - step`. With the flag `cautious` (Liang et al., 2024), which this
  // declares, steps against their gradients are left out, and the rest make up for them.
  void update_with_caution(const Expr& shrink, const std::function<Proposal(Element&)>& propose);

  // For a rule that is evaluated at other weights than it trains. `declare` declares the one update
  // that goes from either to the other, and is told whether the weights are now for evaluation.
  void has_modes(const std::function<void(const Expr& evaluating)>& declare);

  // It takes sparse gradients. Unless it `is_lazy`, the other rows get a gradient of zero.
  void takes_sparse(const Expr& is_lazy);

  // Asks for a fused kernel of the last stage in each popular format, with just these moments.
  void fuse(const std::vector<Moment>& used);

  std::vector<Preset> presets;
  std::vector<abi::Hyperparameter> hyperparameters;
  std::vector<double> defaults;
  std::vector<abi::Moment> moments;
  std::vector<Expr> moment_conditions;  // Undefined for a moment that is always used.
  std::vector<Expr> initial_values;
  std::vector<Expr> asked_bits;
  std::vector<abi::Carried> carried;
  std::vector<Expr> next_carried;
  std::vector<Extent> sums;
  std::vector<const char*> requirements;
  std::vector<Expr> requirement_conditions;
  std::vector<Expr> scalar_values;
  std::vector<unsigned> fused_variants;
  std::vector<Stage> stages;
  int mode_switch = -1, matrix_options = -1;
  Expr sparse{static_cast<int>(abi::Sparse::kRefused)};
  Expr l2;
  std::optional<Floor> floor;

  Halide::ImageParam settings{Halide::Float(64), 1, "settings"};
  Halide::ImageParam context{Halide::Float(64), 1, "context"};
  Scalars scalars;

 private:
  Expr declare(const abi::Hyperparameter& hyperparameter, double default_value);
  // `least` is given the smallest normal number that the maths and the moments both hold.
  Expr per_step_at_least(const Expr& value, const std::function<Expr(double)>& least);
  [[nodiscard]] bool can_join_last_stage(const Stage& stage) const;

  Expr when_;
};

std::map<std::string, Rule::Definition>& rule_definitions() noexcept;

// Each rule's file ends with one of these.
struct RegisterRule {
  RegisterRule(const char* name, void (*define)(Rule&)) noexcept {
    rule_definitions()[name] = define;
  }
};

}  // namespace optim::gen
