#include "Entry/EntryFunction.h"
#include "Unsupported.h"

#include "rushlight/Torch/Reader.h"
#include "rushlight/Trace/Marks.h"

#include <mlir/Pass/Pass.h>

namespace rushlight::trace {

static std::vector<Entry> selectEntries(const ModuleTrace &moduleTrace) {
  const std::vector<std::string> &names = moduleTrace.options.functions;
  if (names.empty() && moduleTrace.options.takesAllPublic && moduleTrace.options.returns.empty())
    if (std::vector<Entry> entries = moduleTrace.program.listPublicEntries(); !entries.empty())
      return entries;
  if (names.empty())
    return {moduleTrace.program.selectEntry("")};
  std::vector<Entry> entries;
  for (const std::string &name : names) {
    if (llvm::count(names, name) > 1)
      fail("the function '{}' is asked for more than once", name);
    entries.push_back(moduleTrace.program.selectEntry(name));
  }
  return entries;
}

static bool callsManualSeed(mlir::ModuleOp module) {
  bool isFound = false;
  module.walk([&](mlir::Operation *op) {
    llvm::StringRef name = op->getName().getStringRef();
    if (auto held =
            name == "torch.operator" ? op->getAttrOfType<mlir::StringAttr>("name") : nullptr)
      name = held.getValue();
    isFound |= name.ends_with("aten.manual_seed");
  });
  return isFound;
}

static void replaceContents(mlir::ModuleOp module, Functions functions) {
  if (callsManualSeed(module))
    module->setAttr(seedsItselfAttrName, mlir::UnitAttr::get(module.getContext()));
  module.getBody()->clear();
  module->removeAttr(torch::cutOffAttrName);
  for (mlir::OwningOpRef<FuncOp> &function : functions)
    module.push_back(function.release());
}

/// Unsupported ops come before any other fault, unless the trace may never have reached them. They
/// are looked for only after a failure, so that one in a branch that is not taken stops nothing.
static void report(const Failure &failure, ModuleTrace &moduleTrace,
                   llvm::ArrayRef<Entry> entries) {
  UnsupportedOps unsupported(moduleTrace, entries);
  if (unsupported.isCertain() || (failure.isUnsupportedOp && !unsupported.empty()))
    unsupported.emit();
  else
    failure.emit();
}

static mlir::LogicalResult traceModule(mlir::ModuleOp module, const TraceOptions &options) {
  ModuleTrace moduleTrace(module, options);
  std::vector<Entry> entries = selectEntries(moduleTrace);
  try {
    replaceContents(module, traceEntries(moduleTrace, entries));
    return mlir::success();
  } catch (const Failure &failure) {
    report(failure, moduleTrace, entries);
    return mlir::failure();
  }
}

namespace {
class TracePass : public mlir::PassWrapper<TracePass, mlir::OperationPass<mlir::ModuleOp>> {
public:
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TracePass)

  explicit TracePass(TraceOptions options) : options(std::move(options)) {
    functions = this->options.functions;
    returns = this->options.returns;
  }
  TracePass(const TracePass &other) : PassWrapper(other), options(other.options) {}

  llvm::StringRef getName() const override { return "Trace"; }
  llvm::StringRef getArgument() const override { return "rushlight-trace"; }
  llvm::StringRef getDescription() const override {
    return "Evaluate the entry functions, leaving only core primitives";
  }
  void getDependentDialects(mlir::DialectRegistry &registry) const override {
    registry.insert<core::CoreDialect, mlir::func::FuncDialect>();
  }

  void runOnOperation() override {
    options.functions.assign(functions.begin(), functions.end());
    options.returns.assign(returns.begin(), returns.end());
    try {
      if (succeeded(traceModule(getOperation(), options)))
        return;
    } catch (const std::exception &error) {
      emitCaught(getOperation().getLoc(), error);
    }
    signalPassFailure();
  }

private:
  TraceOptions options;
  ListOption<std::string> functions{*this, "function", llvm::cl::desc("The entry functions")};
  ListOption<std::string> returns{*this, "return",
                                  llvm::cl::desc("Values to return in place of the results")};
};
} // namespace

} // namespace rushlight::trace

std::unique_ptr<mlir::Pass> rushlight::createTracePass(TraceOptions options) {
  return std::make_unique<trace::TracePass>(std::move(options));
}
