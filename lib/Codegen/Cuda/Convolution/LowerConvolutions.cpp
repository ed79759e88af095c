#include "Common/Rewrite/Phases.h"
#include "Cuda/Matmul/MatmulProblem.h"
#include "Templates.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Convolution.h"
#include "rushlight/Core/ConvolutionKernel.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Value;

/// Whether neighbours along `axis` are known to be neighbours in memory.
static bool isContiguous(Value tensor, size_t axis) {
  StridedView view = StridedView::of(tensor);
  return view.strides[axis] == 1 && !isView(view.source.getDefiningOp());
}

/// Stores an operand with `axis` last, unless it is contiguous along that already.
static void storeAxisLast(mlir::OpOperand &operand, int64_t axis) {
  Value tensor = operand.get();
  if (isContiguous(tensor, axis))
    return;
  mlir::ImplicitLocOpBuilder builder(operand.getOwner()->getLoc(), operand.getOwner());
  auto order = llvm::to_vector(llvm::seq(getTensorType(tensor).getRank()));
  std::swap(order[axis], order.back());
  Value stored = MaterializeOp::create(builder, PermuteOp::create(builder, tensor, order));
  operand.set(PermuteOp::create(builder, stored, order));
}

/// Tiles are copied in vectors of channels, and depthwise loops read vectors of groups. Each tap
/// reads the image again, which repays one transposition.
static void orderOperands(ConvolutionOp op) {
  constexpr int64_t minVectorChannels = 4;
  int64_t last = op.getType().getRank() - 1;
  for (mlir::OpOperand &operand : op->getOpOperands()) {
    llvm::ArrayRef<SymInt> sizes = getTensorType(operand.get()).getSizes();
    bool isWeight =
        op.getKind() != ConvolutionKind::WeightGradient && &operand == &op.getRhsMutable();
    if (isWeight && sizes.back() == 1 && op.getGroups() != 1)
      storeAxisLast(operand, 0);
    else if (isWeight ? !isContiguous(operand.get(), 0)
                      : (sizes.back() >= minVectorChannels).isTrue())
      storeAxisLast(operand, last);
  }
}

/// Such a convolution is a plain matmul of its operands as they are.
static bool isPointwise(ConvolutionOp op) {
  auto areAll = [](llvm::ArrayRef<SymInt> values, int64_t wanted) {
    return llvm::all_of(values, [&](SymInt value) { return value == wanted; });
  };
  return op.getGroups() == 1 && areAll(op.getKernelSizes(), 1) && areAll(op.getStrides(), 1) &&
         areAll(op.getBefore(), 0) && areAll(op.getAfter(), 0);
}

static bool staysWhole(ConvolutionOp op) {
  return ConvolutionKernel::of(op) && isTunedSumType(getDType(op)) &&
         op.getType().getElementCount() != 0 &&
         (!isPointwise(op) || op.getKind() == ConvolutionKind::Transposed);
}

static void lowerConvolutions(mlir::Block &body, const Limits &limits) {
  auto listConvolutions = [&] { return llvm::to_vector(body.getOps<ConvolutionOp>()); };
  auto replace = [](ConvolutionOp op, Value result) {
    op.replaceAllUsesWith(result);
    op.erase();
  };
  if (listConvolutions().empty())
    return;
  // With a stride, most taps of a transposed convolution would multiply zeros.
  for (ConvolutionOp op : listConvolutions())
    if (op.getKind() == ConvolutionKind::Transposed && product(op.getStrides()) != 1 &&
        !op.isDepthwise())
      if (Value result = splitIntoPhases(op, /*sharesPadding=*/false))
        replace(op, result);
  for (ConvolutionOp op : listConvolutions())
    if (staysWhole(op))
      orderOperands(op);
    else
      replace(op, ConvolutionExpander(op).expand());
  simplify(body, limits);
}

std::unique_ptr<mlir::Pass> ptx::createLowerConvolutionsPass(const Limits &limits) {
  return makePass("rushlight-lower-gpu-convolutions",
                  "Choose a GPU's algorithm for each convolution", [=](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      lowerConvolutions(function.front(), limits);
                  });
}
