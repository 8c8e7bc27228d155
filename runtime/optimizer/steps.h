// The ways to drive a Step: whole, in halves, or on another thread. Each checks its arguments
// first. Lists of tensors have one for each parameter.
#pragma once

#include "runtime/optimizer/optimizer.h"

namespace optim {

void step(Optimizer& optimizer, Tensors params, Tensors grads, double weight);
void accumulate(Optimizer& optimizer, Tensors grads, double weight);
void flush(Optimizer& optimizer, Tensors params);

// The halves of step(); with no `grads`, of flush(). `norms` may be empty in both.
void measure(Optimizer& optimizer, std::optional<Tensors> grads, double weight,
             std::span<double> norms);
void apply(Optimizer& optimizer, Tensors params, std::optional<Tensors> grads,
           std::span<const double> norms);

// step() on another thread, for the `chosen` groups or, if there are none, for all.
void begin_step(Optimizer& optimizer, Tensors params, Tensors grads, double weight,
                std::span<const int64_t> chosen, bool sliced);

// Makes the slots that the open window's update will use.
void make_window_slots(Optimizer& optimizer);

}  // namespace optim
