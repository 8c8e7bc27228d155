// The choices that a CPU schedule leaves open. None changes a result.
#pragma once

namespace optim::gen {

struct Tuning {
  int vector_width = 0;  // In f32 lanes; 0 for the target's own.
  int unroll = 1;        // Vectors in one turn of the loop over a block's maths.
  // Finding a block's scale is one long chain of dependent steps. Doing it for several blocks in a
  // row lets the chains overlap.
  int batch = 4;

  bool operator==(const Tuning&) const = default;
};

}  // namespace optim::gen
