#include "rushlight/Core/IntegerRange.h"

#include "rushlight/Core/Analysis.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;
using OptionalRange = std::optional<Range>;

static Range getSignedRange(int64_t bits) { return {llvm::minIntN(bits), llvm::maxIntN(bits)}; }

/// The whole numbers that `dtype` holds without a gap. It ends at 32 bits, so products fit in 64.
static Range getExactRange(DType dtype) {
  switch (dtype) {
  case DType::Bool:
    return {0, 1};
  case DType::U8:
    return {0, 255};
  case DType::BF16:
    return getSignedRange(9);
  case DType::F16:
    return getSignedRange(12);
  case DType::F32:
    return getSignedRange(25);
  default:
    return getSignedRange(std::min<int64_t>(8 * getByteSize(dtype), 32));
  }
}

static Range getHull(std::initializer_list<int64_t> numbers) {
  return {std::min(numbers), std::max(numbers)};
}

static OptionalRange getRange(ConstantOp op) {
  DType dtype = op.getType().getDType();
  if (isIntegerOrBool(dtype)) {
    bool hasSign = getExactRange(dtype).min < 0;
    return getHull({hasSign ? llvm::SignExtend64(op.getBits(), 8 * getByteSize(dtype))
                            : int64_t(op.getBits())});
  }
  double number = decodeFloat(op.getBits(), dtype);
  bool isWhole = std::abs(number) < 0x1p31 && number == std::trunc(number);
  return isWhole ? OptionalRange(getHull({int64_t(number)})) : std::nullopt;
}

/// The result may lie outside its dtype, and then means nothing.
static OptionalRange combine(MapKind kind, Range x, Range y) {
  bool isShiftPlain = y.min >= 0 && y.max < 32;
  switch (kind) {
  case MapKind::Add:
    return Range{x.min + y.min, x.max + y.max};
  case MapKind::Sub:
    return Range{x.min - y.max, x.max - y.min};
  case MapKind::Mul:
    return getHull({x.min * y.min, x.min * y.max, x.max * y.min, x.max * y.max});
  case MapKind::Min:
    return Range{std::min(x.min, y.min), std::min(x.max, y.max)};
  case MapKind::Max:
    return Range{std::max(x.min, y.min), std::max(x.max, y.max)};
  case MapKind::Or:
  case MapKind::Xor:
    if (x.min < 0 || y.min < 0)
      return std::nullopt;
    return Range{0, int64_t(llvm::NextPowerOf2(std::max(x.max, y.max))) - 1};
  case MapKind::ShiftLeft:
    if (!isShiftPlain)
      return std::nullopt;
    return combine(MapKind::Mul, x, {int64_t(1) << y.min, int64_t(1) << y.max});
  case MapKind::ShiftRight:
    if (!isShiftPlain)
      return getHull({x.min, x.max, 0});
    return getHull({x.min >> y.min, x.min >> y.max, x.max >> y.min, x.max >> y.max});
  default:
    return std::nullopt;
  }
}

namespace {
class RangeFinder {
public:
  OptionalRange find(Value value) {
    DType dtype = getTensorType(value).getDType();
    if (isComplex(dtype) || isMinifloat(dtype))
      return std::nullopt;
    Range exact = getExactRange(dtype);
    OptionalRange range = --opsLeft < 0 ? std::nullopt : infer(skipViews(value).getDefiningOp());
    if (range && exact.min <= range->min && range->max <= exact.max)
      return range;
    return isIntegerOrBool(dtype) && dtype != DType::I64 ? OptionalRange(exact) : std::nullopt;
  }

private:
  OptionalRange infer(mlir::Operation *op) {
    if (auto constant = llvm::dyn_cast_if_present<ConstantOp>(op))
      return getRange(constant);
    if (auto size = llvm::dyn_cast_if_present<SizeOp>(op); size && size.getValue().isConstant())
      return size.getValue().getRange();
    if (auto insert = llvm::dyn_cast_if_present<InsertOp>(op))
      return insert.getTarget().getDefiningOp<UndefinedOp>()
                 ? find(insert.getUpdate())
                 : findEither(insert.getTarget(), insert.getUpdate());
    if (auto cast = llvm::dyn_cast_if_present<CastOp>(op))
      return find(cast.getInput());
    if (auto gather = llvm::dyn_cast_if_present<GatherOp>(op))
      return find(gather.getInput());
    auto map = llvm::dyn_cast_if_present<MapOp>(op);
    if (map && map.getKind() == MapKind::Select)
      return findEither(map.getOperand(1), map.getOperand(2));
    if (!map || map.getNumOperands() != 2)
      return std::nullopt;
    // The second operand is most often the constant, which must not find the budget spent.
    OptionalRange y = find(map.getOperand(1)), x = find(map.getOperand(0));
    if (map.getKind() != MapKind::And)
      return x && y ? combine(map.getKind(), *x, *y) : std::nullopt;
    OptionalRange masked;
    for (OptionalRange mask : {x, y})
      if (mask && mask->min >= 0 && (!masked || mask->max < masked->max))
        masked = {0, mask->max};
    return masked;
  }

  OptionalRange findEither(Value first, Value second) {
    OptionalRange x = find(first), y = find(second);
    return x && y ? OptionalRange(getHull({x->min, x->max, y->min, y->max})) : std::nullopt;
  }

  /// More than the arithmetic of any block format.
  int opsLeft = 128;
};
} // namespace

OptionalRange core::findIntegerRange(Value value) { return RangeFinder().find(value); }

int64_t core::countBits(Range range) {
  return std::max(llvm::bit_width(uint64_t(range.max - range.min)), 1);
}
