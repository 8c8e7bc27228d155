#include "generators/clipping.h"

#include "generators/jax/function.h"
#include "generators/jax/module.h"

namespace optim::gen::jax {

// A transformation is one group.
std::string clipping_source() {
  const auto number = [](const char* name) { return variable(Halide::Float(64), name); };
  const GroupClip group{number("norm"), number("max_group_norm"), number("max_grad_norm")};
  return source_of({"decide",
                    "norm, factor, max_group_norm, max_grad_norm",
                    {group.alone(number("factor")), skips(group.norm)}});
}

}  // namespace optim::gen::jax
