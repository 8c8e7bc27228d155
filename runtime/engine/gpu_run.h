// Turns one GPU's jobs into a table of pieces, and launches each kernel once for all that it
// serves.
#pragma once

#include <vector>

#include "runtime/device/queue.h"
#include "runtime/engine/job.h"

namespace optim {

// In the kernel's own type.
abi::Terms terms_of(const Job& job);

class GpuRun {
 public:
  GpuRun(Queue& queue, Pass pass) : queue_(&queue), pass_(pass) {}
  [[nodiscard]] Queue& queue() const { return *queue_; }

  // Each round is begin(), admit() for each job, and reserve(). These compile and allocate all that
  // the rest needs. With any `groups` the round measures.
  void begin(size_t groups);
  void admit(Job& job);
  void reserve();
  [[nodiscard]] bool empty() const { return admitted_.empty(); }

  // The admitted jobs that lie on this GPU; and after that, slices of the others.
  void run();
  void run(std::span<const Job> slices);

  // After all have run. Only norm() waits for the device.
  void send_norms();
  void decide(std::span<const abi::Decision> groups);
  [[nodiscard]] double norm(const Job& job) const;

  // Where those lie in the results.
  [[nodiscard]] static int32_t verdict_at(int64_t group);
  [[nodiscard]] int32_t norm_at(const Job& job) const { return job_norm_at(job.norm_index); }

 private:
  using Buffers = std::array<void*, abi::kGpuComponents>;

  struct Stretch {
    const abi::GpuKernel* kernel;
    Buffers buffers;
    const Job* job;
    int64_t begin, end;
    int64_t terms = 0;
  };
  struct Launch {
    const Stretch* stretch;  // Any of those that it serves.
    int64_t groups, first_piece, pieces;
  };
  struct Known {
    const char* operation;
    abi::GpuForm form;
    abi::Recipe recipe;
    const abi::GpuKernel* kernel;
  };

  const abi::GpuKernel& find(const char* operation, abi::GpuForm form,
                             const abi::Recipe& recipe = {});
  const abi::GpuKernel& general_kernel(const char* operation, bool wide);
  void cut(const Job& job);
  void order_stretches();
  [[nodiscard]] int64_t put_terms(const Job& job);
  [[nodiscard]] abi::Piece piece_for(const Stretch& stretch, int64_t& next_dim);
  void sort_norms_by_group();
  [[nodiscard]] bool folds() const { return queue_->device().has_f64(); }

  // The table holds terms, pieces, dimensions, a fold for each job and each group, and decisions.
  [[nodiscard]] Table& table() const { return queue_->table(pass_); }
  [[nodiscard]] int64_t piece_at(int64_t index) const;
  [[nodiscard]] int64_t dim_at(int64_t index) const;
  [[nodiscard]] int64_t fold_at(int64_t index) const;
  [[nodiscard]] int64_t decision_at(int64_t group) const;

  // The results hold a verdict and a norm for each group, then the jobs' norms, then the chunks'.
  [[nodiscard]] int32_t group_norm_at(int64_t group) const;
  [[nodiscard]] int32_t job_norm_at(int64_t index) const;
  [[nodiscard]] int32_t chunk_norm_at(int64_t chunk) const;

  Queue* queue_;
  Pass pass_;
  int64_t groups_ = 0;
  int64_t chunks_ = 0;
  int64_t dims_ = 0;
  std::vector<Job*> admitted_;
  std::vector<int64_t> group_ends_;  // Among the jobs' norms.
  std::vector<Stretch> stretches_;
  std::vector<size_t> order_;       // Of the stretches, with those of one launch together.
  std::vector<const Job*> termed_;  // The first job that had each of the table's terms.
  std::vector<Launch> launches_;
  std::vector<Known> known_;
};

}  // namespace optim
