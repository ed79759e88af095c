#include "PackQuantized.h"

#include "Cpu/Matmul/FmaTile.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Indexing.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::OpOperand;
using mlir::Value;

namespace {
/// Finds the weights behind an operand that hold one contiguous row for each of its columns.
struct RowFinder {
  /// Returns whether the operand follows from weights alone, in a few steps.
  bool visit(OpOperand &use, const Indices &indices) {
    mlir::Operation *op = use.get().getDefiningOp();
    if (--stepsLeft < 0 || !op || isTangled(indices, getTensorType(use.get()).getSizes()))
      return false;
    if (isView(op))
      return visit(op->getOpOperand(0), getViewedIndices(op, indices));
    if (mlir::isa<CastOp, MapOp>(op) && (isFree(op) || !keepable.contains(use.get())))
      return llvm::all_of(op->getOpOperands(), [&](OpOperand &own) { return visit(own, indices); });
    TensorType type = getTensorType(use.get());
    SymInt length = floorDiv(type.getElementCount(), columns);
    SymInt inRow = linearize(indices, type.getSizes()) - column * length;
    if ((length > 1).isTrue() && length * columns == type.getElementCount() && !isFree(op) &&
        !inRow.dependsOn(column) && (inRow >= 0 && inRow < length).isTrue())
      uses.insert(&use);
    return keepable.contains(use.get());
  }

  const llvm::DenseSet<Value> &keepable;
  SymInt column, columns;
  llvm::SetVector<OpOperand *> uses{};
  int stepsLeft = 64;
};
} // namespace

/// The same tensor, as a view of its panels.
static Value storeInPanels(mlir::ImplicitLocOpBuilder &builder, Value weight, SymInt columns,
                           int64_t width) {
  TensorType type = getTensorType(weight);
  SymInt length = floorDiv(type.getElementCount(), columns), panels = ceilDiv(columns, width);
  Value rows = ReshapeOp::create(builder, type.with({columns, length}), weight);
  Value packed = PackOp::create(builder, type.with({panels, length, width}),
                                PermuteOp::create(builder, rows, {1, 0}));
  Value padded = ReshapeOp::create(builder, type.with({panels * width, length}),
                                   PermuteOp::create(builder, packed, {0, 2, 1}));
  rows = SliceOp::create(builder, rows.getType(), padded, Shape(2, 0), Shape(2, 1));
  return ReshapeOp::create(builder, type, rows);
}

void codegen::packQuantized(MatmulOp matmul, const llvm::DenseSet<Value> &keepable,
                            const Target &target) {
  llvm::ArrayRef<SymInt> sizes = matmul.getRhs().getType().getSizes();
  if (!sizes.back().isConstant() || (sizes.back() <= 1).isTrue())
    return;
  Indices indices = getVariables(".i", sizes);
  RowFinder finder{keepable, indices.back(), sizes.back()};
  if (!finder.visit(matmul.getRhsMutable(), indices))
    return;
  int64_t width = choosePanelWidth(target, matmul.getType().getDType(), sizes.back());
  for (OpOperand *use : finder.uses) {
    mlir::ImplicitLocOpBuilder builder(matmul.getLoc(), use->getOwner());
    use->set(storeInPanels(builder, use->get(), sizes.back(), width));
  }
}
