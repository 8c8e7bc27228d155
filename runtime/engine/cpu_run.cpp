#include "runtime/engine/cpu_run.h"

#include <algorithm>

#include "runtime/engine/norms.h"
#include "runtime/engine/thread_pool.h"
#include "runtime/pace.h"

namespace optim {
namespace {

constexpr int64_t kChunk = Job::kChunk;

// What starting a job costs, in elements.
constexpr int64_t kJobCost = 256;

// A task is a stretch of chunks: long, to keep memory streaming, but several for each thread.
constexpr int64_t kSmallestTask = 2 * kChunk;
constexpr int64_t kLargestTask = 16 * kChunk;
constexpr int64_t kLargestPacedTask = 4 * kChunk;
constexpr int64_t kTasksPerThread = 8;

// For less than this, a second thread only takes a core from the transfers that the step waits for.
constexpr int64_t kTaskBesideTransfers = 10 * kChunk;

// One parallel region for each slice of time, so that the workers are free in between.
template <typename Task>
void run_paced(const Pace& pace, int64_t count, const Task& task) {
  for (std::atomic<int64_t> next = 0; next < count;) {
    Pace::checkpoint();
    parallel_for(thread_count(), [&](int64_t turn) {
      for (bool first = turn == 0; first || !pace.expired(); first = false) {
        const int64_t index = next++;
        if (index >= count) return;
        task(index);
      }
    });
  }
}

}  // namespace

void CpuRun::begin(bool measures) {
  measures_ = measures;
  chunks_ = 0;
}

void CpuRun::admit(Job& job) {
  job.first_norm = chunks_;
  chunks_ += divide_up(job.elements(), kChunk);
}

void CpuRun::reserve(size_t jobs) {
  starts_.reserve(jobs + 1);
  if (measures_) chunk_norms_.resize(chunks_);
}

// A chunk belongs to the stretch in which it starts.
void CpuRun::run_stretch(std::span<const Job> jobs, int64_t from, int64_t to) {
  size_t index = std::ranges::upper_bound(starts_, from) - starts_.begin();
  for (--index; index < jobs.size() && starts_[index] < to; ++index) {
    const Job& job = jobs[index];
    if (!job.runs_as_it_lies_on(nullptr)) continue;
    const int64_t origin = starts_[index] - job.begin();
    const int64_t stop = std::min(job.end(), to - origin);
    for (int64_t begin = divide_up(std::max(from - origin, job.begin()), kChunk) * kChunk;
         begin < stop; begin += kChunk) {
      const int64_t end = std::min(begin + kChunk, job.end());
      if (!job.only_measures()) job.run(begin, end);
      if (measures_)
        chunk_norms_[job.first_norm + begin / kChunk] = job.measurer().norm(begin, end);
    }
  }
}

void CpuRun::run(std::span<const Job> jobs, bool beside_transfers) {
  int64_t work = 0;
  starts_.clear();
  for (const Job& job : jobs) {
    starts_.push_back(work);
    if (job.runs_as_it_lies_on(nullptr)) work += job.end() - job.begin() + kJobCost;
  }
  starts_.push_back(work);

  const Pace* pace = Pace::of_this_thread();
  const int64_t share =
      beside_transfers ? kTaskBesideTransfers : work / (kTasksPerThread * thread_count());
  const int64_t size =
      std::clamp(share, kSmallestTask, pace != nullptr ? kLargestPacedTask : kLargestTask);
  const auto task = [&](int64_t index) { run_stretch(jobs, index * size, (index + 1) * size); };
  const int64_t tasks = divide_up(work, size);
  pace != nullptr ? run_paced(*pace, tasks, task) : parallel_for(tasks, task);
}

double CpuRun::norm(const Job& job) const {
  double norm = 0;
  for (int64_t chunk = 0; chunk < divide_up(job.elements(), kChunk); ++chunk) {
    norm = join_norms(norm, chunk_norms_[job.first_norm + chunk]);
  }
  return norm;
}

}  // namespace optim
