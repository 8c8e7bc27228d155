// From gradients to the verdict on a step, without leaving the device.
#pragma once

#include "generators/schedules/gpu/thread.h"

namespace optim::gen::gpu {

// A group's sum of squares. A second look at the data would cost a GPU more than arithmetic does,
// so it is taken at three scales at once, and one that stayed in range is kept.
class Squares {
 public:
  Squares(Thread& thread, Type type);

  void add(const std::vector<Expr>& values);
  // Every thread of the group must get here.
  void store_norm(const Expr& wanted, const Pointer& norm);

 private:
  struct Sum {
    Expr factor;
    Thread::Local total, lost;  // The second is what rounding took from the first.
  };

  Thread& thread_;
  Type type_;
  std::vector<Sum> sums_;  // Unscaled, for huge values, and for tiny ones.
};

// `factor`, unscaled by the f64 at the address `loss_scale` unless that is 0.
Expr unscaled(Thread& thread, const Expr& factor, const Expr& loss_scale);
void store_verdict(Thread& thread, const Pointer& verdict, const Expr& factor, const Expr& skip);

// A group of threads for each abi::Fold.
Program fold_program();

// One group of threads for all abi::Decision records.
Program decide_program();

}  // namespace optim::gen::gpu
