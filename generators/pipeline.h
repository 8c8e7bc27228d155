// What a kernel computes, before a schedule says how.
#pragma once

#include <Halide.h>

#include <functional>
#include <string>
#include <vector>

#include "generators/formats/codec.h"
#include "generators/scalars.h"

namespace optim::gen {

// The coordinates of a sum: element `lane` of block `block`.
inline Halide::Var lane() { return Halide::Var("lane"); }
inline Halide::Var block() { return Halide::Var("block"); }

// A Halide pipeline or a statement, and the C++ expression over an abi::Call `call` that feeds each
// argument.
struct Callable {
  std::vector<Halide::Func> outputs;
  std::vector<Halide::Argument> inputs;
  std::vector<std::string> sources;  // For the inputs, then for the outputs' buffers.
  Halide::Internal::Stmt body = {};  // In place of outputs.

  void add_input(const Halide::Argument& input, std::string source) {
    inputs.push_back(input);
    sources.push_back(std::move(source));
  }
};

// The values of the two conditions of a Maths, where they are known.
struct Case {
  Expr is_common, is_floorless;
};

// The element maths of an operation: replaces the values of the operands that it writes. It may
// replace operand 0 too, with the gradient as it used it.
struct Maths {
  unsigned reads;
  unsigned writes;
  Scalars scalars;
  std::function<void(std::vector<Expr>& values)> apply;
  bool always_stochastic = false;
  Expr common_case = {};      // A condition on the scalars under which the maths is much shorter.
  unsigned may_be_still = 0;  // The operands for which a CPU's kernel obeys abi::Call::still.
  Expr floorless = {};        // Whether the rule's Floor is off, if this has one.
  size_t floored = 0;         // The operand that has it then, if that is a ug4.

  void apply_in_case(const Case& known, std::vector<Expr>& values) const;
};

struct SumPipeline : Callable {
  Halide::Func total{"total"};  // (lane), with one update over each of `blocks`.
  std::vector<Halide::RDom> blocks;

  // For a schedule that groups the sum in its own way, and makes another total the output.
  Halide::Func element{"element"};  // (lane, block)
  Expr factor, block_count;
  void output_from(const Halide::Func& partial_sums);
};

// f64 if all of these are, or else f32.
Halide::Type element_type(const std::vector<abi::Format>& formats);

SumPipeline sum_squares_pipeline(abi::Format format);

}  // namespace optim::gen
