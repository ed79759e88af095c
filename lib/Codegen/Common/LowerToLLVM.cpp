#include "LowerToLLVM.h"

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
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Threading.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

using namespace rushlight;
namespace LLVM = mlir::LLVM;

/// Common/Elementary builds on two of MLIR's polynomials for f32.
static void expandMath(mlir::ModuleOp module) {
  mlir::RewritePatternSet patterns(module.getContext());
  mlir::populateMathPolynomialApproximationPatterns(patterns, [](llvm::StringRef name) {
    return llvm::is_contained({"math.log", "math.tanh"}, name);
  });
  mlir::arith::populateCeilFloorDivExpandOpsPatterns(patterns);
  mlir::walkAndApplyPatterns(module, std::move(patterns));
}

static mlir::LogicalResult lower(mlir::ModuleOp module) {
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
  // No pattern fails halfway, and LLVM folds for itself. Both would only cost time.
  mlir::ConversionConfig config;
  config.allowPatternRollback = false;
  config.foldingMode = mlir::DialectConversionFoldingMode::Never;
  return mlir::applyFullConversion(module, target, std::move(patterns), config);
}

std::unique_ptr<mlir::Pass> codegen::createLowerToLLVMPass(void (*prepare)(mlir::ModuleOp)) {
  return core::makePass(
      "rushlight-lower-to-llvm", "Lower the kernels to the LLVM dialect",
      [prepare](mlir::ModuleOp program) {
        auto kernels = llvm::to_vector(program.getOps<mlir::ModuleOp>());
        auto lowerKernel = [&](mlir::ModuleOp kernel) {
          expandMath(kernel);
          if (prepare)
            prepare(kernel);
          return lower(kernel);
        };
        if (failed(mlir::failableParallelForEach(program.getContext(), kernels, lowerKernel)))
          fail(ErrorKind::Internal, "internal error: a kernel could not be lowered to LLVM");
      },
      [](mlir::DialectRegistry &registry) {
        registry.insert<LLVM::LLVMDialect, mlir::cf::ControlFlowDialect, mlir::ub::UBDialect,
                        mlir::vector::VectorDialect>();
      });
}
