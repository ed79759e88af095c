#include "Passes.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Support/Error.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVM.h"
#include "mlir/Conversion/LLVMCommon/ConversionTarget.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVM.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Threading.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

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

/// Common/Elementary builds on two of MLIR's polynomials for f32. What it leaves goes to the C
/// library.
static void expandMath(mlir::ModuleOp module) {
  mlir::RewritePatternSet patterns(module.getContext());
  mlir::populateMathPolynomialApproximationPatterns(patterns, [](llvm::StringRef name) {
    return llvm::is_contained({"math.log", "math.tanh"}, name);
  });
  mlir::arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  mlir::walkAndApplyPatterns(module, std::move(patterns));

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

static mlir::LogicalResult lower(mlir::ModuleOp module) {
  expandMath(module);
  mlir::LLVMTypeConverter types(module.getContext());
  mlir::RewritePatternSet patterns(module.getContext());
  mlir::populateSCFToControlFlowConversionPatterns(patterns);
  mlir::cf::populateControlFlowToLLVMConversionPatterns(types, patterns);
  mlir::arith::populateArithToLLVMConversionPatterns(types, patterns);
  mlir::populateMathToLLVMConversionPatterns(types, patterns);
  mlir::populateVectorToLLVMConversionPatterns(types, patterns);
  mlir::ub::populateUBToLLVMConversionPatterns(types, patterns);
  mlir::populateFuncToLLVMConversionPatterns(types, patterns);
  mlir::LLVMConversionTarget target(*module.getContext());
  target.addLegalOp<mlir::ModuleOp>();
  return mlir::applyFullConversion(module, target, std::move(patterns));
}

std::unique_ptr<mlir::Pass> codegen::createLowerToLLVMPass() {
  return core::makePass(
      "rushlight-lower-to-llvm", "Lower the kernels to the LLVM dialect",
      [](mlir::ModuleOp program) {
        auto kernels = llvm::to_vector(program.getOps<mlir::ModuleOp>());
        if (failed(mlir::failableParallelForEach(program.getContext(), kernels, lower)))
          fail(ErrorKind::Internal, "internal error: a kernel could not be lowered to LLVM");
      },
      [](mlir::DialectRegistry &registry) {
        registry.insert<LLVM::LLVMDialect, mlir::cf::ControlFlowDialect, mlir::ub::UBDialect,
                        mlir::vector::VectorDialect>();
      });
}
