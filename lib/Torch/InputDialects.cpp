#include "rushlight/Torch/IREEDialects.h"
#include "rushlight/Torch/Reader.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Complex/IR/Complex.h>
#include <mlir/Dialect/ControlFlow/IR/ControlFlow.h>
#include <mlir/Dialect/Linalg/IR/Linalg.h>
#include <mlir/Dialect/MLProgram/IR/MLProgram.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/Dialect/SCF/IR/SCF.h>
#include <mlir/Dialect/Tensor/IR/Tensor.h>

void rushlight::torch::registerInputDialects(mlir::DialectRegistry &registry) {
  registry.insert<TorchDialect, iree::FlowDialect, iree::HALDialect, iree::LinalgExtDialect,
                  iree::StreamDialect, iree::TorchConversionDialect, iree::UtilDialect>();
  registry.insert<
      mlir::arith::ArithDialect, mlir::cf::ControlFlowDialect, mlir::complex::ComplexDialect,
      mlir::func::FuncDialect, mlir::linalg::LinalgDialect, mlir::math::MathDialect,
      mlir::ml_program::MLProgramDialect, mlir::scf::SCFDialect, mlir::tensor::TensorDialect>();
}
