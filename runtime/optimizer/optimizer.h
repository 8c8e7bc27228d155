// An optimizer: options, parameters and state machines, and the step that brings them together.
//
//   optimizer.cpp    groups, parameters and options
//   check.cpp        everything that can refuse a step, before anything is written
//   measure.cpp      the first pass: accumulate, and take norms
//   decide.cpp       the calls that step, and whether and how much to update
//   update.cpp       the second pass
//   concurrent.cpp   steps that go on after their call
//   state.cpp        slots and master weights as the caller sees them
//   offload.cpp      moving state and weights on request
//   memory_plan.cpp  the bytes that training will take
//   power.cpp        the governor, and the widths that it allows
//   checkpoint.cpp   saving and loading
#pragma once

#include <optional>
#include <string>

#include "runtime/engine/background.h"
#include "runtime/engine/plan.h"
#include "runtime/error.h"
#include "runtime/offload/placement.h"
#include "runtime/options/group.h"
#include "runtime/options/shared_scaler.h"
#include "runtime/state_machines/governor.h"
#include "runtime/state_machines/precision.h"
#include "runtime/state_machines/statistics.h"
#include "runtime/state_machines/window.h"
#include "runtime/tensor/overlap.h"

namespace optim {

namespace checkpoint {
struct Progress;
struct Settings;
}  // namespace checkpoint

using Tensors = std::span<const Tensor>;

inline constexpr int64_t kAllGroups = -1;

// The values of optim_outcome and optim_reason.
enum class Outcome : uint8_t { kApplied, kAccumulated, kSkipped };
enum class Reason : uint8_t { kNone, kInf, kNan, kEmpty };

struct StepResult {
  Outcome outcome = Outcome::kApplied;
  Reason reason = Reason::kNone;
  int64_t param = -1;
  std::optional<double> grad_norm = {};
  double loss_scale = 1;
};

struct MemoryPlan {
  int64_t weights = 0;
  int64_t grads = 0;
  int64_t state = 0;
  int64_t resident = 0;  // The state that is not offloaded, and the frames that stream the rest.

  [[nodiscard]] int64_t total() const { return weights + grads + resident; }
};

class Optimizer {
 public:
  explicit Optimizer(std::string_view rule);

  // Waits for a step that is still under way, or whose outcome is still on a GPU. It comes before
  // every other call, but for advance() and wait_for().
  void settle() {
    if (background_.started()) background_.wait();
    if (ran_ahead_) catch_up();
    spaces_.begin_call();
  }

  int64_t add_group();
  void add_params(int64_t group, std::span<const char* const> names, Tensors params);
  void remove_params(int64_t first);
  void remove_groups(int64_t first);
  void declare_shard(int64_t index, int64_t whole_elements, int64_t replicas);

  void set(int64_t group, std::string_view key, const Value& value);
  void unset(int64_t group, std::string_view key);
  [[nodiscard]] Value get(int64_t group, std::string_view key) const;
  [[nodiscard]] bool is_given(int64_t group, std::string_view key) const;
  void check_options() const;
  // That a call brings one tensor for each parameter.
  void check_count(int64_t tensors) const;

  void step(Tensors params, Tensors grads, double weight);
  void accumulate(Tensors grads, double weight);
  void flush(Tensors params);
  void discard();
  // The halves of step(); with no `grads`, of flush(). `group_norms` may be empty in both.
  void measure(std::optional<Tensors> grads, double weight, std::span<double> group_norms);
  void apply(Tensors params, std::optional<Tensors> grads, std::span<const double> group_norms);
  [[nodiscard]] bool needs_norms() const;
  [[nodiscard]] const StepResult& last_result() const;

  // step() on another thread, for the `chosen` groups or, if there are none, for all.
  void begin_step(Tensors params, Tensors grads, double weight, std::span<const int64_t> chosen,
                  bool sliced);
  // Returns whether the step is over.
  bool advance(double milliseconds);
  void wait_for(int64_t group);

