// Where maths and formats meet: decode the operands, compute, encode the results.
#pragma once

#include <Halide.h>

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "generators/formats/packed.h"
#include "generators/scalars.h"

namespace optim::gen {

// The coordinates of a kernel: element `lane` of block `block`.
inline Halide::Var lane() { return Halide::Var("lane"); }
inline Halide::Var block() { return Halide::Var("block"); }

// A Halide pipeline, and the C++ expression over an abi::Call `call` that feeds each argument.
struct Callable {
  std::vector<Halide::Func> outputs;
  std::vector<Halide::Argument> inputs;
  std::vector<std::string> sources;  // For the inputs, then for the outputs' buffers.

  void add_input(const Halide::Argument& input, std::string source) {
    inputs.push_back(input);
    sources.push_back(std::move(source));
  }
};

// The element maths of an operation: replaces the values of the operands that it writes. It may
// replace operand 0 too, with the gradient as it used it.
struct Maths {
  unsigned reads;
  unsigned writes;
  Scalars scalars;
  std::function<void(std::vector<Expr>& values)> apply;
  bool always_stochastic = false;
  Expr common_case = {};  // A condition on the scalars under which the maths is much shorter.
};

// What a packed format computes for a whole block before it can encode any of it.
struct BlockScale {
  Halide::Func column_peak{"column_peak"};  // (lane, block): the largest magnitude in each column.
  Halide::Func peak{"peak"};                // (block), reduced over `columns`.
  Halide::RDom columns{0, kColumns};
  Halide::Func unit{"unit"};    // (block): a Unit.
  Halide::Func codes{"codes"};  // (lane, block), before packing.
};

// An element-wise kernel before scheduling.
//
// An operand that is updated in place appears as an input and an output at one address. That is
// sound because only `stages` read inputs, and a schedule stores them before it writes outputs.
struct MapPipeline : Callable {
  // (lane, block): the results, before encoding. Those bound for packed formats come in a stage
  // before the rest, so that the search for their scales overlaps with the remaining maths.
  std::vector<Halide::Func> stages;
  Expr common_case;
  Halide::Func draw{"draw"};  // (block): a Draw's offset and stride.
  std::vector<BlockScale> scales;
  std::vector<int> output_lanes;  // Components of equal shape share an output. Widest first.
  int narrowest_bits = 64;        // Among element components.
  bool packed = false;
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

MapPipeline map_pipeline(const Maths& maths, const std::vector<abi::Format>& formats);
SumPipeline sum_squares_pipeline(abi::Format format);

}  // namespace optim::gen
