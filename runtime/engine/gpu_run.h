// Turns one GPU's jobs into a table of pieces, and launches each kernel once for all that it
// serves.
#pragma once

#include <vector>

#include "runtime/device/queue.h"
#include "runtime/engine/job.h"

namespace optim {

class GpuRun {
 public:
  explicit GpuRun(Queue& queue) : queue_(&queue) {}
  [[nodiscard]] Queue& queue() const { return *queue_; }

  // Each round is begin(), admit() for each job, and reserve(). These compile and allocate all that
  // the rest needs. With any `groups` the round measures.
  void begin(size_t groups);
  void admit(Job& job);
  void reserve();
  [[nodiscard]] bool empty() const { return admitted_.empty(); }

  // Those of `jobs` that lie on this GPU: admitted ones, or slices of them.
  void run(std::span<const Job> jobs);

  // After all have run. Only norm() waits for the device.
  void send_norms();
  void decide(std::span<const abi::Clipping> groups);
  [[nodiscard]] double norm(const Job& job) const;

 private:
  using Buffers = std::array<void*, abi::kGpuComponents>;

  struct Stretch {
    const abi::GpuKernel* kernel;
    Buffers buffers;
    const Job* job;
    int64_t begin, end;
  };
  struct Known {
    const char* operation;
    abi::GpuForm form;
    abi::Recipe recipe;
    const abi::GpuKernel* kernel;
  };
  class Table;

  const abi::GpuKernel* find(const char* operation, abi::GpuForm form,
                             const abi::Recipe& recipe = {});
  const abi::GpuKernel& general_kernel(const char* operation, bool wide);
  void cut(const Job& job);
  [[nodiscard]] abi::Piece piece_for(const Stretch& stretch, Table& table) const;
  void sort_norms_by_group();
  [[nodiscard]] bool folds() const { return queue_->device().has_f64(); }

  // The results hold a verdict and a norm for each group, then the jobs' norms, then the chunks'.
  [[nodiscard]] static int32_t verdict_at(int64_t group);
  [[nodiscard]] int32_t group_norm_at(int64_t group) const;
  [[nodiscard]] int32_t job_norm_at(int64_t index) const;
  [[nodiscard]] int32_t chunk_norm_at(int64_t chunk) const;

  Queue* queue_;
  int64_t groups_ = 0;
  int64_t chunks_ = 0;
  int64_t dims_ = 0;
  std::vector<Job*> admitted_;
  std::vector<int64_t> group_ends_;  // Among the jobs' norms.
  std::vector<Stretch> stretches_;
  std::vector<Known> known_;
};

}  // namespace optim
