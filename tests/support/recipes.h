// Ways of training that between them take every path through a step.
#pragma once

#include <string>
#include <vector>

#include "tests/support/optimizer.h"

namespace optim_test {

struct Recipe {
  std::string name;
  std::string rule;
  Options options;
  optim_dtype weights = OPTIM_F32;
  optim_dtype grads = OPTIM_F32;

  // An optimizer with the same seeded weights each time.
  [[nodiscard]] Optimizer start(const std::vector<Shape>& shapes) const;
  // Gradients for it that carry the loss scale.
  [[nodiscard]] Tensors gradients(const Optimizer& optimizer, uint64_t seed = 1) const;
};

const std::vector<Recipe>& all_recipes();

// Seeded weights, the same for the same size.
Tensor weights(int64_t size, optim_dtype dtype = OPTIM_F32);

}  // namespace optim_test
