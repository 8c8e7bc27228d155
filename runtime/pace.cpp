#include "runtime/pace.h"

namespace optim {
namespace {

thread_local Pace* this_threads_pace = nullptr;
thread_local Pace::Clock::duration this_threads_time_parked{};

}  // namespace

template <typename Change>
void Pace::announce(const Change& change) {
  const std::lock_guard lock(mutex_);
  change();
  changed_.notify_all();
}

const Pace* Pace::of_this_thread() {
  const Pace* pace = this_threads_pace;
  return pace != nullptr && pace->deadline_.load() != kNever ? pace : nullptr;
}

// It goes on when it is granted time, even if that is over when it wakes: each slice gets
// somewhere.
void Pace::checkpoint() {
  Pace* pace = this_threads_pace;
  if (pace == nullptr || !pace->expired()) return;
  std::unique_lock lock(pace->mutex_);
  if (!pace->expired()) return;
  pace->parked_ = true;
  pace->changed_.notify_all();
  const Clock::time_point start = Clock::now();
  pace->changed_.wait(lock, [&] { return !pace->parked_; });
  this_threads_time_parked += Clock::now() - start;
}

bool Pace::is_kept() { return this_threads_pace != nullptr; }

Pace::Clock::duration Pace::time_parked() { return this_threads_time_parked; }

void Pace::reach(int64_t milestone) {
  if (Pace* pace = this_threads_pace) pace->announce([&] { pace->milestone_ = milestone; });
}

void Pace::set_idle(bool idle) {
  if (Pace* pace = this_threads_pace) pace->announce([&] { pace->idle_ = idle; });
}

void Pace::begin_work() {
  this_threads_pace = this;
  checkpoint();
}

void Pace::end_work() {
  this_threads_pace = nullptr;
  announce([&] { done_ = true; });
}

void Pace::grant(Clock::time_point deadline) {
  deadline_ = deadline;
  parked_ = false;
  changed_.notify_all();
}

bool Pace::allow(Clock::duration slice) {
  const Clock::time_point deadline = Clock::now() + slice;
  std::unique_lock lock(mutex_);
  const bool rationed = deadline_.load() != kNever;
  if (rationed) grant(deadline);
  changed_.wait_until(lock, deadline, [&] { return done_; });
  if (rationed) changed_.wait(lock, [&] { return done_ || parked_ || idle_; });
  return done_;
}

bool Pace::allow_until(int64_t milestone) {
  std::unique_lock lock(mutex_);
  grant(kNever);
  changed_.wait(lock, [&] { return done_ || milestone_ >= milestone; });
  return done_;
}

}  // namespace optim
