// Which slots the narrow formats would spoil. In doubt a slot stays wide, which costs only memory.
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Matchers.h>

#include <cmath>
#include <set>

#include "compiler/mlir/passes.h"

namespace optim::frontend {
namespace {

namespace arith = mlir::arith;
namespace math = mlir::math;

// NaN unless the operation is a power with a constant exponent.
double exponent_of(Operation* op) {
  if (isa<math::SqrtOp, math::RsqrtOp>(op)) return isa<math::SqrtOp>(op) ? 0.5 : -0.5;
  llvm::APFloat exponent(0.0);
  const bool is_known =
      isa<math::PowFOp>(op) && matchPattern(op->getOperand(1), mlir::m_ConstantFloat(&exponent));
  return is_known ? exponent.convertToDouble() : NAN;
}

bool is_root(Operation* op) { return std::abs(exponent_of(op)) <= 0.5; }

// The operand that makes a result huge by being near 0, if there is one.
Value divisor_of(Operation* op) {
  if (isa<arith::DivFOp, math::Atan2Op>(op)) return op->getOperand(1);
  if (exponent_of(op) >= 0) return {};
  return isa<math::RsqrtOp, math::PowFOp, math::LogOp>(op) ? op->getOperand(0) : Value();
}

class Protector {
 public:
  explicit Protector(Rule rule)
      : rule_(rule), arguments_(arguments_of(rule)), results_(results_of(rule)), stage_of_(rule) {}

  // An update is far smaller than a weight, so rounding a copy of the weight would drown it.
  void protect_copies() {
    const Value param = find(arguments_, "param")->value;
    const llvm::DenseSet<Value> of_new_param = sources_of(find(results_, "param")->value);
    for (const Port& slot : arguments_) {
      if (slot.role != "state") continue;
      // If the old weight is not among the new one's sources, the slots are all that holds it.
      const bool is_copy = of_new_param.contains(param) ? sources_of(slot.value).contains(param)
                                                        : of_new_param.contains(slot.value);
      if (is_copy) mark(slot, "optim.exact");
    }
  }

  // Beside a larger neighbour, a packed dividend can round up many times over. The unsigned formats
  // are made so that the root of a second moment rises with it. No other divisor does, however
  // wide, so with any other no slot may be packed.
  void protect_quotients() {
    for (Operation& op : rule_.front().without_terminator()) {
      if (const Value divisor = divisor_of(&op)) follow(divisor, Path::kDirect, is_root(&op));
    }
    bool may_pack = true;
    for (const Port& slot : arguments_of(rule_)) {
      if (!divisors_.contains(slot.index)) continue;
      const bool is_signed = !slot.attributes.contains("optim.non_negative");
      const bool would_fit = divisors_[slot.index] && !slot.attributes.contains("optim.exact");
      may_pack &= would_fit && !is_signed;
      if (!would_fit || !is_signed) continue;
      mlir::emitWarning(slot.value.getLoc())
          << "'" << slot.name << "' divides, so this rule's state takes 16 bits or more. To allow "
          << "8 and 4, declare it non_negative, and rename it if a checkpoint has it at those "
             "widths";
    }
    for (const Port& slot : arguments_) {
      if (slot.role == "state" && !may_pack) mark(slot, "optim.unpacked");
    }
  }

 private:
  // How a value reaches a divisor.
  enum class Path : uint8_t { kDirect, kThroughDifference, kThroughSum };

  void mark(const Port& slot, StringRef key) {
    rule_.setArgAttr(slot.index, key, mlir::UnitAttr::get(rule_.getContext()));
  }

  bool is_element(Value value) { return stage_of_(value) == Stage::kElement; }

  // What a value is made of: its operands but for conditions, or for a slot, its last update.
  llvm::SmallVector<Value> parts_of(Value value) {
    if (const auto argument = dyn_cast<mlir::BlockArgument>(value)) {
      const Port& port = arguments_[argument.getArgNumber()];
      if (port.role != "state") return {};
      return {find(results_, "state", port.name)->value};
    }
    const auto is_number = [](Value operand) { return isa<mlir::FloatType>(operand.getType()); };
    return llvm::to_vector(
        llvm::make_filter_range(value.getDefiningOp()->getOperands(), is_number));
  }

  // grad + s * param, which is a gradient still.
  bool is_decayed_gradient(Value value) {
    auto sum = value.getDefiningOp<arith::AddFOp>();
    const Value grad = find(arguments_, "grad")->value;
    if (!sum || !llvm::is_contained(sum->getOperands(), grad)) return false;
    return (sum.getLhs() == grad ? sum.getRhs() : sum.getLhs()).getDefiningOp<arith::MulFOp>();
  }

  llvm::DenseSet<Value> sources_of(Value value) {
    llvm::DenseSet<Value> sources;
    for (llvm::SmallVector<Value> pending{value}; !pending.empty();) {
      const Value next = pending.pop_back_val();
      if (sources.insert(next).second && !is_decayed_gradient(next)) pending.append(parts_of(next));
    }
    return sources;
  }

  // The new value of a slot that builds on its old one, as an average does.
  bool is_running_sum(Value value) {
    return llvm::any_of(results_, [&](const Port& result) {
      return result.role == "state" && result.value == value &&
             sources_of(value).contains(find(arguments_, "state", result.name)->value);
    });
  }

  bool is_magnitude(Operation* op) {
    return isa<math::AbsFOp, math::PowFOp>(op) ||
           (isa<arith::MulFOp>(op) && is_element(op->getOperand(0)) &&
            is_element(op->getOperand(1)));
  }

  void follow(Value value, Path path, bool under_root) {
    if (!is_element(value)) return;
    if (!followed_.emplace(value.getAsOpaquePointer(), path, under_root).second) return;
    if (path == Path::kDirect && is_running_sum(value)) path = Path::kThroughSum;
    if (Operation* op = value.getDefiningOp()) {
      // A sum smooths the noise in its terms: AdaBelief's mean, in (g - m)^2, may be narrow.
      if (path == Path::kThroughSum && is_magnitude(op)) return;
      if (path == Path::kDirect && isa<arith::SubFOp, arith::NegFOp>(op)) {
        path = Path::kThroughDifference;
      }
      under_root = is_root(op) || (under_root && !is_magnitude(op));
    } else if (const Port& slot = arguments_[cast<mlir::BlockArgument>(value).getArgNumber()];
               slot.role == "state") {
      divisors_.try_emplace(slot.index, true).first->second &= under_root;
      // A difference of rounded values, such as a variance, can be 0 or under it.
      if (path == Path::kThroughDifference) mark(slot, "optim.exact");
    }
    for (const Value part : parts_of(value)) follow(part, path, under_root);
  }

  Rule rule_;
  std::vector<Port> arguments_, results_;
  Stages stage_of_;
  std::set<std::tuple<void*, Path, bool>> followed_;
  llvm::DenseMap<unsigned, bool> divisors_;  // By argument: whether it is always under a root.
};

}  // namespace

LogicalResult protect_state(Rule rule) {
  Protector protector(rule);
  protector.protect_copies();
  protector.protect_quotients();
  return mlir::success();
}

}  // namespace optim::frontend
