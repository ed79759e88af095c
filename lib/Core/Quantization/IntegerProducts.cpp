/// Chooses the matmuls and convolutions that may become products of bytes.
#include "Fusion/Candidates.h"
#include "KnownValues.h"
#include "ProductRewriter.h"
#include "Transforms/UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

namespace {
class MatmulRewriter final : public ProductRewriter {
public:
  using ProductRewriter::ProductRewriter;

private:
  SymInt getDepth() override { return getTensorType(op->getOperand(0)).getSizes().back(); }
  llvm::SmallVector<int64_t> getFixedAxes(size_t side) override {
    return {type.getRank() - 1 - int64_t(side)};
  }
  std::optional<int64_t> getOuterAxis(size_t side) override { return type.getRank() - 2 + side; }

  Value multiply(Factor &left, Factor &right) override {
    return MatmulOp::create(builder, type.with(DType::I32), left.codes, right.codes);
  }

  Value sumCodes(size_t side, Value codes) override {
    return builder.reduce(Combiner::Sum, builder.cast(codes, DType::I32), getFixedAxes(side));
  }
};
} // namespace

/// The two matmuls of each attention. They stay in floats, as only then do they share a kernel.
static OpSet findAttentionMatmuls(mlir::Block &body, const ProductContext &context) {
  OpSet found;
  llvm::SmallVector<Operation *> pending;
  AttentionCandidates candidates = findAttentionCandidates(body);
  for (Operation *second : llvm::make_first_range(candidates))
    if (getTensorType(second->getResult(0)).getRank() > 2 &&
        !context.loadTimeValues.contains(skipViews(second->getOperand(1)))) {
      found.insert(second);
      pending.push_back(second->getOperand(0).getDefiningOp());
    }
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val();
    if (op && found.insert(op).second &&
        mlir::isa<MapOp, CastOp, ReduceOp, ReshapeOp, BroadcastOp>(op))
      for (Value operand : op->getOperands())
        pending.push_back(operand.getDefiningOp());
  }
  return found;
}

static void recognizeIntegerProducts(mlir::Block &body, size_t &symbolCount) {
  auto givesBytes = [](Value value) { return isByte(getDType(value)); };
  if (llvm::none_of(body,
                    [&](Operation &op) { return llvm::any_of(op.getOperands(), givesBytes); }))
    return;
  ProductContext context{findLoadTimeValues(body), symbolCount};
  OpSet attention = findAttentionMatmuls(body, context);
  for (Operation &op : body) {
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op)) {
      if (!matmul.isPacked() && !(attention.contains(matmul) && isFloat(getDType(matmul))))
        MatmulRewriter(matmul, context).run();
    } else if (auto convolution = mlir::dyn_cast<ConvolutionOp>(op)) {
      if (convolution.getKind() == ConvolutionKind::Forward && !convolution.getChannelsFirst())
        rewriteConvolution(convolution, context);
    }
  }
  dropDeadOps(body);
}

std::unique_ptr<mlir::Pass> core::createIntegerProductsPass() {
  return makePass("rushlight-integer-products", "Multiply dequantised bytes as integers",
                  [](mlir::ModuleOp module) {
                    size_t symbolCount = 0;
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      recognizeIntegerProducts(function.front(), symbolCount);
                  });
}
