#include "ByteSigns.h"
#include "Common/Rewrite/CodeLayout.h"
#include "Common/Rewrite/PanelLayout.h"
#include "Cpu/Matmul/AmxTile.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Passes.h"
#include "PackQuantized.h"
#include "SplitDepth.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/TiedGathers.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

/// A weight that serves every batch is packed once.
static mlir::Value skipBatchBroadcast(mlir::Value operand) {
  auto broadcast = operand.getDefiningOp<BroadcastOp>();
  if (!broadcast)
    return operand;
  llvm::ArrayRef<SymInt> from = broadcast.getInput().getType().getSizes(),
                         to = broadcast.getType().getSizes();
  bool isPlain =
      llvm::all_of_zip(from, to, [](SymInt in, SymInt out) { return in == 1 || in == out; });
  return isPlain && from.take_back(2) == to.take_back(2) ? broadcast.getInput() : operand;
}

/// The slice by which a matmul takes one matrix from a stack, such as the weights of an expert, if
/// only the call knows which. The whole stack is packed then.
static SliceOp findSliceOfStack(MatmulOp matmul) {
  auto slice = matmul.getRhs().getDefiningOp<SliceOp>();
  if (!slice || slice.getType().getRank() != 3 || slice.getStarts()[0].isConstant())
    return {};
  bool takesWholeMatrices = slice.getType().getSizes().drop_front() ==
                                slice.getInput().getType().getSizes().drop_front() &&
                            llvm::all_of(slice.getSteps(), [](SymInt step) { return step == 1; });
  return takesWholeMatrices ? slice : nullptr;
}

/// What would be packed for the right operand.
static mlir::Value getWeight(MatmulOp matmul) {
  SliceOp slice = findSliceOfStack(matmul);
  return slice ? slice.getInput() : skipBatchBroadcast(matmul.getRhs());
}

/// A left operand in the compute type is read where it lies, so widening it once saves every thread
/// of every matmul a copy. Views are left alone, as they may be far larger than what they view.
static void widenLeftOperand(MatmulOp matmul, llvm::DenseMap<mlir::Value, mlir::Value> &widened) {
  mlir::Value left = matmul.getLhs();
  TensorType type = getTensorType(left);
  if (!isHalf(type.getDType()) || isFree(skipAliases(left).getDefiningOp()))
    return;
  mlir::ImplicitLocOpBuilder builder(matmul.getLoc(), matmul);
  if (!widened.contains(left))
    widened[left] =
        MaterializeOp::create(builder, CastOp::create(builder, type.with(DType::F32), left));
  matmul.getLhsMutable().set(widened[left]);
}

static PanelLayout chooseLayout(MatmulOp matmul, const Target &target) {
  DType left = matmul.getLhs().getType().getDType(), right = matmul.getRhs().getType().getDType();
  DType sum = matmul.getType().getDType();
  if (target.hasMatrixUnit && AmxTile::multiplies({left, right, sum}))
    return AmxTile::getLayout(right);
  return {choosePanelWidth(target, sum, matmul.getType().getSizes().back()),
          MultiplyInstruction::choose(target, left, right, sum).getGroup()};
}

static PanelLayout packRightOperand(MatmulOp matmul, bool isConstant, const Target &target) {
  mlir::Value weight = getWeight(matmul);
  PanelLayout layout = chooseLayout(matmul, target);
  mlir::ImplicitLocOpBuilder builder(matmul.getLoc(), matmul);
  PackOp packed = layout.pack(builder, weight);
  if (isConstant && layout.group == 1)
    if (auto gathers = findTiedGathers(*matmul->getBlock(), weight); !gathers.empty())
      gatherFromColumns(gathers, viewPanels(builder, packed, 1, getTensorType(weight)));
  mlir::Value operand = packed;
  if (SliceOp slice = findSliceOfStack(matmul)) {
    Shape sizes = packed.getType().getShape(), starts(sizes.size(), 0);
    sizes[0] = slice.getType().getSizes()[0];
    starts[0] = slice.getStarts()[0];
    operand = SliceOp::create(builder, packed.getType().with(sizes), packed, starts,
                              Shape(sizes.size(), 1));
  }
  matmul.getRhsMutable().set(operand);
  matmul.setLayoutAttr(packed.getLayout());
  return layout;
}

/// Whether the left rows are so many overlapping windows that a live weight is worth packing on
/// each call. Tiles then read the windows in place.
static bool repaysLivePacking(MatmulOp matmul) {
  constexpr int64_t leastRows = 512;
  mlir::Value left = matmul.getLhs();
  while (isView(left.getDefiningOp()) && !left.getDefiningOp<StridedOp>())
    left = left.getDefiningOp()->getOperand(0);
  auto windows = left.getDefiningOp<StridedOp>();
  TensorType right = matmul.getRhs().getType();
  return windows && right.getElementCount().isConstant() &&
         !skipViews(matmul.getRhs()).getDefiningOp<DequantizeOp>() &&
         !(windows.getType().getElementCount() <= windows.getInput().getType().getElementCount())
              .isTrue() &&
         !(matmul.getType().getSizes().end()[-2] < leastRows).isTrue();
}

static void packWeights(mlir::Block &body, const Target &target) {
  matchByteSigns(body, target);
  packQuantized(body, target);
  llvm::DenseSet<mlir::Value> loadTimeValues = findLoadTimeValues(body);
  llvm::DenseMap<mlir::Value, mlir::Value> widened;
  for (MatmulOp matmul : llvm::to_vector(body.getOps<MatmulOp>())) {
    if (matmul.isPacked() || matmul.getRhs().getType().getElementCount() == 0)
      continue;
    bool isConstant = loadTimeValues.contains(getWeight(matmul));
    if (!isConstant && !repaysLivePacking(matmul))
      continue;
    PanelLayout layout = packRightOperand(matmul, isConstant, target);
    if (layout.group == 1)
      widenLeftOperand(matmul, widened);
  }
  splitDeepMatmuls(body);
}

std::unique_ptr<mlir::Pass> codegen::createPackWeightsPass(const Target &target) {
  return makePass("rushlight-pack-weights", "Lay constant matmul operands out in panels",
                  [=](mlir::ModuleOp module) {
                    for (auto function : llvm::to_vector(module.getOps<mlir::func::FuncOp>()))
                      packWeights(function.front(), target);
                  });
}
