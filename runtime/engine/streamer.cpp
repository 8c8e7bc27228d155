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
      windows_.push_back({segments_.size(), 0, ring, rings_[ring].staged});
      filled_ = 0;
      continue;
    }
    segments_.push_back({&job, begin, end, filled_});
    ++windows_.back().count;
    filled_ += job.staged_bytes(begin, end);
    rings_[ring].staged += job.staged_bytes(begin, end);
    begin = end;
  }
}

// Frames that are pinned stay so, even for jobs that touch no GPU or another one.
Pool& Streamer::pool_for(const Ring& ring) const {
  if (ring.site != nullptr) return ring.site->loose_memory();
  if (Pool* held = ring.memory.pool(); held != nullptr && held != &heap()) return *held;
  return settings_.pinned && !queues_.empty() ? queues_[0]->pinned() : heap();
}

void Streamer::prepare(std::span<const Job> jobs) {
  segments_.clear();
  windows_.clear();
  queues_.clear();
  for (Ring& ring : rings_) ring.staged = 0;
  size_t streamed_jobs = 0;
  for (const Job& job : jobs) {
    if (!job.is_streamed()) continue;
    ++streamed_jobs;
    cut(job);
    note_queue(job.site());
    job.for_each_streamed_component(0, 0, [&](const Job::StreamedComponent& component) {
      note_queue(queue_of(component.address.place));
    });
  }
  for (Queue* queue : queues_) queue->open_lanes();
  slices_.reserve(streamed_jobs);
  segments_.reserve(streamed_jobs + windows_.size());
  for (Ring& ring : rings_) {
    if (ring.staged > 0)
      ring.memory.reserve(pool_for(ring), std::min(ring.staged, settings_.bytes()));
  }
}

Address Streamer::stage_of(const Window& window, int frame) const {
  const Ring& ring = rings_[window.ring];
  const bool end_to_end = ring.staged <= settings_.bytes();
  return ring.memory.address() +
         (end_to_end ? window.staged_before : frame * settings_.frame_bytes);
}

void Streamer::await_devices() const {
  for (Queue* queue : queues_) queue->finish();
}

}  // namespace optim
