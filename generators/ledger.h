// Where a run stands, as a GPU keeps it for steps that CUDA can replay.
#pragma once

#include "generators/gpu_abi.h"
#include "generators/scaling.h"

namespace optim::abi {

struct Ledger {
  // What the host may change.
  struct Progress {
    scaling::Settings settings;
    scaling::State scaler;
    int64_t applied, skipped, overflows, micro_batches, quiet_steps, untimed_steps;

    bool operator==(const Progress&) const = default;
  };
  // Of the last call.
  struct Result {
    int64_t closed, measured, skipped;
    int64_t culprit;      // The first parameter whose norm is not finite, or -1.
    double culprit_norm;  // Or else the global one.
    double norm, loss_scale;
  };

  int64_t stamp;        // See Guard.
  int64_t stale_calls;  // Those that a guard has stopped,
  int64_t calls;        // and the others.
  double loss_scale;
  float narrow_loss_scale;
  Progress progress;
  Result result;
};

// A record of the kernel "unscale", which has a thread for each. It gives the verdict by which a
// group's gradients join their sums.
struct Unscaling {
  Terms terms;  // For a job that only measures a sum, which may have gone. It sets `skip`.
  Guard guard;
  double factor;
  int64_t loss_scale;  // As a Decision's.
  int64_t verdict;
};

// The record of the kernel "tally", whose one thread enters a call in the ledger.
struct Tally {
  // Of a group's Verdict, or a parameter's Norm, in the results.
  struct Entry {
    int32_t at, number;
  };
  struct List {
    int32_t at, count;  // In the table.
  };

  Guard guard;
  int64_t ledger;
  int32_t micro_batches, closes;
  List scaled_groups, measured_params;
};

}  // namespace optim::abi
