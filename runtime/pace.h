// Lets one thread hand out time to another, which does a long piece of work a slice at a time.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>

namespace optim {

class Pace {
 public:
  using Clock = std::chrono::steady_clock;

  // For the working thread. These do nothing on a thread that keeps no pace.
  static void checkpoint();
  // Null unless time is being rationed.
  static const Pace* of_this_thread();
  [[nodiscard]] static bool is_kept();
  // How long this thread has spent waiting to be given time.
  static Clock::duration time_parked();
  // Says that the work has come this far.
  static void reach(int64_t milestone);

  // While one lives, the working thread only waits for others, and need not be waited for.
  class Idle {
   public:
    Idle() { set_idle(true); }
    ~Idle() { set_idle(false); }
    Idle(const Idle&) = delete;
    Idle& operator=(const Idle&) = delete;
  };

  // Unless `rationed`, the work runs freely.
  explicit Pace(bool rationed) : deadline_(rationed ? Clock::time_point() : kNever) {}

  void begin_work();
  void end_work();
  // For any thread that helps with the work.
  [[nodiscard]] bool expired() const { return Clock::now() >= deadline_.load(); }

  // For the thread that hands out time. Both return whether the work is done.
  bool allow(Clock::duration slice);
  bool allow_until(int64_t milestone);

 private:
  static constexpr Clock::time_point kNever = Clock::time_point::max();

  static void set_idle(bool idle);
  void grant(Clock::time_point deadline);
  template <typename Change>
  void announce(const Change& change);

  std::atomic<Clock::time_point> deadline_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t milestone_ = -1;
  bool parked_ = false;
  bool idle_ = false;
  bool done_ = false;
};

}  // namespace optim
