#include <ranges>

#include "generators/schedules/hvx/passes.h"

namespace optim::gen::hvx {
namespace {

using namespace Halide;
using namespace Halide::Internal;

bool is_float_arithmetic(const Expr& expr) {
  if (const Cast* cast = expr.as<Cast>()) {
    return cast->type.is_float() || cast->value.type().is_float();
  }
  const Call* call = expr.as<Call>();
  return call != nullptr && !call->args.empty() && call->args[0].type().is_float();
}

Expr load(const Type& type, const std::string& buffer, const Expr& index) {
  return Load::make(type, buffer, index, {}, {}, const_true(type.lanes()), {0, 0});
}

Stmt store(const std::string& buffer, const Expr& value, const Expr& index) {
  return Store::make(buffer, value, index, {}, const_true(value.type().lanes()), {0, 0});
}

bool has_float_arithmetic(const Expr& expr) {
  struct Search final : IRGraphVisitor {
    using IRGraphVisitor::include;
    void include(const Expr& part) override {
      found |= is_float_arithmetic(part);
      if (!found && part.type().is_vector()) IRGraphVisitor::include(part);
    }
    bool found = false;
  } search;
  search.include(expr);
  return search.found;
}

// Vectors on the stack, through which operands and results pass between the two units.
class Buffers {
 public:
  std::string add(const Type& type, const std::function<Stmt(const std::string&)>& fill) {
    const std::string name = unique_name("lanes");
    buffers_.push_back({name, type, fill(name)});
    return name;
  }

  [[nodiscard]] Stmt filled_before(Stmt code) const {
    for (const auto& [name, type, fill] : std::views::reverse(buffers_)) {
      code = Allocate::make(name, type.element_of(), MemoryType::Stack, {type.lanes()},
                            const_true(), Block::make({fill, code, Free::make(name)}));
    }
    return code;
  }

 private:
  struct Buffer {
    std::string name;
    Type type;
    Stmt fill;
  };
  std::vector<Buffer> buffers_;
};

// Conditions have no form in memory.
Expr storable(const Expr& value) {
  return value.type().is_bool() ? cast(Int(32, value.type().lanes()), value) : value;
}
Expr restored(const Type& type, const std::string& buffer, const Expr& index) {
  return type.is_bool() ? load(Int(32, type.lanes()), buffer, index) != 0
                        : load(type, buffer, index);
}

// One lane of a vector expression. Its parts that need no float arithmetic stay vectors.
class OneLane final : public IRGraphMutator {
 public:
  OneLane(Buffers& buffers, Expr lane) : buffers_(buffers), lane_(std::move(lane)) {}

  using IRGraphMutator::mutate;
  Expr mutate(const Expr& expr) override {
    if (expr.type().is_scalar()) return expr;
    if (const Broadcast* broadcast = expr.as<Broadcast>()) return broadcast->value;
    if (has_float_arithmetic(expr)) return IRGraphMutator::mutate(expr);
    Expr& operand = expr_replacements[expr];
    if (operand.defined()) return operand;
    const Expr vector = common_subexpression_elimination(storable(expr));
    const std::string buffer = buffers_.add(vector.type(), [&](const std::string& name) {
      return store(name, vector, Ramp::make(0, 1, vector.type().lanes()));
    });
    return operand = restored(expr.type().element_of(), buffer, lane_);
  }

 private:
  using IRGraphMutator::visit;
  Expr visit(const Cast* op) override {
    return Cast::make(op->type.element_of(), mutate(op->value));
  }
  Expr visit(const Reinterpret* op) override {
    return Reinterpret::make(op->type.element_of(), mutate(op->value));
  }
  Expr visit(const Call* op) override {
    return Call::make(op->type.element_of(), op->name, mutate_with_changes(op->args).first,
                      op->call_type);
  }

  Buffers& buffers_;
  Expr lane_;
};

// Replaces the outermost float operations of an expression with the results of loops.
class OutermostFloats final : public IRGraphMutator {
 public:
  using IRGraphMutator::mutate;
  Expr mutate(const Expr& expr) override {
    if (expr.type().is_scalar() || !is_float_arithmetic(expr)) return IRGraphMutator::mutate(expr);
    Expr& result = expr_replacements[expr];
    if (result.defined()) return result;
    const int lanes = expr.type().lanes();
    const std::string lane = unique_name("lane");
    const Expr index = Variable::make(Int(32), lane);
    const Expr value =
        common_subexpression_elimination(storable(OneLane(buffers, index).mutate(expr)));
    const std::string buffer =
        buffers.add(value.type().with_lanes(lanes), [&](const std::string& name) {
          return For::make(lane, 0, lanes, ForType::Serial, Partition::Never, DeviceAPI::None,
                           store(name, value, index));
        });
    return result = restored(expr.type(), buffer, Ramp::make(0, 1, lanes));
  }

  Buffers buffers;
};

class ScalarFloats final : public IRMutator {
  using IRMutator::visit;

  static Stmt with_loops(const Expr& value, const std::function<Stmt(const Expr&)>& use) {
    if (value.type().is_scalar()) return use(value);
    OutermostFloats floats;
    const Expr rest =
        common_subexpression_elimination(floats.mutate(substitute_in_all_lets(value)));
    return floats.buffers.filled_before(use(rest));
  }

  Stmt visit(const Store* op) override {
    return with_loops(op->value, [&](const Expr& value) {
      return Store::make(op->name, value, op->index, op->param, op->predicate, op->alignment);
    });
  }

  Stmt visit(const LetStmt* op) override {
    return with_loops(op->value, [&](const Expr& value) {
      return LetStmt::make(op->name, value, mutate(op->body));
    });
  }
};

}  // namespace

Stmt loop_over_floats(const Stmt& code) { return ScalarFloats().mutate(code); }

}  // namespace optim::gen::hvx
