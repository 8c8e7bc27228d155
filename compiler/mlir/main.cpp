// optim-opt: optimc's front end for rules in MLIR. It is a program of its own, so that optimc needs
// no MLIR, and Halide's LLVM never meets MLIR's.
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Pass/PassManager.h>
#include <mlir/Pass/PassRegistry.h>
#include <mlir/Tools/mlir-opt/MlirOptMain.h>
#include <mlir/Transforms/Passes.h>

#include "compiler/mlir/passes.h"

namespace optim::frontend {
namespace {

using Step = LogicalResult (*)(Rule);

// Runs a step on each rule of a module, in order.
template <Step step>
class RulePass : public mlir::PassWrapper<RulePass<step>, mlir::OperationPass<mlir::ModuleOp>> {
 public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(RulePass)

  RulePass(StringRef flag, StringRef purpose) : flag_(flag), purpose_(purpose) {}
  [[nodiscard]] StringRef getArgument() const override { return flag_; }
  [[nodiscard]] StringRef getDescription() const override { return purpose_; }
  void getDependentDialects(mlir::DialectRegistry& dialects) const override {
    dialects.insert<mlir::arith::ArithDialect, mlir::math::MathDialect>();
  }

  void runOnOperation() override {
    for (Operation& op : *this->getOperation().getBody()) {
      const auto rule = dyn_cast<Rule>(op);
      if (!rule) mlir::emitError(op.getLoc()) << "expected a rule, which is a func.func";
      if (!rule || failed(step(rule))) this->signalPassFailure();
    }
  }

 private:
  StringRef flag_, purpose_;
};

template <Step step>
void register_pass(StringRef flag, StringRef purpose) {
  mlir::registerPass([=] { return std::make_unique<RulePass<step>>(flag, purpose); });
}

constexpr const char* kPipeline =
    "optim-verify,canonicalize,cse,optim-drop-unused-state,optim-fold-flags,canonicalize,cse,"
    "optim-simplify,canonicalize,cse,optim-hoist-scalars";

void register_passes() {
  mlir::registerCanonicalizerPass();
  mlir::registerCSEPass();
  register_pass<verify_rule>("optim-verify", "Check that each function is a rule");
  register_pass<drop_unused_state>("optim-drop-unused-state", "Remove slots that have no effect");
  register_pass<fold_flags>("optim-fold-flags", "Find the options under which a slot is used");
  register_pass<simplify>("optim-simplify", "Move work from elements to scalars");
  register_pass<hoist_scalars>("optim-hoist-scalars", "Mark what is computed once a step");
  register_pass<export_rule>("optim-export", "Print each rule as JSON, for optimc");
  mlir::PassPipelineRegistration<>("optim-pipeline", "All that optimc does to a rule",
                                   [](mlir::OpPassManager& passes) {
                                     std::ignore = mlir::parsePassPipeline(kPipeline, passes);
                                   });
}

}  // namespace
}  // namespace optim::frontend

int main(int argc, char** argv) {
  optim::frontend::register_passes();
  mlir::DialectRegistry dialects;
  dialects.insert<mlir::arith::ArithDialect, mlir::func::FuncDialect, mlir::math::MathDialect,
                  optim::frontend::OptimDialect>();
  return mlir::asMainReturnCode(mlir::MlirOptMain(argc, argv, "liboptim's rules\n", dialects));
}
