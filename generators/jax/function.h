// Halide expressions as a Python function over jax.numpy.
#pragma once

#include <Halide.h>

#include <map>
#include <string>
#include <vector>

namespace optim::gen::jax {

struct Function {
  std::string name;
  std::string parameters;
  std::vector<Halide::Expr> results;  // Returned as a list.
  // Where the maths functions come from. "xp" is a parameter: see liboptim/jax/_scalars.py.
  std::string library = "jnp";
  // For each image that the results read, by the name of its Func: what Python calls its elements.
  std::map<std::string, std::vector<std::string>> images = {};
};

// A variable stands for the Python expression that is its name. JAX has no 64-bit integers, so
// their variables must hold a U64 of liboptim/jax/_random.py.
std::string source_of(const Function& function);

// Something to compute with, called `name` in Python.
Halide::Expr variable(Halide::Type type, const std::string& name);

std::string literal(double value);
std::string literal(const char* text);

}  // namespace optim::gen::jax
