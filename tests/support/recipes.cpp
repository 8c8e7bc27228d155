#include "tests/support/recipes.h"

#include "tests/support/support.h"

namespace optim_test {

Optimizer Recipe::start(const std::vector<Shape>& shapes) const {
  Tensors blanks;
  for (const Shape& shape : shapes) blanks.push_back(Tensor::zeros(weights, shape));
  Random random(3);
  return Optimizer(rule, Options{{"lr", 0.01}} | options, random_like(blanks, random));
}

Tensors Recipe::gradients(const Optimizer& optimizer, uint64_t seed) const {
  Random random(seed);
  return random_like(optimizer.params, random, optimizer.loss_scale(), grads);
}

const std::vector<Recipe>& all_recipes() {
  static const std::vector<Recipe> recipes{
      {"plain", "adamw", {}},
      {"double",
       "sgd",
       {{"momentum", 0.9}, {"nesterov", true}, {"weight_decay", 0.1}, {"max_grad_norm", 1.0}},
       OPTIM_F64,
       OPTIM_F64},
      {"mixed_precision",
       "rmsprop",
       {{"centered", true},
        {"momentum", 0.5},
        {"state_bits", 16},
        {"loss_scale", "dynamic"},
        {"init_scale", 64.0},
        {"max_grad_value", 0.5}},
       OPTIM_F16,
       OPTIM_F16},
      {"low_bit",
       "adamw",
       {{"state_bits", 8}, {"master_bits", 24}, {"max_grad_norm", 1.0}},
       OPTIM_BF16,
       OPTIM_BF16},
      {"everything",
       "adam",
       {{"amsgrad", true},
        {"state_bits", 4},
        {"master_bits", 16},
        {"accumulation_steps", 2},
        {"loss_scale", 8.0},
        {"max_group_norm", 2.0},
        {"max_grad_norm", 1.0}},
       OPTIM_BF16,
       OPTIM_Q4},
  };
  return recipes;
}

Tensor weights(int64_t size, optim_dtype dtype) { return {dtype, Random(size).values(size)}; }

}  // namespace optim_test
