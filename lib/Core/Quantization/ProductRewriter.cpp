#include "ProductRewriter.h"

#include "KnownValues.h"
#include "rushlight/Support/Format.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using enum MapKind;
using mlir::Value;

/// Whether the zero point is known to be one of the codes. Its term is then exact in integers.
bool ProductRewriter::hasByteZeroPoint(const Dequantized &operand) {
  if (!operand.zeroPoint)
    return true;
  Value zero = operand.zeroPoint->viewed.source;
  Bounds bounds = findBounds(zero);
  if (operand.zeroPoint->isInverted)
    bounds = {-bounds.greatest, -bounds.least};
  std::optional<double> constant = findConstant(zero);
  bool isWhole = constant ? *constant == std::trunc(*constant) : isInteger(getDType(zero));
  return isWhole && getBounds(getDType(operand.codes.source)).contains(bounds);
}

/// The terms may wrap on the way, but the sum that leaves the integers must be true.
bool ProductRewriter::canOverflow(const Dequantized &left, const Dequantized &right) {
  // The product that it replaces wraps in the same way.
  if (isInteger(type.getDType()) && type.getDType() != DType::I64)
    return false;
  auto getMagnitude = [](const Dequantized &operand) {
    return operand.zeroPoint || getDType(operand.codes.source) == DType::U8 ? 255 : 128;
  };
  return !(getDepth() <= INT32_MAX / (getMagnitude(left) * getMagnitude(right))).isTrue();
}

Factor ProductRewriter::buildFactor(size_t side, Dequantized found) {
  Factor factor{.found = found, .codes = builder.applyViews(found.codes)};
  DType dtype = type.getDType();
  if (found.zeroPoint) {
    bool isExact = hasByteZeroPoint(found);
    Value zero = align(side, found.build(builder, *found.zeroPoint));
    zero = builder.cast(zero, isExact ? DType::I32 : dtype);
    factor.zeroPoint = found.zeroPoint->isInverted ? MapOp::create(builder, Neg, zero) : zero;
    // Terms that are subtracted as floats should be small, lest their roundings show.
    if (!isExact && side == 1 && getDType(factor.codes) == DType::U8) {
      factor.codes = builder.cast(builder.map(Xor, factor.codes, 128), DType::I8);
      factor.zeroPoint = builder.map(Sub, factor.zeroPoint, 128);
    }
  }
  for (const Parameter &parameter : found.scales) {
    Value scale = builder.cast(align(side, found.build(builder, parameter)), dtype);
    if (parameter.isInverted)
      scale = builder.map(Div, builder.fill(getTensorType(scale), 1), scale);
    // An infinite input makes a dynamic scale infinite, and most codes the zero point. Their
    // products are NaN, whatever the sum of the codes is.
    if (!context.isGiven(parameter.viewed.source))
      scale = builder.map(Add, scale, builder.map(Sub, scale, scale));
    factor.scales.push_back(scale);
  }
  return factor;
}

/// Symmetric weights come with zero points all the same, which are only seen to be 0 once they are
/// loaded. The sums that they multiply are then left undefined, by a kernel that has no items.
Value ProductRewriter::sumCodesIfNeeded(size_t side, const Factor &own, const Factor &other) {
  Value zero = other.found.zeroPoint->viewed.source;
  std::optional<int64_t> axis = getOuterAxis(side);
  if (!axis || findConstant(zero) || !context.isGiven(zero) ||
      context.loadTimeValues.contains(own.found.codes.source))
    return sumCodes(side, own.codes);

  Value any = builder.reduce(Combiner::Max, builder.cast(other.zeroPoint, DType::Bool),
                             llvm::to_vector(llvm::seq(type.getRank())));
  SymInt isNeeded = SymInt::symbol(format("asymmetric{}", context.symbolCount++), 0, 1);
  ReadOp::create(
      builder, isNeeded,
      MaterializeOp::create(builder, builder.cast(builder.reshape(any, {}), DType::I64)));

  TensorType codes = getTensorType(own.codes);
  Shape sizes = codes.getShape(), starts(sizes.size(), 0), steps(sizes.size(), 1);
  SymInt count = std::exchange(sizes[*axis], sizes[*axis] * isNeeded);
  Value sums =
      sumCodes(side, SliceOp::create(builder, codes.with(sizes), own.codes, starts, steps));
  sizes = getTensorType(sums).getShape();
  sizes[*axis] = count;
  TensorType whole = getTensorType(sums).with(sizes);
  return InsertOp::create(builder, whole, UndefinedOp::create(builder, whole), sums, starts, steps);
}

/// Scales are multiplied by each other first, where that makes neither larger.
Value ProductRewriter::applyScales(Value sums, const Factor &left, const Factor &right) {
  llvm::SmallVector<Value> merged;
  for (Value scale : llvm::concat<const Value>(left.scales, right.scales)) {
    Value *partner = llvm::find_if(merged, [&](Value other) {
      Shape joint = getJointSizes(scale, other);
      return joint == getTensorType(scale).getShape() || joint == getTensorType(other).getShape();
    });
    if (partner == merged.end())
      merged.push_back(scale);
    else
      *partner = builder.map(Mul, *partner, scale);
  }
  for (Value scale : merged)
    sums = builder.map(Mul, sums, scale);
  return sums;
}

void ProductRewriter::run() {
  std::optional<Dequantized> lhs = Dequantized::match(op->getOperand(0), getFixedAxes(0)),
                             rhs = Dequantized::match(op->getOperand(1), getFixedAxes(1));
  if (!lhs || !rhs || !accepts(*lhs) || !(getDepth() > 0).isTrue() || canOverflow(*lhs, *rhs))
    return;
  DType dtype = type.getDType();
  if (isInteger(dtype) && !(hasByteZeroPoint(*lhs) && hasByteZeroPoint(*rhs)))
    return;

  Factor left = buildFactor(0, *lhs), right = buildFactor(1, *rhs);
  Value sums = multiply(left, right);
  // A zero point that is not an integer takes the sums into floats.
  auto subtract = [&](Value from, Value zeroPoint, Value factor) {
    DType common = getDType(from) == getDType(zeroPoint) && getDType(from) == getDType(factor)
                       ? getDType(from)
                       : dtype;
    return builder.contract(Sub, builder.cast(from, common),
                            builder.map(Mul, builder.cast(zeroPoint, common), factor));
  };
  if (left.zeroPoint)
    sums = subtract(sums, left.zeroPoint, sumCodesIfNeeded(1, right, left));
  if (right.zeroPoint) {
    Value leftSums = sumCodesIfNeeded(0, left, right);
    if (left.zeroPoint) {
      TensorType scalar = type.with(Shape());
      Value depth = SizeOp::create(builder, scalar.with(DType::I64), getDepth());
      depth = builder.reshape(builder.cast(depth, DType::I32), Shape(type.getRank(), 1));
      leftSums = subtract(leftSums, left.zeroPoint, depth);
    }
    // Stored in their final form, they cost the epilogue one multiply-add.
    if (getDType(right.zeroPoint) != getDType(sums) || isFloat(getDType(sums)))
      leftSums = builder.cast(leftSums, dtype);
    sums =
        subtract(sums, right.zeroPoint, spreadOverGroups(MaterializeOp::create(builder, leftSums)));
  }
  op->getResult(0).replaceAllUsesWith(applyScales(builder.cast(sums, dtype), left, right));
}
