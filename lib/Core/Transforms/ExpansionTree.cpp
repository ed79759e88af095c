#include "ExpansionTree.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/IntegerRange.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

struct ExpansionTree::Search {
  const llvm::DenseSet<Value> &loadTimeValues;
  /// More than the arithmetic of any block format.
  int stepsLeft = 64;
};

/// Those that a strided view merely repeats count once.
static int64_t countElements(Value value) {
  Shape sizes = getTensorType(value).getShape();
  if (auto strided = value.getDefiningOp<StridedOp>())
    for (auto [size, stride] : llvm::zip(sizes, strided.getStrides()))
      size = stride == 0 ? 1 : size;
  return product(sizes).getConstant().value_or(maxSize);
}

ExpansionTree::ExpansionTree(Value root, const llvm::DenseSet<Value> &loadTimeValues) {
  Search search{loadTimeValues};
  *this = {root, getVariables(".i", getTensorType(root).getSizes()), {}, search};
}

ExpansionTree::ExpansionTree(Value start, Indices indices, llvm::ArrayRef<Operation *> outerViews,
                             Search &search)
    : value(start), views(outerViews) {
  Operation *op = value.getDefiningOp();
  for (; isView(op) && !isTangled(indices, getTensorType(value).getSizes());
       op = value.getDefiningOp()) {
    indices = getViewedIndices(op, indices);
    views.push_back(op);
    value = op->getOperand(0);
  }
  // A slice reads only its part.
  int64_t elements = countElements(value);
  for (Operation *view : views)
    elements = std::min(elements, countElements(view->getResult(0)));
  DType dtype = getTensorType(value).getDType();
  bool isComputed = llvm::isa_and_present<ConstantOp, SizeOp, IotaOp>(op);
  bytes = isComputed ? 0 : elements * getByteSize(dtype);
  integerBytes = isInteger(dtype) || isMinifloat(dtype) ? bytes : 0;
  if ((!llvm::isa_and_present<MapOp, CastOp>(op) && !isLookup(op)) || --search.stepsLeft < 0)
    return;

  int64_t behind = 0, integersBehind = 0;
  for (mlir::OpOperand &input : getStepInputs(op)) {
    operands.push_back({input.get(), indices, views, search});
    behind += operands.back().bytes;
    integersBehind += operands.back().integerBytes;
  }
  // What is kept from load time costs only its bytes. Anything else would be written on each call.
  // But unpacking integers is part of a format, and no result is better kept.
  bool unpacks = behind == integersBehind && (behind > 0 || mlir::isa<CastOp>(op));
  bool isKept = search.loadTimeValues.contains(value) && !isFree(op) && !unpacks;
  if (isKept ? behind > 0 && 4 * behind <= 3 * bytes : behind < 2 * bytes)
    std::tie(bytes, integerBytes) = std::pair(behind, integersBehind);
  else
    operands.clear();
}

bool ExpansionTree::readsOnly(const llvm::DenseSet<Value> &values) const {
  auto isWithin = [&](const ExpansionTree &operand) { return operand.readsOnly(values); };
  return hasSteps() ? llvm::all_of(operands, isWithin) : values.contains(value);
}

/// Rounding small whole numbers to half precision takes time, and changes none.
static Value skipExactRounding(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  bool isExact =
      isExpansionStep(cast) && isHalf(cast.getType().getDType()) && findIntegerRange(cast);
  return isExact ? cast.getInput() : value;
}

Value ExpansionTree::rebuild(mlir::ImplicitLocOpBuilder &builder, bool keepsRounding) const {
  if (!hasSteps()) {
    if (getTensorType(value).getRank() == 0 && !views.empty()) {
      TensorType type = getTensorType(views.front()->getResult(0)).with(getDType(value));
      return BroadcastOp::create(
          builder, type, ReshapeOp::create(builder, type.with(Shape(type.getRank(), 1)), value));
    }
    Value read = value;
    for (size_t number = views.size(); number-- > 0;)
      if (number == 0 || !mlir::isa<ReshapeOp>(views[number]) ||
          !mlir::isa<ReshapeOp>(views[number - 1]))
        read = cloneView(builder, views[number], read);
    return read;
  }
  auto inputs = llvm::map_to_vector(operands, [&](const ExpansionTree &operand) {
    return operand.rebuild(builder, keepsRounding);
  });
  DType dtype = getTensorType(value).getDType();
  if (auto lookup = value.getDefiningOp<GatherOp>())
    return markRecomputed(GatherOp::create(builder, getTensorType(inputs[0]).with(dtype),
                                           lookup.getInput(), inputs[0]));
  auto differsInBlock = [](Value input) { return findSharedRun(input) < minBlockSize; };
  if (!keepsRounding && isHalf(dtype) && llvm::any_of(inputs, differsInBlock))
    dtype = DType::F32;
  auto map = value.getDefiningOp<MapOp>();
  if (!map)
    return castInExpansion(builder, skipExactRounding(inputs[0]), dtype);
  // This is the one map that takes halves.
  if (map.getKind() == MapKind::Select)
    for (Value &choice : llvm::drop_begin(inputs))
      choice = castInExpansion(builder, choice, dtype);
  return markRecomputed(MapOp::create(builder, map.getKind(), inputs));
}

Value core::cloneView(mlir::OpBuilder &builder, Operation *view, Value input) {
  Operation *copy = builder.clone(*view);
  copy->setOperand(0, input);
  copy->getResult(0).setType(
      getTensorType(view->getResult(0)).with(getTensorType(input).getDType()));
  return copy->getResult(0);
}
