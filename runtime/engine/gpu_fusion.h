// Whether a job's whole blocks go to a GPU's fused kernel, and in what recipe.
#pragma once

#include <optional>

#include "generators/gpu_abi.h"
#include "runtime/engine/job.h"

namespace optim {

struct Fusion {
  abi::Recipe recipe;
  abi::Gather gather;
};

// The answer is the same for a streamed job and for its slices.
std::optional<Fusion> fusion_of(const Job& job);

}  // namespace optim
