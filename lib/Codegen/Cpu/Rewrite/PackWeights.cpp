#include "ByteSigns.h"
#include "Cpu/Matmul/AmxTile.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/PanelLayout.h"
#include "Cpu/Passes.h"
#include "PackQuantized.h"
#include "Winograd.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"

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

static PanelLayout packRightOperand(MatmulOp matmul, const Target &target) {
  mlir::Value weight = skipBatchBroadcast(matmul.getRhs());
  PanelLayout layout = chooseLayout(matmul, target);
  mlir::ImplicitLocOpBuilder builder(matmul.getLoc(), matmul);
  PackOp packed = layout.pack(builder, weight);
  matmul.getRhsMutable().set(packed);
  matmul.setLayoutAttr(packed.getLayout());
  return layout;
}

static void packWeights(mlir::Block &body, const Target &target, size_t &winogradCount) {
  matchByteSigns(body, target);
  llvm::DenseSet<mlir::Value> loadTimeValues = findLoadTimeValues(body);
  llvm::DenseMap<mlir::Value, mlir::Value> widened;
  for (MatmulOp matmul : llvm::to_vector(body.getOps<MatmulOp>())) {
    if (matmul.isPacked() || matmul.getRhs().getType().getElementCount() == 0)
      continue;
    if (auto quantized = matmul.getRhs().getDefiningOp<DequantizeOp>())
      packQuantized(quantized, loadTimeValues, target);
    if (!loadTimeValues.contains(skipBatchBroadcast(matmul.getRhs())))
      continue;
    PanelLayout layout = packRightOperand(matmul, target);
    if (layout.group == 1)
      widenLeftOperand(matmul, widened);
  }
  // Lowering has left whole only those that suit Winograd's method.
  for (ConvolutionOp op : llvm::to_vector(body.getOps<ConvolutionOp>()))
    packRightOperand(rewriteAsWinograd(op, winogradCount++, target), target);
}

std::unique_ptr<mlir::Pass> codegen::createPackWeightsPass(const Target &target) {
  return makePass("rushlight-pack-weights", "Lay constant matmul operands out in panels",
                  [=](mlir::ModuleOp module) {
                    size_t winogradCount = 0;
                    for (auto function : llvm::to_vector(module.getOps<mlir::func::FuncOp>()))
                      packWeights(function.front(), target, winogradCount);
                  });
}
