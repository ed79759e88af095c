#include "PackQuantized.h"

#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/PanelLayout.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::OpOperand;
using mlir::Value;

/// Whether the tensor that is read holds one contiguous row for each column of the operand.
static bool hasRowForEachColumn(const Expansion::Read &read, SymInt column, SymInt columns) {
  Value weight = read.use->get();
  SymInt count = getTensorType(weight).getElementCount(), length = floorDiv(count, columns);
  SymInt inRow = read.position - column * length;
  return (length > 1).isTrue() && length * columns == count && !isFree(weight.getDefiningOp()) &&
         !inRow.dependsOn(column) && (inRow >= 0 && inRow < length).isTrue();
}

/// The same tensor, as a view of its panels.
static Value storeInPanels(mlir::ImplicitLocOpBuilder &builder, Value weight, SymInt columns,
                           int64_t width) {
  TensorType type = getTensorType(weight);
  SymInt length = floorDiv(type.getElementCount(), columns), panels = ceilDiv(columns, width);
  Value rows = ReshapeOp::create(builder, type.with({columns, length}), weight);
  Value packed = PanelLayout{width}.pack(builder, PermuteOp::create(builder, rows, {1, 0}));
  Value padded = ReshapeOp::create(builder, type.with({panels * width, length}),
                                   PermuteOp::create(builder, packed, {0, 2, 1}));
  rows = SliceOp::create(builder, rows.getType(), padded, Shape(2, 0), Shape(2, 1));
  return ReshapeOp::create(builder, type, rows);
}

void codegen::packQuantized(DequantizeOp operand, const llvm::DenseSet<Value> &loadTimeValues,
                            const Target &target) {
  SymInt columns = operand.getType().getSizes().back();
  if (!columns.isConstant() || (columns <= 1).isTrue())
    return;
  llvm::SetVector<OpOperand *> uses;
  for (OpOperand &part : operand->getOpOperands()) {
    Indices indices = getVariables(".i", getTensorType(part.get()).getSizes());
    Expansion expansion = findExpansion(part, indices, loadTimeValues).value_or(Expansion());
    for (const Expansion::Read &read : expansion.reads)
      if (hasRowForEachColumn(read, indices.back(), columns))
        uses.insert(read.use);
  }
  int64_t width = choosePanelWidth(target, getComputeType(operand.getType().getDType()), columns);
  for (OpOperand *use : uses) {
    mlir::ImplicitLocOpBuilder builder(operand.getLoc(), use->getOwner());
    use->set(storeInPanels(builder, use->get(), columns, width));
  }
}
