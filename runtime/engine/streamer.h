// Runs jobs that have components away from their site, a window at a time: while one window is
// computed, the next ones arrive and the last ones leave.
#pragma once

#include <functional>
#include <vector>

#include "runtime/engine/job.h"
#include "runtime/memory/pool.h"
#include "runtime/state_machines/residency.h"

namespace optim {

// What has moved between tiers.
struct Traffic {
  struct Way {
    int64_t transfers = 0;
    int64_t bytes = 0;
    double seconds = 0;
  };

  Way in, out;
  double stall_seconds = 0;  // For which kernels waited on transfers.
  int64_t hits = 0;          // Windows that had arrived when they were wanted.
  int64_t misses = 0;
};

class Streamer {
 public:
  // A frame holds one chunk of any job.
  static constexpr int64_t kSmallestFrame = int64_t{1} << 20;

  struct Settings {
    int frames = Residency::kMaxFrames;  // With one, nothing overlaps.
    int64_t frame_bytes = 4 * kSmallestFrame;
    bool pinned = true;

    [[nodiscard]] int64_t bytes() const { return frames * frame_bytes; }
    bool operator==(const Settings&) const = default;
  };
  using Compute = std::function<void(std::span<const Job> slices)>;

  void configure(const Settings& settings);

  // Takes the streamed ones among `jobs`. After this, run() allocates nothing that it cannot do
  // without, and neither does preparing for some of the same jobs.
  void prepare(std::span<const Job> jobs);
  // Waits for what is queued on the GPUs that those jobs touch.
  void await_devices() const;
  // `compute` gets slices of one site, and returns when they are done.
  void run(const Compute& compute);

  void release_frames() { rings_.clear(); }
  [[nodiscard]] int64_t frame_bytes_held() const;

  Traffic traffic;

 private:
  class Pipeline;

  struct Segment {
    const Job* job;
    int64_t begin, end;
    int64_t offset;  // In the frame.
  };
  struct Window {
    size_t first, count;
    size_t ring;
    int64_t staged_before;  // By the earlier windows of its ring.
  };
  // The frames at one site. If all its windows take less than those would, they lie end to end.
  struct Ring {
    Queue* site;
    int64_t staged = 0;  // By all its windows together.
    Allocation memory = {};
  };

  size_t ring_for(Queue* site);
  void cut(const Job& job);
  void note_queue(Queue* queue);
  [[nodiscard]] Pool& pool_for(const Ring& ring) const;
  [[nodiscard]] Address stage_of(const Window& window, int frame) const;
  [[nodiscard]] std::span<const Segment> segments_of(const Window& window) const {
    return std::span(segments_).subspan(window.first, window.count);
  }

  Settings settings_;
  std::vector<Ring> rings_;
  std::vector<Segment> segments_;
  std::vector<Window> windows_;
  std::vector<Queue*> queues_;
  std::vector<Job> slices_;
  int64_t filled_ = 0;  // Of the last window's frame.
};

}  // namespace optim
