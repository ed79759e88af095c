#include "Common/LowerToLLVM.h"

#include "Passes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
namespace math = mlir::math;
namespace LLVM = mlir::LLVM;

/// Calls the C library on each lane, for the functions that LLVM has no intrinsic for.
static void callLibm(mlir::Operation *op, mlir::SymbolTable &symbols) {
  mlir::ImplicitLocOpBuilder builder(op->getLoc(), op);
  mlir::Value result = op->getOperand(0);
  mlir::Type element = mlir::getElementTypeOrSelf(result);
  std::string name = op->getName().stripDialect().str() + (element.isF32() ? "f" : "");
  auto callee = symbols.lookup<LLVM::LLVMFuncOp>(name);
  if (!callee) {
    mlir::OpBuilder detached(op->getContext());
    callee = LLVM::LLVMFuncOp::create(detached, op->getLoc(), name,
                                      LLVM::LLVMFunctionType::get(element, element));
    symbols.insert(callee);
  }
  auto call = [&](mlir::Value x) { return LLVM::CallOp::create(builder, callee, x).getResult(); };
  if (auto vector = mlir::dyn_cast<mlir::VectorType>(result.getType()))
    for (int64_t lane = 0; lane < vector.getNumElements(); ++lane)
      result = mlir::vector::InsertOp::create(
          builder, call(mlir::vector::ExtractOp::create(builder, result, lane)), result, lane);
  else
    result = call(result);
  op->getResult(0).replaceAllUsesWith(result);
  op->erase();
}

/// What Common/Elementary leaves goes to the C library.
static void replaceMath(mlir::ModuleOp module) {
  mlir::SymbolTable symbols(module);
  module.walk([&](mlir::Operation *op) {
    if (mlir::isa<math::ErfOp, math::ExpM1Op, math::Log1pOp>(op))
      return callLibm(op, symbols);
    // A CPU without fused multiply-add would call the library for each one.
    if (mlir::isa<math::FmaOp>(op)) {
      mlir::OpBuilder builder(op);
      op->replaceAllUsesWith(LLVM::FMulAddOp::create(builder, op->getLoc(), op->getOperand(0),
                                                     op->getOperand(1), op->getOperand(2)));
      op->erase();
    }
  });
}

std::unique_ptr<mlir::Pass> codegen::createLowerToLLVMPass() {
  return createLowerToLLVMPass(replaceMath);
}
