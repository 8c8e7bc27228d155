#include "runtime/options/schema.h"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <mutex>
#include <set>

#include "runtime/error.h"
#include "runtime/fork.h"
#include "runtime/platform/file.h"

namespace optim {
namespace {

using namespace std::string_view_literals;

constexpr abi::Range kFlag{.max = 1, .includes_max = true};
constexpr abi::Range kPositive{.includes_min = false};
constexpr abi::Range kCount{.min = 1, .max = 1e12, .includes_max = true};
constexpr abi::Range kScale{.min = 0x1p-126, .max = 0x1p127, .includes_max = true};

constexpr size_t kMaxPathBytes = 4095;

std::string describe_accepted(const Option& option) {
  if (option.type == Type::kBool) return "true or false";
  std::vector<std::string> parts;
  const abi::Range& range = option.range;
  if (option.type != Type::kWord && option.choices.empty()) {
    parts.push_back(concat(option.type == Type::kInt ? "an integer in " : "a number in ",
                           range.includes_min ? '[' : '(', range.min, ", ", range.max,
                           range.includes_max ? ']' : ')'));
  }
  for (const int64_t choice : option.choices) parts.push_back(concat(choice));
  for (const std::string_view word : option.words) parts.push_back(to_string(word));
  if (option.takes_path()) parts.push_back(concat("a path of 1 to ", kMaxPathBytes, " bytes"));
  if (type_of(option.default_value) == Type::kNone) parts.emplace_back("none");

  std::string text = parts[0];
  for (size_t i = 1; i < parts.size(); ++i)
    text += (i + 1 < parts.size() ? ", " : " or ") + parts[i];
  return text;
}

bool in_range(const abi::Range& range, double number) {
  return (number > range.min || (range.includes_min && number == range.min)) &&
         (number < range.max || (range.includes_max && number == range.max));
}

// As config files and command lines spell it, or as a limit that nothing reaches.
bool means_none(const Option& option, const Value& value) {
  if (const auto* word = std::get_if<std::string_view>(&value)) {
    return !option.takes_path() && (*word == "none" || *word == "None");
  }
  const std::string_view key = option.key;
  const bool is_limit = key.starts_with("max_") || key == "memory_budget";
  return type_of(value) == Type::kNone || (is_limit && number_of(value) == INFINITY);
}

// Such as 2.5e8.
bool is_whole(const Value& value) {
  const auto* number = std::get_if<double>(&value);
  return number != nullptr && *number == std::trunc(*number) && std::abs(*number) < 0x1p63;
}

}  // namespace

std::vector<Option> common_options() {
  using enum Scope;
  using enum Type;
  const Value none;
  // clang-format off
  return {
      {"maximize", "Climb the gradient instead of descending it.", kGroup, kBool, false, kFlag},
      {"max_group_norm", "Clip by the L2 norm of this group alone.", kGroup, kFloat, none, kPositive},
      {"max_grad_value", "Clamp each element, after any clipping by norm.", kGroup, kFloat, none, kPositive},
      {"loss_scaled", "Whether this group's gradients carry the loss scale.", kGroup, kBool, true, kFlag},
      {"state_bits", "Width of the moments.", kGroup, kInt, int64_t{32}, {4, 32, true, true}, {32, 16, 8, 4}},
      {"min_quantized_size", "Tensors with fewer elements keep full-width moments.", kGroup, kInt, int64_t{4096}},
      {"master_bits", "Precision kept for a 16-bit weight.", kGroup, kInt, int64_t{32}, {16, 32, true, true}, {32, 24, 16}},
      {"max_grad_norm", "Clip by the global L2 norm (max_group_norm clips one group).", kOptimizer, kFloat, none, kPositive},
      {"skip_nonfinite", "Check for inf and NaN even without clipping or loss scaling.", kOptimizer, kBool, false, kFlag},
      {"accumulation_steps", "Every Nth step updates; the others only accumulate.", kOptimizer, kInt, int64_t{1}, kCount},
      {"accumulation_mode", "How a window's gradients combine.", kOptimizer, kWord, "mean"sv, {0, 0}, {}, {"mean", "sum"}},
      {"seed", "Key of the stochastic rounding.", kOptimizer, kInt, int64_t{0}},
      {"loss_scale", "What gradients arrive multiplied by.", kScaler, kFloat, none, kScale, {}, {"dynamic"}},
      {"init_scale", "Where a dynamic scale starts.", kScaler, kFloat, 65536.0, kScale},
      {"growth_factor", "Multiplies the scale after growth_interval clean steps.", kScaler, kFloat, 2.0, {.min = 1, .includes_min = false}},
      {"backoff_factor", "Multiplies the scale after an overflow.", kScaler, kFloat, 0.5, {.max = 1, .includes_min = false}},
      {"growth_interval", "Clean steps between growths.", kScaler, kInt, int64_t{2000}, kCount},
      {"min_scale", "The floor of a dynamic scale.", kScaler, kFloat, 0x1p-24, kScale},
      {"max_scale", "The ceiling of a dynamic scale.", kScaler, kFloat, 0x1p127, kScale},
      {"adaptive_interval", "Fit growth_interval to the recent overflow rate.", kScaler, kBool, false, kFlag},
      {"power_budget", "Watts within which a governor keeps training, by narrowing the state.", kOptimizer, kFloat, none, {.max = 1e12, .includes_min = false, .includes_max = true}},
      {"init_bits", "The width at which the governor starts.", kOptimizer, kInt, int64_t{16}, {4, 16, true, true}, {16, 8, 4}},
      {"watts_per_byte", "With no reading, the estimate for each byte that an update moves.", kOptimizer, kFloat, none, kPositive},
      {"offload", "Where state lives between steps.", kOptimizer, kWord, none, {0, 0}, {}, {"cpu", "disk"}},
      {"offload_dir", "The folder for state on disk.", kOptimizer, kWord, none, {0, 0}},
      {"memory_budget", "Bytes that the optimizer may hold in its parameters' own memory.", kOptimizer, kInt, none},
      {"min_offload_bytes", "Smaller slots are the last to be offloaded.", kOptimizer, kInt, int64_t{1} << 20},
      {"offload_state", "Whether moments may be offloaded.", kOptimizer, kBool, true, kFlag},
      {"offload_accumulators", "Whether accumulated gradients may be offloaded.", kOptimizer, kBool, true, kFlag},
      {"offload_master", "Whether the low bits of 16-bit weights may be offloaded.", kOptimizer, kBool, true, kFlag},
      {"offload_overlap", "Transfer while kernels run.", kOptimizer, kBool, true, kFlag},
      {"pin_memory", "Page-lock a GPU's state on the host.", kOptimizer, kBool, true, kFlag},
      {"offload_compute", "Who updates a GPU's parameters whose state is offloaded.", kOptimizer, kWord, "device"sv, {0, 0}, {}, {"device", "host"}},
      {"capturable", "Keep the counts and the scaler on a CUDA device, so that a graph can replay steps.", kOptimizer, kBool, false, kFlag},
  };
  // clang-format on
}

const std::string& kept_forever(std::string_view text) {
  const std::lock_guard lock(tables_mutex());
  static auto& texts = *new std::set<std::string>;
  return *texts.emplace(text).first;
}

Value Option::admit(const Value& value) const {
  const Type given = type_of(value);
  if (type_of(default_value) == Type::kNone && means_none(*this, value)) return {};
  if (type == Type::kInt && is_whole(value)) return admit(static_cast<int64_t>(number_of(value)));
  if (given == Type::kWord) {
    const auto text = std::get<std::string_view>(value);
    if (takes_path() && !text.empty() && text.size() <= kMaxPathBytes) {
      return std::string_view(kept_forever(platform::absolute_path(text)));
    }
    const auto word = std::ranges::find(words, text);
    if (word != words.end()) return *word;
  }
  const double number = number_of(value, NAN);
  if (type != Type::kWord && (given == type || given == Type::kInt) && in_range(range, number)) {
    if (type == Type::kBool) return number != 0;
    if (type == Type::kFloat) return number;
    if (choices.empty() || std::ranges::count(choices, std::get<int64_t>(value)) > 0) return value;
  }
  refuse(key, " must be ", accepts, ", not ", to_string(value));
}

Schema::Schema(const abi::Rule& rule) : rule_name_(rule.name), options_(common_options()) {
  for (size_t i = 0; const auto& [name, description, is_flag, range] : rule.hyperparameters) {
    const double initial = rule.defaults[i++];
    options_.push_back({name, description, Scope::kGroup, is_flag ? Type::kBool : Type::kFloat,
                        is_flag ? Value(initial != 0) : Value(initial), range});
  }
  for (Option& option : options_) option.accepts = describe_accepted(option);
}

const Schema& Schema::of(const abi::Rule& rule) {
  // A list that only grows, so it needs no lock, and an optimizer may outlive this file's statics.
  // The copies of a rule that the registry makes share its name's address.
  struct Entry {
    Schema schema;
    const Entry* next;
  };
  static std::atomic<const Entry*> first;
  for (const Entry* entry = first; entry != nullptr; entry = entry->next) {
    if (entry->schema.rule_name_ == rule.name) return entry->schema;
  }
  auto* added = new Entry{Schema(rule), first};
  while (!first.compare_exchange_weak(added->next, added)) {
  }
  return added->schema;
}

size_t Schema::find(std::string_view key) const {
  const auto found = std::ranges::find(options_, key, &Option::key);
  if (found != options_.end()) return found - options_.begin();
  refuse(rule_name_, " has no option '", key, "'; it has ", list_of(options_, &Option::key));
}

std::vector<Value> Schema::defaults() const {
  std::vector<Value> values(options_.size());
  std::ranges::transform(options_, values.begin(), &Option::default_value);
  return values;
}

double number_of(const Value& value, double otherwise) {
  if (const auto* number = std::get_if<double>(&value)) return *number;
  if (const auto* integer = std::get_if<int64_t>(&value)) return static_cast<double>(*integer);
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? 1 : 0;
  return otherwise;
}

std::string to_string(const Value& value) {
  switch (type_of(value)) {
    case Type::kNone:
      return "none";
    case Type::kBool:
      return std::get<bool>(value) ? "true" : "false";
    case Type::kInt:
      return concat(std::get<int64_t>(value));
    case Type::kFloat: {
      const double number = std::get<double>(value);
      return concat(number, number == std::trunc(number) && std::abs(number) < 1e12 ? ".0" : "");
    }
    default:
      return concat('"', std::get<std::string_view>(value), '"');
  }
}

}  // namespace optim
