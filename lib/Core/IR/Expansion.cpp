#include "rushlight/Core/Expansion.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Indexing.h"
#include "rushlight/Core/IntegerRange.h"
#include "rushlight/Support/Polynomial.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

bool core::isBatchView(mlir::Operation *op) {
  auto getMatrixSizes = [](Value value) { return getTensorType(value).getSizes().take_back(2); };
  if (!llvm::isa_and_present<BroadcastOp, SliceOp>(op) ||
      getMatrixSizes(op->getOperand(0)) != getMatrixSizes(op->getResult(0)))
    return false;
  auto slice = mlir::dyn_cast<SliceOp>(op);
  return !slice ||
         llvm::all_of(slice.getSteps().take_back(2), [](SymInt step) { return step == 1; });
}

bool core::isExpansionStep(mlir::Operation *op) {
  return llvm::isa_and_present<MapOp, CastOp>(op) && op->hasAttr(recomputedAttrName);
}

/// Visits the position of each element that the steps behind `value` read for the one at `indices`.
static void forEachRead(Value value, const Indices &indices,
                        llvm::function_ref<void(SymInt)> visit) {
  if (!isExpansionStep(value.getDefiningOp()))
    return visit(findElement(value, indices).position);
  for (Value operand : value.getDefiningOp()->getOperands())
    forEachRead(operand, indices, visit);
}

int64_t core::findSharedRun(Value matrices) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(matrices).getSizes();
  Indices indices = getVariables(".i", sizes);
  SymInt variable = indices.end()[-2];
  int64_t run = *sizes.end()[-2].getConstant();
  if (variable.isConstant())
    return run;
  forEachRead(matrices, indices, [&](SymInt position) {
    for (const sym::Term &term : sym::toTerms(position))
      for (const sym::Atom *atom : term.factors)
        if (atom->kind == sym::Atom::FloorDiv && atom->lhs == variable)
          run = std::gcd(run, atom->rhs.getConstant().value_or(1));
    SymInt within = SymInt::symbol("within", 0, run - 1);
    if (position.substitute(variable, SymInt::symbol("block") * run + within).dependsOn(within))
      run = 1;
  });
  return run;
}

bool core::variesByColumn(Value matrices) {
  Indices indices = getVariables(".i", getTensorType(matrices).getSizes());
  bool varies = false;
  if (!indices.back().isConstant())
    forEachRead(matrices, indices,
                [&](SymInt position) { varies |= position.dependsOn(indices.back()); });
  return varies;
}

std::optional<Range> core::findCodeRange(Value value) {
  std::optional<Range> range = findIntegerRange(value);
  return range && countBits(*range) <= 8 ? range : std::nullopt;
}

bool core::hasZeroPoints(Value codes) {
  mlir::Operation *step = codes.getDefiningOp();
  if (!isExpansionStep(step) || findSharedRun(codes) >= minBlockSize)
    return false;
  auto map = mlir::dyn_cast<MapOp>(step);
  bool shifts = map && (map.getKind() == MapKind::Add || map.getKind() == MapKind::Sub);
  return llvm::any_of(step->getOperands(), [&](Value operand) {
    return hasZeroPoints(operand) ||
           (shifts && findSharedRun(operand) >= minBlockSize && variesByColumn(operand));
  });
}

Value core::markRecomputed(mlir::Operation *op) {
  op->setDiscardableAttr(recomputedAttrName, mlir::UnitAttr::get(op->getContext()));
  return op->getResult(0);
}

Value core::castInExpansion(mlir::ImplicitLocOpBuilder &builder, Value value, DType dtype) {
  TensorType type = getTensorType(value);
  return type.getDType() == dtype
             ? value
             : markRecomputed(CastOp::create(builder, type.with(dtype), value));
}

Value core::sliceDepth(mlir::ImplicitLocOpBuilder &builder, Value matrices, int64_t run) {
  TensorType type = getTensorType(matrices);
  Shape sizes = type.getShape(), steps(sizes.size(), 1);
  sizes.end()[-2] = floorDiv(sizes.end()[-2], run);
  steps.end()[-2] = run;
  return SliceOp::create(builder, type.with(sizes), matrices, Shape(sizes.size(), 0), steps);
}
