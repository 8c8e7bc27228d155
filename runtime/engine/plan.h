// Cuts jobs into chunks, and runs them all in one parallel region. The cuts depend on the tensors
// alone, and sums are taken in chunk order, so the thread count changes no bit.
#pragma once

#include <vector>

#include "runtime/engine/job.h"

namespace optim {

// The norm of two vectors end to end. A NaN wins over an inf.
double join_norms(double a, double b);

class Plan {
 public:
  // Keeps the memory, so that a steady step allocates nothing.
  void clear() { jobs_.clear(); }
  // After this, a plan of so many jobs and elements in all cannot fail.
  void reserve(size_t jobs, int64_t elements);

  // The job stays where it is until the next add().
  template <typename... Arguments>
  Job& add(const Arguments&... arguments) {
    return jobs_.emplace_back(arguments...);
  }

  void run();

  // Also takes the norm of each job's last operand, chunk by chunk while it is in the cache.
  void run_and_measure();
  [[nodiscard]] double norm(size_t job) const;

 private:
  struct Position {
    int64_t work;  // Where the job starts, on a line with all jobs end to end.
    int64_t chunk;
  };

  void lay_out();
  template <typename Visit>
  void for_each_chunk(const Visit& visit) const;

  std::vector<Job> jobs_;
  std::vector<Position> starts_;  // One more than there are jobs.
  std::vector<double> chunk_norms_;
};

// Converts `from` into `to`, rounding to nearest. `like` gives the shape.
void convert(const Tensor& like, const Operand& from, const Operand& to);

// The same, but values that already have the right format keep their very bits.
void copy(const Tensor& from, const Tensor& to);

}  // namespace optim
