// Rewrites of lowered, vectorized code, in the order in which they run. Between them they leave
// only what HVX has instructions for.
#pragma once

#include <Halide.h>

namespace optim::gen::hvx {

using Halide::Internal::Stmt;

// v68 can add, multiply and order f32 vectors. This builds roots and quotients out of that, to a
// few units in the last place. A subnormal radicand or divisor counts as zero.
Stmt approximate_roots_and_quotients(const Stmt& code);

// Equality, tests for NaN and infinity, magnitude and rounding of f32 vectors, all exact.
Stmt classify_floats_by_bits(const Stmt& code);

// v66 has no float vectors: each stretch of float arithmetic becomes a scalar loop over the lanes.
Stmt loop_over_floats(const Stmt& code);

// Narrow formats fill less than a vector of 128 bytes with a block. LLVM would move such short
// vectors through scalar registers, and Halide would read past their end, so this pads them.
// Stores are masked, and a load's surplus bytes lie in a page that the wanted ones touch.
Stmt use_whole_vectors(const Stmt& code);

}  // namespace optim::gen::hvx
