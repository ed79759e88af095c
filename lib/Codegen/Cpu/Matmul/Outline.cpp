#include "Outline.h"

#include "rushlight/Support/Format.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/MapVector.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;
using mlir::func::FuncOp;

/// Gives `function` an argument for each value that it uses from outside, and returns those values.
static Values captureOuterValues(FuncOp function) {
  llvm::MapVector<Value, Value> arguments;
  mlir::Block &entry = function.front();
  function.walk([&](mlir::Operation *op) {
    for (mlir::OpOperand &use : op->getOpOperands()) {
      Value value = use.get();
      if (function.getBody().isAncestor(value.getParentRegion()))
        continue;
      Value &argument = arguments[value];
      if (!argument)
        argument = entry.addArgument(value.getType(), value.getLoc());
      use.set(argument);
    }
  });
  function.setType(mlir::FunctionType::get(function.getContext(), entry.getArgumentTypes(), {}));
  return llvm::to_vector(llvm::make_first_range(arguments));
}

void codegen::emitOutlined(KernelEmitter &emitter, llvm::StringRef role,
                           llvm::function_ref<void()> body) {
  mlir::OpBuilder::InsertPoint caller = emitter.saveInsertionPoint();
  mlir::Block *functions = emitter.module.getBody();
  emitter.setInsertionPointToEnd(functions);
  std::string name = format("{}.{}{}", emitter.kernel.getSymName().str(), role.str(),
                            functions->getOperations().size());
  auto function = FuncOp::create(emitter, name, emitter.getFunctionType({}, {}));
  function.setPrivate();
  emitter.setInsertionPointToStart(function.addEntryBlock());
  body();
  mlir::func::ReturnOp::create(emitter);

  emitter.restoreInsertionPoint(caller);
  Values operands = captureOuterValues(function);
  mlir::func::CallOp::create(emitter, function, operands);
}
