#include "runtime/engine/plan.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "runtime/engine/thread_pool.h"
#include "runtime/registry.h"

namespace optim {
namespace {

// Small enough to stay in the L2 cache for a second look.
constexpr int64_t kChunk = 16384;

// What starting a job costs, in elements.
constexpr int64_t kJobCost = 256;

// A task is a stretch of chunks: long, to keep memory streaming, but several for each thread.
constexpr int64_t kSmallestTask = 2 * kChunk;
constexpr int64_t kLargestTask = 16 * kChunk;
constexpr int64_t kTasksPerThread = 8;

constexpr int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace

double join_norms(double a, double b) { return std::isnan(a + b) ? a + b : std::hypot(a, b); }

void Plan::reserve(size_t jobs, int64_t elements) {
  jobs_.reserve(jobs);
  starts_.reserve(jobs + 1);
  chunk_norms_.reserve(jobs + elements / kChunk);
}

void Plan::lay_out() {
  starts_.clear();
  Position next{0, 0};
  for (Job& job : jobs_) {
    job.seal();
    starts_.push_back(next);
    next = {next.work + job.elements() + kJobCost, next.chunk + divide_up(job.elements(), kChunk)};
  }
  starts_.push_back(next);
}

// Calls visit(job, begin, end, chunk number). A chunk belongs to the task in which it starts.
template <typename Visit>
void Plan::for_each_chunk(const Visit& visit) const {
  const int64_t work = starts_.back().work;
  const int64_t task_size =
      std::clamp(work / (kTasksPerThread * thread_count()), kSmallestTask, kLargestTask);
  parallel_for(divide_up(work, task_size), [&](int64_t task) {
    const int64_t from = task * task_size;
    const int64_t to = from + task_size;
    size_t index = std::ranges::upper_bound(starts_, from, {}, &Position::work) - starts_.begin();
    for (--index; index < jobs_.size() && starts_[index].work < to; ++index) {
      const Job& job = jobs_[index];
      const auto [start, first_chunk] = starts_[index];
      const int64_t stop = std::min(job.elements(), to - start);
      for (int64_t begin = divide_up(std::max<int64_t>(from - start, 0), kChunk) * kChunk;
           begin < stop; begin += kChunk) {
        visit(job, begin, std::min(begin + kChunk, job.elements()), first_chunk + begin / kChunk);
      }
    }
  });
}

void Plan::run() {
  lay_out();
  for_each_chunk([](const Job& job, int64_t begin, int64_t end, int64_t) { job.run(begin, end); });
}

void Plan::run_and_measure() {
  lay_out();
  chunk_norms_.resize(starts_.back().chunk);
  for_each_chunk([&](const Job& job, int64_t begin, int64_t end, int64_t chunk) {
    if (!job.only_measures()) job.run(begin, end);
    chunk_norms_[chunk] = job.measurer().norm(begin, end);
  });
}

double Plan::norm(size_t job) const {
  double norm = 0;
  for (int64_t chunk = starts_[job].chunk; chunk < starts_[job + 1].chunk; ++chunk) {
    norm = join_norms(norm, chunk_norms_[chunk]);
  }
  return norm;
}

void convert(const Tensor& like, const Operand& from, const Operand& to) {
  Plan plan;
  plan.add(kernels().copy, like, from).with(to);
  plan.run();
}

void copy(const Tensor& from, const Tensor& to) {
  if (from.format != to.format || from.strides != nullptr || to.strides != nullptr) {
    convert(to, from, to);
  } else if (to.elements > 0) {
    std::memcpy(to.data, from.data, storage_bytes(to.format, to.elements));
  }
}

}  // namespace optim
