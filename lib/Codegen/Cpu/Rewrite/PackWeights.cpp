#include "Cpu/Matmul/AmxTile.h"
#include "Cpu/Matmul/FmaTile.h"
#include "PackQuantized.h"
#include "Winograd.h"
#include "rushlight/Codegen/Passes.h"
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
  mlir::OpBuilder builder(matmul);
  if (!widened.contains(left))
    widened[left] = CastOp::create(builder, matmul.getLoc(), type.with(DType::F32), left);
  matmul.getLhsMutable().set(widened[left]);
}

static void packWeights(mlir::Block &body, const Target &target, size_t &winogradCount) {
  llvm::DenseSet<mlir::Value> keepable = findKeepableValues(body);
  llvm::DenseMap<mlir::Value, mlir::Value> widened;
  for (MatmulOp matmul : llvm::to_vector(body.getOps<MatmulOp>())) {
    mlir::Value weight = skipBatchBroadcast(matmul.getRhs());
    TensorType type = getTensorType(weight);
    if (matmul.getPacked() || type.getElementCount() == 0)
      continue;
    if (!keepable.contains(weight)) {
      packQuantized(matmul, keepable, target);
      continue;
    }
    // Its branch would keep a constant convolution from moving to load time.
    if (MatmulOp faster = keepable.contains(matmul)
                              ? MatmulOp()
                              : rewriteAsWinograd(matmul, winogradCount, target)) {
      ++winogradCount;
      matmul = faster;
      weight = skipBatchBroadcast(matmul.getRhs());
      type = getTensorType(weight);
    }
    Shape sizes = type.getShape();
    SymInt columns = sizes.back(), depth = sizes.end()[-2];
    bool isPaired = target.hasMatrixUnit && type.getDType() == DType::BF16 &&
                    matmul.getLhs().getType().getDType() == DType::BF16;
    int64_t width = isPaired ? AmxTile::side : choosePanelWidth(target, type.getDType(), columns);
    if (isPaired)
      depth = ceilDiv(depth, width) * width;
    sizes.resize(sizes.size() - 2);
    sizes.insert(sizes.end(), {ceilDiv(columns, width), depth, width});
    mlir::OpBuilder builder(matmul);
    matmul.getRhsMutable().set(
        PackOp::create(builder, matmul.getLoc(), type.with(sizes), weight, isPaired));
    matmul.setPacked(true);
    matmul.setPaired(isPaired);
    if (!isPaired)
      widenLeftOperand(matmul, widened);
  }
}

std::unique_ptr<mlir::Pass> codegen::createPackWeightsPass(const Target &target) {
  return makePass("rushlight-pack-weights", "Lay constant matmul operands out in panels",
                  [=](mlir::ModuleOp module) {
                    size_t winogradCount = 0;
                    for (auto function : llvm::to_vector(module.getOps<mlir::func::FuncOp>()))
                      packWeights(function.front(), target, winogradCount);
                  });
}
