// Moving windows: one thread brings them, the caller's computes them, and one takes them away.
#include <chrono>
#include <condition_variable>
#include <mutex>

#include "runtime/engine/pace.h"
#include "runtime/offload/streamer.h"
#include "runtime/platform/threads.h"

namespace optim {

class Streamer::Pipeline {
 public:
  Pipeline(Streamer& streamer, const Compute& compute)
      : streamer_(streamer), compute_(compute), residency_(streamer.settings_.frames) {}

  void run() {
    std::unique_ptr<platform::Thread> bringer, taker;
    if (streamer_.settings_.frames > 1 && count() > 1) {
      bringer = platform::start_thread([this] { each_window(&Pipeline::bring); });
      taker = platform::start_thread([this] { each_window(&Pipeline::take_away); });
    }
    guarded([&] {
      for (int64_t window = 0; window < count(); ++window) {
        Pace::checkpoint();
        ++(is_resident(window) ? streamer_.traffic.hits : streamer_.traffic.misses);
        stalled([&] { bringer ? await(window, State::kResident) : bring(window); });
        if (!compute(window)) return;
        if (!taker) stalled([&] { take_away(window); });
      }
    });
    stalled([&] {
      bringer.reset();
      taker.reset();
    });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  using State = Residency::State;

  [[nodiscard]] int64_t count() const { return std::ssize(streamer_.windows_); }

  template <typename Body>
  static void timed(double& seconds, const Body& body) {
    const auto start = Pace::Clock::now();
    body();
    seconds += std::chrono::duration<double>(Pace::Clock::now() - start).count();
  }

  template <typename Body>
  void stalled(const Body& body) {
    const Pace::Idle idle;
    timed(streamer_.traffic.stall_seconds, body);
  }

  // The first failure stops all three.
  template <typename Body>
  void guarded(const Body& body) {
    try {
      body();
    } catch (...) {
      const std::lock_guard lock(mutex_);
      if (!failure_) failure_ = std::current_exception();
      changed_.notify_all();
    }
  }

  void each_window(bool (Pipeline::*action)(int64_t)) {
    guarded([&] {
      for (int64_t window = 0; window < count() && (this->*action)(window);) ++window;
    });
  }

  bool is_resident(int64_t window) {
    const std::lock_guard lock(mutex_);
    return residency_.is(window, State::kResident);
  }

  // False after a failure, as are those below.
  bool await(int64_t window, State state) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return failure_ || residency_.is(window, state); });
    return !failure_;
  }

  void advance(int64_t window) {
    const std::lock_guard lock(mutex_);
    residency_.advance(window);
    changed_.notify_all();
  }

  [[nodiscard]] Address frame_of(int64_t window) const {
    return streamer_.stage_of(streamer_.windows_[window], residency_.frame_of(window));
  }

  bool bring(int64_t window) { return move(window, State::kAway, Lane::kArriving); }
  bool take_away(int64_t window) { return move(window, State::kChanged, Lane::kLeaving); }

  bool move(int64_t window, State from, Lane lane) {
    if (!await(window, from)) return false;
    advance(window);
    const bool arriving = lane == Lane::kArriving;
    Traffic::Way& way = arriving ? streamer_.traffic.in : streamer_.traffic.out;
    for (const Segment& segment : streamer_.segments_of(streamer_.windows_[window])) {
      segment.job->for_each_far_plane(segment.begin, segment.end, [&](const Job::FarPlane& plane) {
        if (!(arriving ? plane.read : plane.written)) return;
        const Address near = frame_of(window) + segment.offset + plane.staged_at;
        timed(way.seconds, [&] {
          transfer(arriving ? plane.address : near, arriving ? near : plane.address, plane.bytes,
                   lane);
        });
        ++way.transfers;
        way.bytes += plane.bytes;
      });
    }
    advance(window);
    return true;
  }

  bool compute(int64_t window) {
    if (!await(window, State::kResident)) return false;
    std::vector<Job>& slices = streamer_.slices_;
    slices.clear();
    for (const auto& [job, begin, end, offset] :
         streamer_.segments_of(streamer_.windows_[window])) {
      slices.push_back(job->staged(begin, end, frame_of(window) + offset));
    }
    compute_(slices);
    advance(window);
    return true;
  }

  Streamer& streamer_;
  const Compute& compute_;
  std::mutex mutex_;
  std::condition_variable changed_;
  Residency residency_;
  std::exception_ptr failure_;
};

void Streamer::run(const Compute& compute) { Pipeline(*this, compute).run(); }

}  // namespace optim
