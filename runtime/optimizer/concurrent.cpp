#include <algorithm>
#include <cmath>
#include <memory>

#include "runtime/error.h"
#include "runtime/optimizer/busy.h"

namespace optim {
namespace {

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

void Optimizer::begin_step(Tensors params, Tensors grads, double weight,
                           std::span<const int64_t> chosen, bool sliced) {
  check_weight(weight);
  for (const int64_t group : chosen) check_group(group);
  spaces_.check_streams_are_shared();
  const auto weights = std::make_shared<KeptTensors>(params);
  const auto gradients = std::make_shared<KeptTensors>(grads);
  if (!chosen.empty()) {
    std::vector<bool> is_chosen(groups_.size());
    for (const int64_t group : chosen) is_chosen[group] = true;
    for (size_t i = 0; i < grads.size(); ++i) {
      if (!is_chosen[store_.params()[i].group]) gradients->views[i] = {};
    }
  }
  const Phase phase = window_.next();
  check_has_params();
  check_norms_are_whole(phase);
  check_call(weights->views, gradients->views, phase, Effect::kAdds);
  background_.start(
      [=, this] {
        const Busy busy(*this);
        last_result_.reset();
        take_in(gradients->views, weight, phase, needs_norms());
        conclude_or_undo(weights->views, gradients->views);
      },
      sliced);
}

bool Optimizer::advance(double milliseconds) {
  constexpr double kDay = 864e5;
  if (!(milliseconds >= 0)) refuse("milliseconds must not be negative, but is ", milliseconds);
  const std::chrono::duration<double, std::milli> slice(std::min(milliseconds, kDay));
  return background_.advance(std::chrono::duration_cast<Pace::Clock::duration>(slice));
}

void Optimizer::wait_for(int64_t group) {
  if (group == kAllGroups) return background_.wait();
  check_group(group);
  background_.wait_for(group);
}

}  // namespace optim
