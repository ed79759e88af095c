#include "Observer.h"

#include "rushlight/Torch/Reader.h"

namespace rushlight::trace {

using namespace torch;

bool Step::isCompound() const {
  return mlir::isa<mlir::func::CallOp, mlir::func::CallIndirectOp, PrimCallMethodOp, PrimEnterOp,
                   PrimIfOp, PrimLoopOp, ShapeCalculateOp, DtypeCalculateOp>(op) ||
         rule.name == "prim.Exit";
}

std::string Step::getName(mlir::OpResult result) const {
  llvm::StringRef name = getResultName(result);
  if (name.empty() || call.isEntry)
    return name.str();
  return ((call.path.empty() ? FuncOp(call.function).getName() : call.path) + "/" + name).str();
}

} // namespace rushlight::trace
