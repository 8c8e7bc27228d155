#include "runtime/optimizer/steps.h"

#include <chrono>
#include <cmath>
#include <memory>

#include "runtime/platform/cpu.h"
#include "runtime/step/capture.h"
#include "runtime/step/check.h"

namespace optim {
namespace {

using Phase = Window::Phase;

// Spans work on gradients: sets the floating-point mode, and counts the time unless it fails. Then
// borrowed frames go back, for the next forward pass to use.
class Timed {
 public:
  explicit Timed(Optimizer& optimizer)
      : spaces_(optimizer.spaces), seconds_(optimizer.progress.statistics.seconds) {}
  ~Timed() {
    if (spaces_.borrows()) spaces_.streamer().release_frames_on_gpus();
    if (std::uncaught_exceptions() > exceptions_) return;
    seconds_ += std::chrono::duration<double>(now() - start_).count();
  }
  Timed(const Timed&) = delete;
  Timed& operator=(const Timed&) = delete;

 private:
  // On a clock that stands still between the slices of a step.
  static Pace::Clock::time_point now() { return Pace::Clock::now() - Pace::time_parked(); }

  platform::FloatMode mode_;
  Spaces& spaces_;
  double& seconds_;
  int exceptions_ = std::uncaught_exceptions();
  Pace::Clock::time_point start_ = now();
};

// Either list may be empty, for no tensors of that kind.
WorkList list_work(Optimizer& optimizer, Tensors params, Tensors grads) {
  optimizer.work.clear();
  for (size_t i = 0; i < optimizer.store.params().size(); ++i) {
    optimizer.work.push_back(
        {i, params.empty() ? kNoTensor : params[i], grads.empty() ? kNoTensor : grads[i]});
  }
  return optimizer.work;
}

void check_call(Optimizer& optimizer, WorkList work, const Purpose& purpose) {
  optimizer.progress.check_whole();
  if (!purpose.captured) optimizer.step.ledger.check_window_is_real();
  optimizer.spaces.check_disks();
  check_work(optimizer.options, optimizer.store, optimizer.progress, work, purpose,
             optimizer.overlap);
}

// For a call that is both halves. Only the halves serve a shard that has no parameters.
void check_whole_call(Optimizer& optimizer, WorkList work, const Intent& intent,
                      bool captured = false) {
  check_intent(optimizer.options, optimizer.store, optimizer.progress, intent);
  if (work.empty()) fail(Fault::kState, "the optimizer has no parameters");
  check_call(optimizer, work,
             {.phase = intent.phase,
              .adds = intent.weight.has_value(),
              .closes = true,
              .captured = captured});
}

void check_norm_count(const Optimizer& optimizer, size_t count) {
  if (const size_t groups = optimizer.options.groups().size(); count != groups) {
    refuse("the optimizer has ", groups, " groups, but there are ", count, " group norms");
  }
}

void check_were_measured(const Optimizer& optimizer, WorkList work) {
  const FirstPass& first_pass = optimizer.step.first_pass();
  for (const Work& each : first_pass.measures() ? work : WorkList()) {
    if (each.grad.present() == std::ranges::binary_search(first_pass.params(), each.param))
      continue;
    refuse("apply needs the gradients that were measured, but that of parameter '",
           optimizer.store.params()[each.param].name, "' is ",
           each.grad.present() ? "new" : "missing");
  }
}

void note_changed(Optimizer& optimizer, WorkList work, Phase phase) {
  optimizer.changed.clear();
  optimizer.changed.reserve(work.size());
  for (const Work& each : work) {
    if (!is_updated(optimizer.store.params()[each.param], each, phase)) continue;
    optimizer.changed.push_back(static_cast<int64_t>(each.param));
  }
}

void note_skip(Optimizer& optimizer) {
  const std::optional<StepResult>& result = optimizer.step.result;
  if (result && result->outcome == Outcome::kSkipped) optimizer.changed.clear();
}

void run(Step& step, WorkList work, const Intent& intent) {
  step.open(intent);
  step.take(work);
  try {
    step.close(work, {});
  } catch (...) {
    step.abandon();
    throw;
  }
}

void check_and_run(Optimizer& optimizer, Tensors params, Tensors grads, Intent intent) {
  const Timed timed(optimizer);
  const WorkList work = list_work(optimizer, params, grads);
  Queue* const captured = optimizer.spaces.captured_queue();
  check_whole_call(optimizer, work, intent, captured != nullptr);
  intent.keeper = choose_keeper(optimizer.options, optimizer.store, optimizer.placement,
                                optimizer.progress, optimizer.step.ledger, work, intent, captured);
  optimizer.step.ledger.expect(work);
  if (intent.keeper == nullptr) optimizer.step.ledger.read_bound_rates();
  note_changed(optimizer, work, intent.phase);
  run(optimizer.step, work, intent);
  if (intent.keeper == nullptr) note_skip(optimizer);
}

// Tensors with copies of their shapes and strides, which the caller lends for one call only.
class KeptTensors {
 public:
  explicit KeptTensors(Tensors lent) : views(lent.begin(), lent.end()) {
    size_t count = 0;
    for (const Tensor& view : views) count += 2 * view.shape.size();
    numbers_.reserve(count);
    for (Tensor& view : views) {
      view.shape = keep(view.shape);
      if (view.strides != nullptr) view.strides = keep({view.strides, view.shape.size()}).data();
    }
  }

