#include "compiler/user/operations.h"

#include "runtime/error.h"

namespace optim::compiler {

namespace {

// In f32, Halide's exp, log and pow are vector polynomials that turn NaN and infinity into ordinary
// numbers. These give what C's do. In f64 they are C's.
constexpr float kInfinite = std::numeric_limits<float>::infinity();

Expr whole_exp(const Expr& x) {
  return x.type().bits() == 64 ? exp(x) : select(x < 89, exp(x), x * kInfinite);
}

Expr whole_log(const Expr& x) {
  return x.type().bits() == 64 ? log(x) : select(x < kInfinite, log(x), x);
}

Expr whole_pow(const Expr& x, const Expr& y) {
  if (x.type().bits() == 64) return pow(x, y);
  const Expr is_whole = floor(y) == y, is_odd = is_whole && floor(y * 0.5f) * 2 != y;
  const Expr is_one = y == 0 || x == 1 || (x == -1 && is_whole);
  const Expr magnitude = select(is_one, 1, whole_exp(y * whole_log(abs(x))));
  const Expr has_no_root = x < 0 && x > -kInfinite && !is_whole;
  return select(has_no_root, sqrt(x), is_odd && x + 1 / x < 0, magnitude * -1, magnitude);
}

// Counts the nodes of an expression as a tree, up to a limit.
struct TreeSize : Halide::Internal::IRMutator {
  static constexpr int kLimit = 100000;
  using IRMutator::mutate;
  Expr mutate(const Expr& node) override {
    return ++count > kLimit ? node : IRMutator::mutate(node);
  }
  int count = 0;
};

Expr expression_for(const std::string& name, const std::vector<Expr>& x) {
  // Each of these is true with a NaN, and the opposite of an ordered comparison.
  static const std::map<std::string, std::string> kUnordered{
      {"ueq", "one"}, {"une", "oeq"}, {"ult", "oge"}, {"ule", "ogt"},
      {"ugt", "ole"}, {"uge", "olt"}, {"uno", "ord"}};
  if (kUnordered.contains(name)) return !expression_for(kUnordered.at(name), x);
  if (name == "oeq") return x[0] == x[1];
  if (name == "one") return x[0] < x[1] || x[1] < x[0];
  if (name == "olt") return x[0] < x[1];
  if (name == "ole") return x[0] < x[1] || x[0] == x[1];  // Halide's <= is true of NaN.
  if (name == "ogt") return x[0] > x[1];
  if (name == "oge") return x[0] > x[1] || x[0] == x[1];
  if (name == "ord") return x[0] == x[0] && x[1] == x[1];
  if (name == "true" || name == "false") return Halide::Internal::make_bool(name == "true");

  if (name == "arith.addf") return x[0] + x[1];
  if (name == "arith.subf") return x[0] - x[1];
  if (name == "arith.mulf") return x[0] * x[1];
  if (name == "arith.divf") return x[0] / x[1];
  if (name == "arith.negf") return x[0] * -1;  // Halide's -x is 0 - x, which is never -0.
  if (name == "arith.maximumf") return select(x[0] > x[1] || x[0] != x[0], x[0], x[1]);
  if (name == "arith.minimumf") return select(x[0] < x[1] || x[0] != x[0], x[0], x[1]);
  if (name == "arith.maxnumf") return select(x[0] > x[1] || x[1] != x[1], x[0], x[1]);
  if (name == "arith.minnumf") return select(x[0] < x[1] || x[1] != x[1], x[0], x[1]);
  if (name == "arith.select") return select(x[0], x[1], x[2]);
  if (name == "arith.andi") return x[0] && x[1];
  if (name == "arith.ori") return x[0] || x[1];
  if (name == "arith.xori") return x[0] != x[1];

  if (name == "math.absf") return abs(x[0]);
  if (name == "math.sqrt") return sqrt(x[0]);
  if (name == "math.rsqrt") return 1 / sqrt(x[0]);
  if (name == "math.powf") return whole_pow(x[0], x[1]);
  if (name == "math.exp") return whole_exp(x[0]);
  if (name == "math.log") return whole_log(x[0]);
  if (name == "math.tanh") return tanh(x[0]);
  if (name == "math.floor") return floor(x[0]);
  if (name == "math.ceil") return ceil(x[0]);
  if (name == "math.sin") return sin(x[0]);
  if (name == "math.cos") return cos(x[0]);
  if (name == "math.atan2") return atan2(x[0], x[1]);
  refuse("optim-opt is not this optimc's: it gave the operation ", name);
}

}  // namespace

// Halide walks a value once for each use, so a long chain of reuses would never finish compiling.
Expr lower_operation(const std::string& name, const std::vector<Expr>& x) {
  Expr result = expression_for(name, x);
  TreeSize size;
  size.mutate(result);
  if (size.count > TreeSize::kLimit) {
    refuse("the rule is too long: with each use of a value written out, one ", name, " has over ",
           TreeSize::kLimit, " terms");
  }
  return result;
}

}  // namespace optim::compiler
