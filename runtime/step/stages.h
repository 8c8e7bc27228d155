// The updates that are more than one job: those that take sums, and those of a sparse gradient.
//
// A stage that takes sums writes nothing else, and the last one computes again what it needs. So a
// rule keeps no temporary of a parameter's size, and its results are rounded once.
#pragma once

#include <deque>

#include "runtime/placement/placement.h"
#include "runtime/step/excerpt.h"
#include "runtime/step/matrix_stage.h"
#include "runtime/step/sums.h"

namespace optim {

class Stages {
 public:
  Stages(Options& options, Store& store, const Placement& placement)
      : options_(options), store_(store), placement_(placement) {}

  // Takes over the updates that are not plain, and clears their `needs`. It compiles and allocates
  // what they will use, and writes to no tensor.
  void take(WorkList work, std::span<SlotSet> needs, Window::Phase phase,
            std::span<const double> factors);
  // Likewise, to change the mode of the parameters that have `needs`.
  void take_switch(WorkList work, std::span<const SlotSet> needs);

  // One with no parameters still joins the sums of other processes.
  [[nodiscard]] bool has_work() const;
  // `run_plan` is given each plan, prepared. Then the clocks advance, or the modes change.
  using RunPlan = std::function<void(Plan&)>;
  void run(const RunPlan& run_plan);

  // The most scratch memory that a step holds.
  [[nodiscard]] int64_t plan_bytes() const;

 private:
  [[nodiscard]] Group& group_of(const Update& update) {
    return options_.groups()[update.param->group];
  }

  Update& add(const Work& work, SlotSet needs, const Tensor& grad, double factor);
  [[nodiscard]] Queue* site_of(const Update& update) const;
  void add_excerpt();
  void sort_updates();
  // Calls visit(its first group, its updates) for each rule, in the same order in every process.
  template <typename Visit>
  void for_each_rule(const Visit& visit);

  // With no `run_plan` these only rehearse.
  void run_waves(const RunPlan* run_plan);
  [[nodiscard]] size_t wave_length(std::span<const Update> updates) const;
  void run_wave(const abi::Rule& rule, std::span<Update> wave, const RunPlan* run_plan);
  void run_group(StageGroup stages, std::span<Update> wave, Sums& sums, const RunPlan* run_plan);
  void run_in_slices(const abi::Stage& stage, const Update& update, const RunPlan* run_plan);
  void run_jobs(const RunPlan* run_plan);
  void add_job(const abi::Stage& stage, const Update& update, bool rehearses);
  void advance();

  Options& options_;
  Store& store_;
  const Placement& placement_;
  std::vector<Update> updates_;
  bool switches_ = false;
  std::deque<Excerpt> excerpts_;
  size_t excerpts_used_ = 0;
  Sums sums_, slice_sums_;
  Group::Context common_{};  // What all updates of the present rule have.
  MatrixStage matrix_stage_{options_, store_};
  std::vector<double> joined_;
  Plan plan_{Pass::kSecond};
};

}  // namespace optim
