#include "runtime/engine/cpu_run.h"

#include <algorithm>

#include "runtime/engine/execute.h"
#include "runtime/engine/norms.h"
#include "runtime/engine/panels.h"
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

// Whether it sums the same elements as the job before, and so runs while those are in the cache.
bool follows(std::span<const Job> jobs, size_t index) {
  if (index == 0 || index >= jobs.size() || !jobs[index].reduces()) return false;
  const Job &job = jobs[index], &before = jobs[index - 1];
  return job.runs_as_it_lies_on(nullptr) && before.runs_as_it_lies_on(nullptr) &&
         job.begin() == before.begin() && job.end() == before.end() &&
         job.operands()[0].components[0].address == before.operands()[0].components[0].address;
}

}  // namespace

void CpuRun::begin(bool measures) {
  measures_ = measures;
  chunks_ = stage_bytes_ = 0;
}

void CpuRun::admit(Job& job) {
  job.first_norm = chunks_;
  chunks_ += divide_up(job.elements(), kChunk);
  if (job.is_contiguous()) return;
  stage_bytes_ = std::max(stage_bytes_, Panels(job, measures_).stage_bytes());
}

void CpuRun::reserve(size_t jobs) {
  starts_.reserve(jobs + 1);
  if (measures_) chunk_norms_.resize(chunks_);
  threads_ = std::min<int64_t>(thread_count(), chunks_);
  if (stage_bytes_ > 0) stages_.reserve(heap(), threads_ * stage_bytes_);
}

// A panel belongs to the stretch in which it starts.
void CpuRun::run_stretch(std::span<const Job> jobs, int64_t from, int64_t to, std::byte* stage) {
  size_t index = std::ranges::upper_bound(starts_, from) - starts_.begin();
  for (--index; index < jobs.size() && starts_[index] < to; ++index) {
    const Job& job = jobs[index];
    if (!job.runs_as_it_lies_on(nullptr) || follows(jobs, index)) continue;
    const int64_t origin = starts_[index] - job.begin();
    const int64_t begin = std::max(job.begin(), from - origin);
    const int64_t end = std::min(job.end(), to - origin);
    size_t last = index;
    while (follows(jobs, last + 1)) ++last;
    const int64_t piece = last > index && job.is_contiguous() ? kSmallestTask : end - begin;
    for (int64_t first = begin; first < end; first += piece) {
      for (const Job& each : jobs.subspan(index, last + 1 - index)) {
        execute(each, first, std::min(first + piece, end), stage,
                measures_ ? &chunk_norms_[each.first_norm] : nullptr);
      }
    }
  }
}

void CpuRun::run(std::span<const Job> jobs, double* seconds, bool beside_transfers) {
  if (chunks_ == 0) return;
  int64_t work = 0;
  starts_.clear();
  for (size_t index = 0; index < jobs.size(); ++index) {
    const Job& job = jobs[index];
    starts_.push_back(work);
    if (job.runs_as_it_lies_on(nullptr) && !follows(jobs, index))
      work += job.end() - job.begin() + kJobCost;
  }
  starts_.push_back(work);

  const Pace* pace = Pace::of_this_thread();
  const int64_t share =
      beside_transfers ? kTaskBesideTransfers : work / (kTasksPerThread * threads_);
  const int64_t size =
      std::clamp(share, kSmallestTask, pace != nullptr ? kLargestPacedTask : kLargestTask);
  share_out(threads_, pace, divide_up(work, size), seconds, [&](int64_t task, int64_t thread) {
    std::byte* stage = stages_.address().data + thread * stage_bytes_;
    run_stretch(jobs, task * size, (task + 1) * size, stage);
  });
}

double CpuRun::norm(const Job& job) const {
  double norm = 0;
  for (int64_t chunk = 0; chunk < divide_up(job.elements(), kChunk); ++chunk) {
    norm = join_norms(norm, chunk_norms_[job.first_norm + chunk]);
  }
  return norm;
}

}  // namespace optim
