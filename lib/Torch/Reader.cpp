#include "rushlight/Torch/Reader.h"

#include "WeightKeys.h"
#include "rushlight/Torch/TorchDialect.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Parser/Parser.h>

namespace rushlight::torch {

void registerInputDialects(mlir::DialectRegistry &registry) {
  registry.insert<TorchDialect, mlir::arith::ArithDialect, mlir::func::FuncDialect>();
}

mlir::OwningOpRef<mlir::ModuleOp> readProgram(std::unique_ptr<llvm::MemoryBuffer> file,
                                              llvm::SourceMgr &sources, mlir::MLIRContext &context,
                                              ReadOptions options) {
  sources.AddNewSourceBuffer(std::move(file), llvm::SMLoc());
  auto module = mlir::parseSourceFile<mlir::ModuleOp>(sources, &context);
  if (!module || failed(assignWeightKeys(*module)))
    return nullptr;
  return module;
}

llvm::StringRef getResultName(mlir::OpResult result) {
  auto names = result.getOwner()->getAttrOfType<mlir::ArrayAttr>("rushlight.names");
  return names ? mlir::cast<mlir::StringAttr>(names[result.getResultNumber()]).getValue() : "";
}

} // namespace rushlight::torch