  // These take a parameter's index and a slot's name. An absent `memory` forgets the slot, or moves
  // it to the library.
  void bind_state(int64_t index, std::string_view name, const Tensor& memory);
  void move_state(int64_t index, std::string_view name, const Tensor& memory);
  void read_state(int64_t index, std::string_view name, const Tensor& out) const;
  void write_state(int64_t index, std::string_view name, const Tensor& values);
  void read_master(int64_t index, const Tensor& given, const Tensor& master) const;
  void write_master(int64_t index, const Tensor& weight, const Tensor& master);
  [[nodiscard]] bool next_step_uses(const Param& param, size_t slot) const {
    if (param.accumulators().has(slot)) return window_.next() != Phase::kDirect;
    return store_.slots_of_update(param, options_of(param)).has(slot);
  }

  void prefetch(std::span<const int64_t> indices);
  void evict(std::span<const int64_t> indices);
  void park(int64_t index, const Tensor& weight);
  void fetch(int64_t index, const Tensor& weight);
  void declare_frozen(std::span<const int64_t> indices, int64_t other_bytes);
  [[nodiscard]] MemoryPlan plan_memory() const;
  [[nodiscard]] int64_t plan_headroom(int64_t budget, int64_t item_bytes) const;

  // NaN is no reading.
  void report_power(double watts);
  void check_governed() const;

  void reset_statistics();

  void save(const char* path) const;
  void load(const char* path);
  void load_options(const char* path);
  [[nodiscard]] std::string settings() const;
  void load_settings(std::string_view json);
  [[nodiscard]] std::string progress() const;
  void set_progress(std::string_view json);
  // That no load or step has failed after it began to overwrite the state.
  void check_whole() const;

  [[nodiscard]] const abi::Rule& rule() const { return *rule_; }
  [[nodiscard]] const Schema& schema() const { return Schema::of(*rule_); }
  [[nodiscard]] const std::vector<Group>& groups() const { return groups_; }
  [[nodiscard]] const Group& options_of(const Param& param) const { return groups_[param.group]; }
  [[nodiscard]] const Param& param(int64_t index) const {
    return item_at(store_.params(), index, "parameter");
  }
  [[nodiscard]] const Store& store() const { return store_; }
  [[nodiscard]] const Placement& placement() const { return placement_; }
  [[nodiscard]] Spaces& spaces() { return spaces_; }
  [[nodiscard]] const Window& window() const { return window_; }
  [[nodiscard]] const Statistics& statistics() const { return statistics_; }
  [[nodiscard]] const Governor& governor() const { return governor_; }
  [[nodiscard]] int64_t other_weight_bytes() const { return other_weight_bytes_; }
  [[nodiscard]] const SharedScaler& scaler() const { return scaler_; }
  [[nodiscard]] SharedScaler& scaler() { return scaler_; }

 private:
  using Phase = Window::Phase;
  class Busy;

  // What the first pass found.
  struct Measurement {
    enum class Stage : uint8_t { kNone, kStarted, kTaken };

    Stage stage = Stage::kNone;
    bool given_out = false;      // If so, apply() must be given norms back.
    std::vector<size_t> params;  // That of each job.
    std::vector<double> group_factors, group_norms;
    int64_t culprit = -1;  // The first parameter with an inf or a NaN.
    Reason reason = Reason::kNone;
    double loss_scale = 1;
  };

  // An update that was queued before its outcome was known.
  struct Advance {
    size_t param;
    Clock before, after;
  };

  Param& mutable_param(int64_t index) { return const_cast<Param&>(param(index)); }