  std::vector<Tensor> views;

 private:
  Shape keep(Shape numbers) {
    numbers_.insert(numbers_.end(), numbers.begin(), numbers.end());
    return std::span(numbers_).last(numbers.size());
  }

  std::vector<int64_t> numbers_;
};

}  // namespace

void step(Optimizer& optimizer, Tensors params, Tensors grads, double weight) {
  check_and_run(optimizer, params, grads, {optimizer.progress.window.next(), weight});
}

void accumulate(Optimizer& optimizer, Tensors grads, double weight) {
  check_and_run(optimizer, {}, grads, {Phase::kOpen, weight});
}

void flush(Optimizer& optimizer, Tensors params) {
  check_and_run(optimizer, params, {}, {Phase::kClosing, {}});
}

void measure(Optimizer& optimizer, std::optional<Tensors> grads, double weight,
             std::span<double> norms) {
  const Timed timed(optimizer);
  Intent intent{grads ? optimizer.progress.window.next() : Phase::kClosing, weight, !norms.empty()};
  check_intent(optimizer.options, optimizer.store, optimizer.progress, intent);
  if (!grads) intent.weight.reset();
  if (intent.shares_norms) check_norm_count(optimizer, norms.size());
  const WorkList work = list_work(optimizer, {}, grads.value_or(Tensors()));
  check_call(optimizer, work, {intent.phase, /*adds=*/grads.has_value()});
  optimizer.step.open(intent);
  optimizer.step.take(work);
  std::copy_n(optimizer.step.norms().begin(), norms.size(), norms.begin());
}

void apply(Optimizer& optimizer, Tensors params, std::optional<Tensors> grads,
           std::span<const double> norms) {
  const Timed timed(optimizer);
  const Window& window = optimizer.progress.window;
  const WorkList work = list_work(optimizer, params, grads.value_or(Tensors()));
  if (window.phase() == Phase::kIdle) fail(Fault::kState, "apply must follow a measure");
  if (window.phase() == Phase::kDirect) {
    if (!grads) refuse("apply needs the gradients that were measured");
    check_were_measured(optimizer, work);
  }
  if (optimizer.step.intent().shares_norms) {
    check_norm_count(optimizer, norms.size());
  } else if (!norms.empty()) {
    refuse("apply takes group norms only if measure gave some");
  }
  if (std::ranges::any_of(norms, [](double norm) { return norm < 0; })) {
    refuse("a group norm cannot be negative");
  }
  if (window.phase() != Phase::kOpen && window.weightless() &&
      std::ranges::any_of(norms, [](double norm) { return norm != 0; })) {
    refuse("the window has no weight here, but has a norm: all shards must use the same weights");
  }
  const bool overflowed = !std::ranges::all_of(norms.empty() ? optimizer.step.norms() : norms,
                                               [](double norm) { return std::isfinite(norm); });
  check_call(optimizer, work,
             {.phase = window.phase(), .closes = true, .skips = overflowed || window.weightless()});
  optimizer.step.ledger.read_bound_rates();
  note_changed(optimizer, work, window.phase());
  optimizer.step.close(work, norms);
  note_skip(optimizer);
}

void begin_step(Optimizer& optimizer, Tensors params, Tensors grads, double weight,
                std::span<const int64_t> chosen, bool sliced) {
  std::vector<bool> is_chosen(optimizer.options.groups().size(), chosen.empty());
  for (const int64_t group : chosen) {
    optimizer.options.check_group(group);
    is_chosen[group] = true;
  }
  optimizer.spaces.check_streams_are_shared();
  const auto weights = std::make_shared<KeptTensors>(params);
  const auto gradients = std::make_shared<KeptTensors>(grads);
  for (size_t i = 0; i < grads.size(); ++i) {
    if (!is_chosen[optimizer.store.params()[i].group]) gradients->views[i] = {};
  }
  const WorkList work = list_work(optimizer, weights->views, gradients->views);
  const Intent intent{optimizer.progress.window.next(), weight};
  check_whole_call(optimizer, work, intent);
  optimizer.step.ledger.read_bound_rates();
  note_changed(optimizer, work, intent.phase);

  auto body = [&optimizer, work, intent, weights, gradients] {
    const Timed timed(optimizer);
    optimizer.step.result.reset();
    run(optimizer.step, work, intent);
  };
  // An allocator serves only this thread, and whether to convert is known only in mid-step.
  if (optimizer.store.has_allocator()) {
    if (intent.phase != Phase::kOpen && optimizer.placement.converts()) return body();
    optimizer.step.make_slots(work, intent.phase);
    optimizer.step.borrow_frames(work);
  }
  optimizer.background.start(std::move(body), sliced);
}

void make_window_slots(Optimizer& optimizer) {
  optimizer.step.make_slots(list_work(optimizer, {}, {}), Phase::kClosing);
}

}  // namespace optim
