// Cutting jobs into windows. pipeline.cpp moves them.
#include "runtime/engine/streamer.h"

#include <algorithm>

#include "runtime/device/queue.h"

namespace optim {

void Streamer::configure(const Settings& settings) {
  if (settings != settings_) release_frames();
  settings_ = settings;
}

int64_t Streamer::frame_bytes_held() const {
  int64_t bytes = 0;
  for (const Ring& ring : rings_) bytes += ring.memory.bytes();
  return bytes;
}

size_t Streamer::ring_for(Queue* site) {
  auto found = std::ranges::find(rings_, site, &Ring::site);
  if (found == rings_.end()) found = rings_.insert(found, {site});
  return found - rings_.begin();
}

void Streamer::note_queue(Queue* queue) {
  if (queue != nullptr && std::ranges::count(queues_, queue) == 0) queues_.push_back(queue);
}

// Cuts fall between chunks, so norms are summed just as they are without offload.
void Streamer::cut(const Job& job) {
  const size_t ring = ring_for(job.site());
  const int64_t chunk_bytes = job.staged_bytes(0, Job::kChunk);
  for (int64_t begin = 0; begin < job.elements();) {
    const bool open = !windows_.empty() && windows_.back().ring == ring;
    const int64_t room = open ? settings_.frame_bytes - filled_ : 0;
    const int64_t end = job.staged_bytes(begin, job.elements()) <= room
                            ? job.elements()
                            : begin + room / chunk_bytes * Job::kChunk;
    if (end == begin) {
      windows_.push_back({segments_.size(), 0, ring});
      filled_ = 0;
      continue;
    }
    segments_.push_back({&job, begin, end, filled_});
    ++windows_.back().count;
    filled_ += job.staged_bytes(begin, end);
    rings_[ring].frame_bytes = std::max(rings_[ring].frame_bytes, filled_);
    begin = end;
  }
}

void Streamer::prepare(std::span<const Job> jobs) {
  segments_.clear();
  windows_.clear();
  queues_.clear();
  for (const Job& job : jobs) {
    if (!job.is_far()) continue;
    cut(job);
    note_queue(job.site());
    job.for_each_far_plane(
        0, 0, [&](const Job::FarPlane& plane) { note_queue(queue_of(plane.address.place)); });
  }
  for (Queue* queue : queues_) queue->open_lanes();
  for (const Window& window : windows_) {
    slices_.reserve(window.count);
    Ring& ring = rings_[window.ring];
    Pool& on_host = settings_.pinned && !queues_.empty() ? queues_[0]->pinned() : heap();
    ring.memory.reserve(ring.site != nullptr ? ring.site->memory() : on_host,
                        ring.frame_bytes * settings_.frames);
  }
}

void Streamer::await_devices() const {
  for (Queue* queue : queues_) queue->finish();
}

}  // namespace optim
