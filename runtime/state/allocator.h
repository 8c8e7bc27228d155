// For a binding that wants the slots in its framework's memory. The runtime still decides which
// exist, in what format, and when they move: it also moves those that the binding has bound.
#pragma once

#include "runtime/device/loans.h"
#include "runtime/state/slot.h"

namespace optim {

// As a Lender, it also gives what the library keeps for itself on a GPU.
class Allocator : public Lender {
 public:
  // Uninitialised memory beside the parameter, or on the host for a scalar. The view lasts until
  // the next call. It is asked only on the thread that called the library, and may throw.
  virtual Tensor allocate(size_t param, size_t slot, Format format) = 0;

  // What the slot held is retired. It is now `owner`'s: for the caller, in the memory that was
  // last allocated for it.
  virtual void retire(size_t param, size_t slot, Owner owner) noexcept = 0;
};

}  // namespace optim