  void check_group(int64_t group) const;
  void check_has_params() const;
  // What a call does besides updating, or in place of it.
  enum class Effect : uint8_t { kNone, kAdds, kSkips };
  void check_call(std::optional<Tensors> params, std::optional<Tensors> grads, Phase phase,
                  Effect effect);
  void check_were_measured(Tensors grads) const;
  void check_scaled(Tensors grads) const;
  void check_norms_are_whole(Phase phase) const;
  void check_group_count(size_t count) const;
  void check_slots(const Param& param, const Queue* home, bool updates, bool accumulates) const;
  void check_overlap(Tensors params, Tensors grads);
  static void check_weight(double weight);
  static void check_shape(const Param& param, const Tensor& tensor, const char* role);
  static void check_matches(const Param& param, const Tensor& weight);
  static void check_gradient(const Param& param, const Queue* home, const Tensor& grad);
  static void check_master(const Param& param, const Tensor& weight, const Tensor& master);

  [[nodiscard]] double unscale(const Group& group) const;
  // Turns what window_gradient() holds into the unscaled mean or sum.
  [[nodiscard]] double window_factor(const Group& group) const;
  // What the window's gradient for this parameter is read from; absent if it has none.
  [[nodiscard]] Tensor window_gradient(size_t index, Tensors grads, Phase phase) const;
  void begin_measurement();
  Job& add_measuring_job(size_t index, const abi::Operation& operation, const Tensor& first);
  void make_room_to_add(Tensors grads, Phase phase);
  void plan_addition(Tensors grads, double weight, Phase phase, bool with_norms);
  void plan_norms(Tensors grads, Phase phase);
  void run_first_pass(bool with_norms);
  void take_in(Tensors grads, double weight, Phase phase, bool with_norms);
  void close_window(bool with_norms);
  void collect_norms();

  void conclude(Tensors params, Tensors grads);
  void conclude_or_undo(Tensors params, Tensors grads);
  bool decide_on_device(Tensors grads);
  [[nodiscard]] bool may_run_ahead(Tensors grads) const;
  [[nodiscard]] StepResult judge(bool weightless) const;
  [[nodiscard]] double global_clip() const;
  void record(const StepResult& result);
  void catch_up();

  void update(Tensors params, Tensors grads, bool gated);
  void plan_updates(Tensors params, Tensors grads, bool gated, int64_t group);
  void plan_update(size_t index, const Tensor& weight, const Tensor& grad,
                   std::optional<double> global_clip);
  // If a GPU or a disk fails in the middle, nobody knows what has been written.
  void run_or_break(Plan& plan);

  void move_to_library(Param& param, size_t slot);
  // Brings the governor up to date with the options, and the groups with the governor.
  void govern();
  void settle_precision();
  void configure_window();
  void release_idle_accumulators();
  // Each Param::wish. wish_for() returns them as they were.
  using Wishes = std::vector<int64_t>;
  Wishes wish_for(std::span<const int64_t> indices, bool resident);
  void grant_or_go_back_to(const Wishes& before);
  void restore(const checkpoint::Progress& progress);
  void restore(const checkpoint::Settings& saved, std::vector<Group> groups);
  void inherit(const std::vector<Value>& options, std::vector<Group> groups);
  void restore(const Governor::State& governor);

  Spaces spaces_;  // First, since all that follows may hold memory there.
  const abi::Rule* rule_;
  Group defaults_;  // For new groups. It also holds the options of the whole optimizer.
  std::vector<Group> groups_;
  Store store_;
  Placement placement_{spaces_, store_, defaults_};

  SharedScaler scaler_;
  Window window_;
  Precision precision_;
  Governor governor_;
  Statistics statistics_;

  Measurement measurement_;
  std::optional<StepResult> last_result_;
  bool ran_ahead_ = false;
  std::vector<Advance> advances_;
  std::vector<abi::Clipping> clippings_;
  bool accumulators_idle_ = false;
  int64_t wishes_ = 0;
  int64_t other_weight_bytes_ = 0;
  const char* damage_ = nullptr;  // What broke off while it was writing.
  Plan first_pass_, second_pass_;
  OverlapCheck overlap_;
  Background background_;  // Last, so that its work ends before anything is destroyed.
};

}  // namespace optim
