// The optim dialect has attributes alone. They say what a function's arguments and results are to
// an optimizer, and so make it a rule. docs/custom-rules.md lists them.
#pragma once

#include <llvm/ADT/DenseMap.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/Dialect.h>

namespace optim::frontend {

using mlir::Attribute;
using mlir::emitError;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::StringRef;
using mlir::success;
using mlir::Value;
using Rule = mlir::func::FuncOp;

class OptimDialect : public mlir::Dialect {
 public:
  explicit OptimDialect(mlir::MLIRContext* context);
  static StringRef getDialectNamespace() { return "optim"; }

  LogicalResult verifyOperationAttribute(Operation* op, mlir::NamedAttribute attribute) override;
  LogicalResult verifyRegionArgAttribute(Operation* op, unsigned region, unsigned argument,
                                         mlir::NamedAttribute attribute) override;
  LogicalResult verifyRegionResultAttribute(Operation* op, unsigned region, unsigned result,
                                            mlir::NamedAttribute attribute) override;
};

inline constexpr const char* kPerStep = "optim.per_step";  // On an operation that was hoisted.

// How often a value changes.
enum class Stage : uint8_t { kConstant, kSetting, kStep, kElement };

// An argument or a result. `{optim.state = "m"}` has the role "state" and the name "m".
struct Port {
  unsigned index;
  Value value;
  StringRef role;  // Empty if it has none.
  StringRef name;
  mlir::DictionaryAttr attributes;

  [[nodiscard]] bool persists() const { return role == "state" || role == "carry"; }
};

// Whether a rule, an option or a slot may have this name.
bool is_identifier(StringRef text);

std::vector<Port> arguments_of(Rule rule);
std::vector<Port> results_of(Rule rule);
const Port* find(const std::vector<Port>& ports, StringRef role, StringRef name = {});
void add_result(Rule rule, Value value, StringRef role, mlir::Attribute name);
// What a result of this role may depend on.
Stage latest_stage(const Port& result);

// Remembers its answers, so no operation may be erased while it lives.
class Stages {
 public:
  explicit Stages(Rule rule);
  Stage operator()(Value value);

 private:
  llvm::DenseMap<Value, Stage> known_;
};

}  // namespace optim::frontend

MLIR_DECLARE_EXPLICIT_TYPE_ID(optim::frontend::OptimDialect)
