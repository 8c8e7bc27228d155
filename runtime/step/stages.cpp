#include "runtime/step/stages.h"

#include <cfloat>
#include <map>

#include "runtime/engine/convert.h"
#include "runtime/step/join.h"
#include "runtime/step/shared_numbers.h"
#include "runtime/step/slices.h"

namespace optim {
namespace {

// On the host, tensors of about so many elements together go through all stages before the next
// do, and so are still in the cache for the later ones.
constexpr int64_t kWaveElements = int64_t{3} << 20;

// As its sums see it, or else as its matrix stage does.
Matrices whole_of(const Param& param, const Group& group) {
  if (!param.rule().takes_matrices()) return Matrices::of(param.whole_shape());
  const auto [count, splits, rows, columns] = group.matrices().stack_of(param.whole_shape());
  return {count * splits, rows, columns};
}

}  // namespace

// ---- Listing the updates

// Rows, columns, their sums and matrices stay beside the weight.
Queue* Stages::site_of(const Update& update) const {
  const Param& param = *update.param;
  bool on_host = placement_.computes_on_host() && !(param.offloaded & update.needs).empty() &&
                 !param.is_factored && !param.rule().takes_matrices() &&
                 update.grad.rows == nullptr && update.weight.strides == nullptr &&
                 update.grad.strides == nullptr;
  for (const size_t slot : update.needs) on_host &= param.slots[slot].tensor().strides == nullptr;
  return on_host ? nullptr : param.home;
}

Update& Stages::add(const Work& work, SlotSet needs, const Tensor& grad, double factor) {
  Param& param = store_.params()[work.param];
  Group& group = options_.groups()[param.group];
  const bool is_wide = param.format == Format::kF64;
  const Matrices whole = whole_of(param, group);
  Group::Context context = store_.context_of(param, group, needs);
  context[abi::kMachineEpsilon] = is_wide ? DBL_EPSILON : FLT_EPSILON;
  // A mean over nothing is then 0, and leaves no NaN in an empty matrix's rows or columns.
  const auto divisor = [](int64_t count) { return std::max(static_cast<double>(count), 1.0); };
  context[abi::kElements] = divisor(whole.elements());
  context[abi::kRows] = divisor(whole.rows);
  context[abi::kColumns] = divisor(whole.columns);
  Update& update = updates_.emplace_back(Update{
      .param = &param,
      .needs = needs,
      .weight = work.weight,
      .grad = grad,
      .slots = param.slots,
      .matrices = Matrices::of(param.shape),
      .site = nullptr,
      // Processes exchange a matrix stage's terms, and need not agree on their gradients' format.
      .sum_format = is_wide || (grad.format == Format::kF64 && !param.rule().takes_matrices())
                        ? Format::kF64
                        : Format::kF32,
      .factor = factor,
      .random_key = random_key_of(param, options_),
      .variant = group.choice(param.is_factored).variant,
      .stages = static_cast<unsigned>(group.prepared_at(context)[abi::kStages]),
      .context = context});
  update.site = site_of(update);
  return update;
}

// Of the last update. If the other rows change too, all get a gradient of zero, and the excerpt
// then replaces its own.
void Stages::add_excerpt() {
  if (excerpts_used_ == excerpts_.size()) excerpts_.emplace_back();
  Excerpt& excerpt = excerpts_[excerpts_used_++];
  Update whole = updates_.back();
  excerpt.gather(updates_.back());
  if (group_of(whole).choice(whole.param->is_factored).sparse != abi::Sparse::kAllRows) return;
  whole.grad = excerpt.zeros_like(whole.weight);
  updates_.push_back(whole);
}

void Stages::sort_updates() {
  const auto key = [&](const Update& update) {
    const auto order = update.rule().takes_matrices() ? matrix_stage_.order_of(*update.param)
                                                      : MatrixStage::Order();
    return std::tuple(&update.rule(), order, update.param);
  };
  if (!std::ranges::is_sorted(updates_, {}, key)) std::ranges::sort(updates_, {}, key);
}

template <typename Visit>
void Stages::for_each_rule(const Visit& visit) {
  const auto rule_of = [](const Update& update) { return &update.rule(); };
  for (size_t number = 0; Group& group : options_.groups()) {
    if (options_.first_group_of(group.rule()) != number++) continue;
    visit(group, std::span<Update>(std::ranges::equal_range(updates_, &group.rule(), {}, rule_of)));
  }
}

void Stages::take(WorkList work, std::span<SlotSet> needs, Window::Phase phase,
                  std::span<const double> factors) {
  updates_.clear();
  excerpts_used_ = 0;
  switches_ = false;
  for (const Work& each : work) {
    const Param& param = store_.params()[each.param];
    const Tensor& grad = window_gradient(param, each, phase);
    if (needs[each.param].empty() || is_plain(param, options_.groups()[param.group], grad))
      continue;
    add(each, std::exchange(needs[each.param], {}),
        grad.rows != nullptr ? param.sparse->tensor() : grad, factors[each.param]);
    if (grad.rows != nullptr) add_excerpt();
  }
  sort_updates();
  run_waves(nullptr);
}

void Stages::take_switch(WorkList work, std::span<const SlotSet> needs) {
  updates_.clear();
  excerpts_used_ = 0;
  switches_ = true;
  for (const Work& each : work) {
    if (needs[each.param].empty()) continue;
    Update& update = add(each, needs[each.param], kNoTensor, 1);
    update.stages = 1U << update.rule().mode_switch;
  }
  sort_updates();
  run_waves(nullptr);
}

// ---- Running them

bool Stages::has_work() const {
  const auto joins = [&](const Group& group) { return store_.joiner && group.rule().spans_all(); };
  return !updates_.empty() || std::ranges::any_of(options_.groups(), joins);
}

void Stages::run(const RunPlan& run_plan) {
  run_waves(&run_plan);
  for (size_t i = 0; i < excerpts_used_; ++i) excerpts_[i].scatter();
  advance();
}

void Stages::run_waves(const RunPlan* run_plan) {
  // What has to wait for a device, a disk or other processes does so once a stage.
  const auto waits = [](const Update& update) {
    const Param& param = *update.param;
    return param.home != nullptr || !param.offloaded.empty() || param.cut;
  };
  for_each_rule([&](Group& first, std::span<Update> rest) {
    const abi::Rule& rule = first.rule();
    if (rule.spans_all()) {  // Only such a rule shares numbers.
      if (run_plan == nullptr || switches_) return run_wave(rule, rest, run_plan);
      if (rest.empty() && !store_.joiner) return;
      common_ = read_shared(rule, store_, rest);
      run_wave(rule, rest, run_plan);
      return advance_shared(first, common_, store_);
    }
    if (!rule.takes_matrices() && std::ranges::any_of(rest, waits)) {
      return run_wave(rule, rest, run_plan);
    }
    while (!rest.empty()) {
      const size_t count = wave_length(rest);
      run_wave(rule, rest.first(count), run_plan);
      rest = rest.subspan(count);
    }
  });
}

size_t Stages::wave_length(std::span<const Update> updates) const {
  if (updates[0].rule().takes_matrices()) return matrix_stage_.wave_length(updates);
  size_t count = 1;
  for (int64_t elements = updates[0].weight.elements; count < updates.size(); ++count) {
    elements += updates[count].weight.elements;
    if (elements > kWaveElements) break;
  }
  return count;
}

void Stages::run_wave(const abi::Rule& rule, std::span<Update> wave, const RunPlan* run_plan) {
  if (run_plan == nullptr) choose_slices(wave);
  sums_.lay_out(wave);
  SlotSet pending;  // The sums that are not yet whole, or not yet on the host.
  const auto settle = [&] {
    const SlotSet sums = std::exchange(pending, {});
    if (rule.takes_matrices() && !sums.empty()) return matrix_stage_.run(wave, run_plan == nullptr);
    if (run_plan == nullptr || switches_) return;
    sums_.read_totals(wave, sums);
    join_shards(rule, store_.joiner, wave, sums, joined_);
    join_parameters(rule, store_.joiner, wave, sums, common_);
  };
  for (auto rest = rule.stages; !rest.empty();) {
    const StageGroup stages = first_group(rest);
    rest = rest.subspan(stages.size());
    for (const abi::Stage& stage : stages) {
      if (!(SlotSet(stage.uses) & pending).empty()) settle();
    }
    run_group(stages, wave, sums_, run_plan);
    for (const abi::Stage& stage : stages) pending = pending | SlotSet(stage.gives);
  }
  settle();  // A carried number may need some that no stage did.
}

void Stages::run_group(StageGroup stages, std::span<Update> wave, Sums& sums,
                       const RunPlan* run_plan) {
  while (!wave.empty()) {
    const std::span<const Update> batch = wave.first(sums.begin_batch(stages, wave));
    const auto for_each_job = [&](bool in_slices, const auto& visit) {
      for (const Update& update : batch) {
        for (const abi::Stage& stage : stages) {
          const bool uses_slices = !(SlotSet(stage.uses) & update.sliced).empty();
          if (update.runs_whole(stage) && uses_slices == in_slices) visit(stage, update);
        }
      }
    };
    for_each_job(true, [&](auto& stage, auto& update) { run_in_slices(stage, update, run_plan); });
    plan_.clear();
    for_each_job(false,
                 [&](auto& stage, auto& update) { add_job(stage, update, run_plan == nullptr); });
    do {
      run_jobs(run_plan);
    } while (sums.fold(plan_));
    wave = wave.subspan(batch.size());
  }
}

void Stages::run_in_slices(const abi::Stage& stage, const Update& update, const RunPlan* run_plan) {
  const int64_t length = update.first_slice.last, units = update.first_slice.units;
  for (int64_t first = 0; first < units; first += length) {
    Update part = slice_of(update, stage, {first, std::min(first + length, units), units});
    slice_sums_.lay_out({&part, 1});
    for (const size_t giver : SlotSet(part.stages)) {
      run_group(part.rule().stages.subspan(giver, 1), {&part, 1}, slice_sums_, run_plan);
    }
    plan_.clear();
    add_job(stage, part, run_plan == nullptr);
    run_jobs(run_plan);
  }
}

void Stages::run_jobs(const RunPlan* run_plan) {
  if (plan_.size() == 0) return;
  plan_.prepare();
  if (run_plan != nullptr) (*run_plan)(plan_);
}

void Stages::add_job(const abi::Stage& stage, const Update& update, bool rehearses) {
  const Param& param = *update.param;
  const abi::Form& form = stage.form(update.variant);
  const Matrices matrices = update.matrices.per(stage.over);
  Job& job =
      plan_.add(form.operation, stage.over == abi::Extent::kElement ? update.weight.shape : Shape(),
                matrices.elements());
  const bool has_residual = update.needs.has(param.residual());
  add_inputs(job, form, update.grad, update.weight,
             has_residual ? update.slots[param.residual()].tensor() : kNoTensor, [&](size_t other) {
               const bool is_sum = other >= abi::kMaxMoments;
               const size_t index = is_sum ? other - abi::kMaxMoments : other;
               const abi::Extent extent =
                   is_sum ? param.rule().sums[index] : param.rule().moments[index].extent;
               const Tensor tensor =
                   is_sum ? update.sum(index) : update.slots[Param::kFirstMoment + index].tensor();
               extent == stage.over ? job.with(tensor) : job.repeating(tensor, extent, matrices);
             });
  add_terms(job, stage, update);
  update.slice.restrict(job);
  Group& group = group_of(update);
  job.on(update.site).reading(update.factor, group.limit(kMaxGradValue));
  // A change of mode rounds to nearest, so that changes back and forth do not wander off.
  if (!switches_)
    job.dithered(update.random_key, static_cast<uint64_t>(update.context[abi::kStep]));
  if (!rehearses) job.with_scalars(group.scalars_at(update.context), param.format);
}

void Stages::advance() {
  for (const Update& update : updates_) {
    Param& param = *update.param;
    param.fresh = param.fresh - update.needs;
    if (switches_) {
      param.slots[*param.table->mode].set_count(param.is_evaluating() ? 0 : 1);
      continue;
    }
    Clock clock = store_.clock(param);
    clock.step = update.context[abi::kStep];
    const auto prepared = group_of(update).prepared_at(update.context);
    const SlotSet all((1U << abi::kMaxCarried) - 1);
    for (const size_t i : all - shared_numbers(update.rule()))
      clock.carried[i] = prepared[abi::kNextCarried + i];
    store_.set_clock(param, clock);
  }
}

// ---- Planning

int64_t Stages::plan_bytes() const {
  std::map<const abi::Rule*, std::vector<Update>> by_rule;
  for (Param& param : store_.params()) {
    const Group::Choice& choice = options_.groups()[param.group].choice(param.is_factored);
    // The sums of a sparse gradient are those of its rows.
    if (param.frozen || param.sparse || choice.only_stage >= 0 || param.rule().takes_matrices())
      continue;
    Update& update = by_rule[&param.rule()].emplace_back();
    update.param = &param;
    update.matrices = Matrices::of(param.shape);
    update.sum_format = param.format == Format::kF64 ? Format::kF64 : Format::kF32;
    update.variant = choice.variant;
    update.stages = choice.stages;
  }
  // Rules take turns at each allocation, but may need the most of different ones.
  int64_t bytes = matrix_stage_.plan_bytes();
  for (auto& [rule, updates] : by_rule) {
    choose_slices(updates);
    int64_t of_slice = 0, kept = 0;
    for (Update& update : updates) {
      if (update.sliced.empty()) continue;
      Update part = update;
      part.slice = part.first_slice;
      part.sliced = update.own_sums() - update.sliced;
      of_slice = std::max(of_slice, Sums::plan_bytes({&part, 1}));
      kept = with_spare(kSumsBytes);  // A shorter wave may keep other tensors whole.
    }
    bytes += Sums::plan_bytes(updates) + of_slice + kept + bytes_of<double>(joined_length(updates));
  }
  return bytes;
}

}  // namespace optim
