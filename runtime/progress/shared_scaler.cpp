#include "runtime/progress/shared_scaler.h"

namespace optim {

void SharedScaler::Shared::configure() {
  const Type type = type_of(values[kLossScale]);
  const Scaler::Mode on = type == Type::kWord ? Scaler::Mode::kDynamic : Scaler::Mode::kStatic;
  scaler.configure({.mode = type == Type::kNone ? Scaler::Mode::kOff : on,
                    .static_scale = number_of(values[kLossScale], 1),
                    .init_scale = number_of(values[kInitScale]),
                    .growth_factor = number_of(values[kGrowthFactor]),
                    .backoff_factor = number_of(values[kBackoffFactor]),
                    .min_scale = number_of(values[kMinScale]),
                    .max_scale = number_of(values[kMaxScale]),
                    .growth_interval = std::get<int64_t>(values[kGrowthInterval]),
                    .adaptive_interval = std::get<bool>(values[kAdaptiveInterval])});
}

SharedScaler::SharedScaler(const Schema& schema) : shared_(std::make_shared<Shared>(schema)) {}

void SharedScaler::join(const SharedScaler& other) {
  if (shared_ == other.shared_) return;
  shared_ = other.shared_;
  reported_round_ = kNever;
}

void SharedScaler::set(size_t key, const Value& value) {
  const std::lock_guard lock(shared_->mutex);
  shared_->values.set(key, value);
  shared_->configure();
}

void SharedScaler::inherit(const std::vector<Value>& saved) {
  const std::lock_guard lock(shared_->mutex);
  shared_->values.inherit(std::span(saved).first(kFirstHyperparameter));  // Rules may differ.
  shared_->configure();
}

bool SharedScaler::is_given(size_t key) const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->values.is_given(key);
}

double SharedScaler::hand_out() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->handed_out.emplace(shared_->scaler.scale());
}

bool SharedScaler::is_known() const {
  const std::lock_guard lock(shared_->mutex);
  const Scaler::Mode mode = shared_->scaler.settings().mode;
  const bool chosen = mode == Scaler::Mode::kStatic && shared_->values.is_given(kLossScale);
  return mode == Scaler::Mode::kOff || chosen || shared_->handed_out == shared_->scaler.scale();
}

bool SharedScaler::was_ever_handed_out() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->handed_out.has_value();
}

Value SharedScaler::get(size_t key) const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->values[key];
}

void SharedScaler::report(bool overflowed) {
  {
    const std::lock_guard lock(shared_->mutex);
    shared_->scaler.report(overflowed);
    reported_round_ = shared_->round;
  }
  if (!is_shared()) close_round();
}

void SharedScaler::close_round() {
  const std::lock_guard lock(shared_->mutex);
  shared_->scaler.close_round();
  ++shared_->round;
}

bool SharedScaler::waiting() const {
  if (!is_shared()) return false;
  const std::lock_guard lock(shared_->mutex);
  return reported_round_ == shared_->round && shared_->scaler.state().round != Scaler::Round::kIdle;
}

void SharedScaler::reset() {
  const std::lock_guard lock(shared_->mutex);
  shared_->scaler.reset();
  ++shared_->round;
}

void SharedScaler::reset_counters() {
  const std::lock_guard lock(shared_->mutex);
  shared_->scaler.reset_counters();
}

void SharedScaler::restore(const Scaler::State& state, bool waiting) {
  const std::lock_guard lock(shared_->mutex);
  shared_->scaler.restore(state);
  reported_round_ = waiting ? shared_->round : kNever;
}

Scaler SharedScaler::snapshot() const {
  const std::lock_guard lock(shared_->mutex);
  return shared_->scaler;
}

}  // namespace optim
