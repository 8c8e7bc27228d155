// Transcendental functions of f64s, from operations that have one right result. NVIDIA's own start
// from approximate instructions, whose bits nobody has documented.
#pragma once

#include <Halide.h>

namespace optim::gen::gpu {

// The value of a call to pow, exp, log, tanh, sin, cos or atan2, to within a few units in the last
// place; for pow, 16 near the ends of f64's range. An angle must be under 2^40. Undefined for any
// other call.
Halide::Expr spell_out(const std::string& function, const std::vector<Halide::Expr>& arguments);

}  // namespace optim::gen::gpu
