#include "Positions.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Indexing.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

/// Follows views, unless they tangle the indices.
static Value followElement(Value value, Indices &indices) {
  for (mlir::Operation *view = value.getDefiningOp();
       isView(view) && !isTangled(indices, getTensorType(value).getSizes());
       view = value.getDefiningOp()) {
    indices = getViewedIndices(view, indices);
    value = view->getOperand(0);
  }
  return value;
}

static std::optional<SymInt> apply(MapKind kind, llvm::ArrayRef<SymInt> operands, bool areBools) {
  SymInt x = operands.front(), y = operands.back();
  auto bit = SymBool::fromBit;
  // clang-format off
  switch (kind) {
  case MapKind::Equal:     return eq(x, y).asInt();
  case MapKind::Less:      return (x < y).asInt();
  case MapKind::LessEqual: return (x <= y).asInt();
  case MapKind::Add:       return x + y;
  case MapKind::Sub:       return x - y;
  case MapKind::Mul:       return x * y;
  case MapKind::Not:       return areBools ? std::optional(1 - x) : std::nullopt;
  case MapKind::And:       return areBools ? std::optional((bit(x) && bit(y)).asInt()) : std::nullopt;
  case MapKind::Or:        return areBools ? std::optional((bit(x) || bit(y)).asInt()) : std::nullopt;
  default:                 return std::nullopt;
  }
  // clang-format on
}

namespace {
/// Gives an element of an i64 or a bool tensor as an expression in its indices.
class ElementFinder {
public:
  std::optional<SymInt> find(Value value, Indices indices) {
    DType dtype = getTensorType(value).getDType();
    if (!canHold(dtype) || --opsLeft < 0)
      return std::nullopt;
    std::optional<SymInt> element = infer(followElement(value, indices).getDefiningOp(), indices);
    // Bounds say nothing of a value that may have wrapped.
    constexpr int64_t limit = int64_t(1) << 61;
    bool isModerate =
        element && element->getRange().min > -limit && element->getRange().max < limit;
    return isModerate ? element : std::nullopt;
  }

  static bool canHold(DType dtype) { return dtype == DType::I64 || dtype == DType::Bool; }

  /// Whether `find` has a chance. This costs far less, as it follows no indices.
  static bool isPositional(Value value, int depth = 8) {
    mlir::Operation *op = skipViews(value).getDefiningOp();
    if (!canHold(getTensorType(value).getDType()) || !llvm::isa_and_present<MapOp>(op))
      return canHold(getTensorType(value).getDType()) &&
             llvm::isa_and_present<ConstantOp, SizeOp, IotaOp>(op);
    return depth > 0 && llvm::all_of(op->getOperands(),
                                     [&](Value each) { return isPositional(each, depth - 1); });
  }

private:
  std::optional<SymInt> infer(mlir::Operation *op, const Indices &indices) {
    if (auto constant = llvm::dyn_cast_if_present<ConstantOp>(op))
      return int64_t(constant.getBits());
    if (auto size = llvm::dyn_cast_if_present<SizeOp>(op))
      return size.getValue();
    if (llvm::isa_and_present<IotaOp>(op))
      return indices[0];
    auto map = llvm::dyn_cast_if_present<MapOp>(op);
    if (!map)
      return std::nullopt;
    Shape operands;
    for (Value input : map.getInputs()) {
      std::optional<SymInt> operand = find(input, indices);
      if (!operand)
        return std::nullopt;
      operands.push_back(*operand);
    }
    return apply(map.getKind(), operands, map.getType().getDType() == DType::Bool);
  }

  int opsLeft = 48;
};
} // namespace

std::optional<bool> core::decideCondition(Value condition) {
  if (!ElementFinder::isPositional(condition))
    return std::nullopt;
  std::optional<SymInt> bit =
      ElementFinder().find(condition, getVariables(".i", getTensorType(condition).getSizes()));
  return bit && bit->isConstant() ? std::optional(*bit != 0) : std::nullopt;
}

Value core::findSlicedPart(SliceOp op) {
  Value whole = skipViews(op), rest = whole;
  // A long concatenation that is cut up again would take quadratic time.
  constexpr int maxParts = 8;
  for (int part = 0; part < maxParts && rest.getDefiningOp<InsertOp>(); ++part)
    rest = rest.getDefiningOp<InsertOp>().getTarget();
  if (!rest.getDefiningOp<UndefinedOp>())
    return {};
  Indices own = getVariables(".i", op.getType().getSizes()), indices = own;
  if (followElement(op, indices) != whole)
    return {};
  for (auto insert = whole.getDefiningOp<InsertOp>(); insert;
       insert = insert.getTarget().getDefiningOp<InsertOp>()) {
    TensorType part = insert.getUpdate().getType();
    if (llvm::any_of(insert.getSteps(), [](SymInt step) { return step != 1; }))
      return {};
    Indices within;
    bool isInside = true, isOutside = false;
    for (auto [index, start, size] : llvm::zip(indices, insert.getStarts(), part.getSizes())) {
      SymBool isAbove = index >= start, isBelow = index - start < size;
      isInside &= isAbove.isTrue() && isBelow.isTrue();
      isOutside |= isAbove.isFalse() || isBelow.isFalse();
      within.push_back(index - start);
    }
    if (isOutside)
      continue;
    bool isWhole = isInside && part.getElementCount() == op.getType().getElementCount() &&
                   linearize(within, part.getSizes()) == linearize(own, op.getType().getSizes());
    return isWhole ? insert.getUpdate() : Value();
  }
  return {};
}
