// What every function of the C API shares: the exception barrier, and checks on what C passes in.
#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "capi/structs.h"
#include "capi/tensors.h"
#include "liboptim.h"
#include "runtime/error.h"
#include "runtime/fork.h"
#include "runtime/optimizer/optimizer.h"

struct optim_optimizer {
  explicit optim_optimizer(const char* rule) : core(rule) {}

  std::unique_ptr<optim::Allocator> allocator;
  mutable optim::Optimizer core;  // Even a call that only reads first waits for it.
  // Reused, so that a steady step allocates nothing.
  std::vector<optim::Tensor> params, grads;
  std::string progress;  // What optim_get_progress() last gave out.
  std::string profile_keys, profile_text;
  mutable std::atomic<int64_t> called_by = 0;  // The generation() of a call that is under way.
};

namespace optim::capi {

// Keeps the message of the exception being handled, and returns its status.
optim_status report_exception() noexcept;

// Marks an optimizer as in use until leave(). A child that is forked meanwhile finds the mark.
Optimizer& enter(const optim_optimizer* optimizer);
void leave() noexcept;
// Ends a call on the optimizers that it entered, whether or not it has failed.
void tell_graphs();

template <typename Body>
optim_status guarded(const Body& body) noexcept {
  try {
    body();
    tell_graphs();
    leave();
    return OPTIM_OK;
  } catch (...) {
    const optim_status status = report_exception();
    try {
      tell_graphs();
    } catch (...) {  // NOLINT(bugprone-empty-catch): the first failure is the one to report.
    }
    leave();
    return status;
  }
}

// For a call that touches no count, scaler or statistic, and so need not ask a GPU for them.
inline Optimizer& core_as_it_stands(const optim_optimizer* optimizer) {
  Optimizer& finished = enter(optimizer);
  finished.finish();
  return finished;
}

// One of the two comes once in each call, and before its tensors are read.
inline Optimizer& core(const optim_optimizer* optimizer) {
  Optimizer& finished = core_as_it_stands(optimizer);
  finished.catch_up();
  return finished;
}

template <typename T>
std::span<T> array(T* first, int64_t count, const char* name) {
  if (count < 0) refuse("the count of ", name, " is negative: ", count);
  return {count == 0 ? first : required(first, name), static_cast<size_t>(count)};
}

}  // namespace optim::capi
