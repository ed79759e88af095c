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

llvm::SmallVector<int64_t> core::findLookupTable(mlir::Operation *op) {
  constexpr int64_t maxEntries = 16;
  auto gather = llvm::dyn_cast_if_present<GatherOp>(op);
  if (!gather || gather.getInput().getType().getRank() != 1 || !isInteger(getDType(gather)))
    return {};
  int64_t count = gather.getInput().getType().getSizes()[0].getConstant().value_or(0);
  if (count > maxEntries)
    return {};
  llvm::SmallVector<int64_t> table(count);
  Value rest = gather.getInput();
  for (int64_t index = count; index-- > 0;) {
    auto insert = rest.getDefiningOp<InsertOp>();
    if (!insert || insert.getStarts()[0] != index ||
        insert.getUpdate().getType().getSizes()[0] != 1)
      return {};
    std::optional<Range> entry = findIntegerRange(insert.getUpdate());
    if (!entry || entry->min != entry->max)
      return {};
    table[index] = entry->min;
    rest = insert.getTarget();
  }
  return table;
}

bool core::isExpansionStep(mlir::Operation *op) {
  return llvm::isa_and_present<MapOp, CastOp, GatherOp>(op) && op->hasAttr(recomputedAttrName);
}

llvm::MutableArrayRef<mlir::OpOperand> core::getStepInputs(mlir::Operation *step) {
  return step->getOpOperands().drop_front(mlir::isa<GatherOp>(step) ? 1 : 0);
}

void core::forEachSource(Value value, llvm::function_ref<void(Value)> visit) {
  if (!isExpansionStep(value.getDefiningOp()))
    return visit(value);
  for (mlir::OpOperand &input : getStepInputs(value.getDefiningOp()))
    forEachSource(input.get(), visit);
}

/// Visits the position of each element that the steps behind `value` read for the one at `indices`.
static void forEachRead(Value value, const Indices &indices,
                        llvm::function_ref<void(SymInt)> visit) {
  forEachSource(value, [&](Value source) {
    if (getTensorType(skipViews(source)).getRank() > 0)
      visit(findElement(source, indices).position);
  });
}

/// `axis` counts from the end.
static int64_t findRun(Value matrices, int64_t axis) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(matrices).getSizes();
  Indices indices = getVariables(".i", sizes);
  SymInt variable = indices.end()[axis];
  int64_t run = *sizes.end()[axis].getConstant();
  if (variable.isConstant())
    return run;
  forEachRead(matrices, indices, [&](SymInt position) {
    if (run == 1)
      return;
    for (const sym::Term &term : sym::toTerms(position))
      for (const sym::Atom *atom : term.factors)
        // A slice may start within a run.
        if (atom->kind == sym::Atom::FloorDiv && (atom->lhs - variable).isConstant())
          run = std::gcd(std::gcd(run, atom->lhs.getConstantTerm()),
                         atom->rhs.getConstant().value_or(1));
    SymInt within = SymInt::symbol("within", 0, run - 1);
    if (position.substitute(variable, SymInt::symbol("block") * run + within).dependsOn(within))
      run = 1;
  });
  return run;
}

int64_t core::findSharedRun(Value matrices) { return findRun(matrices, -2); }
int64_t core::findSharedColumns(Value matrices) { return findRun(matrices, -1); }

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

GatherOp core::findLookup(Value codes) {
  mlir::Operation *step = codes.getDefiningOp();
  if (!isExpansionStep(step))
    return {};
  auto cast = mlir::dyn_cast<CastOp>(step);
  GatherOp lookup = cast ? findLookup(cast.getInput()) : mlir::dyn_cast<GatherOp>(step);
  std::optional<Range> own = lookup ? findCodeRange(codes) : std::nullopt;
  std::optional<Range> entries = own ? findCodeRange(lookup) : std::nullopt;
  return entries && own->min == entries->min && own->max == entries->max ? lookup : nullptr;
}

bool core::hasZeroPoints(Value codes) {
  mlir::Operation *step = codes.getDefiningOp();
  if (!isExpansionStep(step) || mlir::isa<GatherOp>(step) || findSharedRun(codes) >= minBlockSize)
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
