#include "Affine.h"

#include "rushlight/Support/Error.h"

namespace rushlight::trace {

static SymInt select(const Shape &values, unsigned position) {
  if (position >= values.size())
    fail("an affine map uses more dimensions or symbols than it is given");
  return values[position];
}

SymInt evaluateAffine(mlir::AffineExpr expression, const Shape &dimensions, const Shape &symbols) {
  if (auto constant = mlir::dyn_cast<mlir::AffineConstantExpr>(expression))
    return constant.getValue();
  if (auto dimension = mlir::dyn_cast<mlir::AffineDimExpr>(expression))
    return select(dimensions, dimension.getPosition());
  if (auto symbol = mlir::dyn_cast<mlir::AffineSymbolExpr>(expression))
    return select(symbols, symbol.getPosition());
  auto binary = mlir::cast<mlir::AffineBinaryOpExpr>(expression);
  SymInt lhs = evaluateAffine(binary.getLHS(), dimensions, symbols);
  SymInt rhs = evaluateAffine(binary.getRHS(), dimensions, symbols);
  switch (expression.getKind()) {
  case mlir::AffineExprKind::Add:
    return lhs + rhs;
  case mlir::AffineExprKind::Mul:
    return lhs * rhs;
  case mlir::AffineExprKind::Mod:
    return floorMod(lhs, rhs);
  case mlir::AffineExprKind::FloorDiv:
    return floorDiv(lhs, rhs);
  default:
    return ceilDiv(lhs, rhs);
  }
}

std::optional<int64_t> getSlope(SymInt value, SymInt symbol) {
  SymInt offset = value.substitute(symbol, 0), slope = value.substitute(symbol, 1) - offset;
  return value == slope * symbol + offset ? slope.getConstant() : std::nullopt;
}

} // namespace rushlight::trace
