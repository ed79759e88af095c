#include "Common/Rewrite/QuantizedPacker.h"
#include "MatmulProblem.h"
#include "Templates.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/PassSupport.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Value;

/// A row of words is then a line of memory, which eight threads read.
static constexpr int64_t panelWidth = 32;

/// A file's blocks are not aligned, and so could only be read a byte at a time.
static void packQuantized(MatmulOp matmul, DequantizeOp operand) {
  QuantizedPacker packer(operand, panelWidth, /*maxCodeBits=*/8);
  packer.packParameters();
  packer.packCodes();
  mlir::Builder builder(matmul);
  mlir::NamedAttrList entries;
  entries.set("panel", builder.getI64IntegerAttr(panelWidth));
  if (matmul->hasAttr(mayRoundLeftAttrName))
    entries.set(mayRoundKey, builder.getUnitAttr());
  matmul.setLayoutAttr(entries.getDictionary(builder.getContext()));
}

/// `ldmatrix` cannot transpose bytes.
static void storeDepthLast(MatmulOp matmul) {
  Value weight = matmul.getRhs();
  if (getTensorType(weight).getRank() != 2 || StridedView::of(weight).strides.front() == 1)
    return;
  mlir::ImplicitLocOpBuilder builder(matmul.getLoc(), matmul);
  llvm::SmallVector<int64_t> order = {1, 0};
  Value stored = MaterializeOp::create(builder, PermuteOp::create(builder, weight, order));
  matmul.getRhsMutable().set(PermuteOp::create(builder, stored, order));
}

static void packWeights(mlir::Block &body) {
  llvm::DenseSet<Value> constants = findConstantValues(body);
  llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(body);
  for (MatmulOp matmul : body.getOps<MatmulOp>()) {
    Value weight = matmul.getRhs();
    auto operand = skipViews(weight).getDefiningOp<DequantizeOp>();
    DType sumType = getDType(matmul);
    if (operand && constants.contains(operand) && isFloat(sumType) &&
        (operand.getType().getSizes().back() > 1).isTrue() && !hasBlocksOfColumns(operand))
      packQuantized(matmul, operand);
    else if (sumType == DType::I32 && isByte(getDType(weight)) && loadTimeValues.contains(weight))
      storeDepthLast(matmul);
  }
}

std::unique_ptr<mlir::Pass> ptx::createPackWeightsPass() {
  return makePass("rushlight-pack-gpu-weights", "Lay constant matmul operands out for a GPU",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      packWeights(function.front());
                  });
}
