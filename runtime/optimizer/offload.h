// Moving state and weights on request.
#pragma once

#include "runtime/optimizer/optimizer.h"

namespace optim {

void prefetch(Optimizer& optimizer, std::span<const int64_t> indices);
void evict(Optimizer& optimizer, std::span<const int64_t> indices);

void park(Optimizer& optimizer, int64_t index, const Tensor& weight);
void fetch(Optimizer& optimizer, int64_t index, const Tensor& weight);

}  // namespace optim
