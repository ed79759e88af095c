#include "KnownValues.h"

#include "rushlight/Core/Analysis.h"

#include <cmath>
#include <cstring>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Value;

/// How many ops deep the searches go. Each may follow two operands.
static constexpr int maxDepth = 6;
/// A larger literal is a weight, and not a table of parameters.
static constexpr int64_t maxLiteralBytes = 1 << 20;

Bounds core::getBounds(DType dtype) {
  if (!isIntegerOrBool(dtype))
    return {-INFINITY, INFINITY};
  if (dtype == DType::Bool || dtype == DType::U8)
    return {0, dtype == DType::Bool ? 1. : 255.};
  double half = std::ldexp(1, 8 * getByteSize(dtype) - 1);
  return {-half, half - 1};
}

/// Integers stay within i32, where the arithmetic of doubles is exact.
static std::optional<double> convert(double x, DType dtype) {
  if (std::isnan(x) || !(isFloat(dtype) || isInteger(dtype)))
    return std::nullopt;
  if (isFloat(dtype))
    return decodeFloat(encodeFloat(x, dtype), dtype);
  x = std::trunc(x);
  bool fits = getBounds(dtype == DType::I64 ? DType::I32 : dtype).contains({x, x});
  return fits ? std::optional(x) : std::nullopt;
}

static std::optional<double> decode(uint64_t bits, DType dtype) {
  if (isFloat(dtype))
    return convert(decodeFloat(bits, dtype), dtype);
  if (!isInteger(dtype))
    return std::nullopt;
  return convert(
      dtype == DType::U8 ? int64_t(bits) : llvm::SignExtend64(bits, 8 * getByteSize(dtype)), dtype);
}

/// NaN for a map that is not known here.
static double compute(const Step &step, double x) {
  if (!step.kind)
    return x;
  // clang-format off
  switch (*step.kind) {
  case MapKind::RoundEven: return std::nearbyint(x);
  case MapKind::Neg:       return -x;
  case MapKind::Add:       return x + step.constant;
  case MapKind::Sub:       return x - step.constant;
  case MapKind::Mul:       return x * step.constant;
  case MapKind::Div:       return x / step.constant;
  case MapKind::Min:       return std::min(x, step.constant);
  case MapKind::Max:       return std::max(x, step.constant);
  default:                 return NAN;
  }
  // clang-format on
}

std::optional<double> core::evaluate(llvm::ArrayRef<Step> steps, double x) {
  std::optional<double> result = x;
  for (const Step &step : steps)
    result = result ? convert(compute(step, *result), step.dtype) : std::nullopt;
  return result;
}

static std::optional<double> findRepeatedElement(LiteralOp op) {
  int64_t count = op.getData().getNumElements(), size = getByteSize(getDType(op));
  if (count == 0 || count > maxLiteralBytes || isComplex(getDType(op)))
    return std::nullopt;
  std::vector<std::byte> bytes(count);
  op.copyBytes(bytes.data());
  if (!std::equal(bytes.begin() + size, bytes.end(), bytes.begin()))
    return std::nullopt;
  uint64_t bits = 0;
  std::memcpy(&bits, bytes.data(), size);
  return decode(bits, getDType(op));
}

static std::optional<double> findConstantWithin(Value value, int depth) {
  mlir::Operation *op = skipViews(value).getDefiningOp();
  DType dtype = getDType(value);
  if (!op || depth == 0)
    return std::nullopt;
  if (auto constant = mlir::dyn_cast<ConstantOp>(op))
    return decode(constant.getBits(), dtype);
  if (auto size = mlir::dyn_cast<SizeOp>(op); size && size.getValue().isConstant())
    return decode(size.getValue().getConstantTerm(), dtype);
  if (auto literal = mlir::dyn_cast<LiteralOp>(op))
    return findRepeatedElement(literal);
  if (!mlir::isa<CastOp, MapOp>(op))
    return std::nullopt;
  std::optional<double> first = findConstantWithin(op->getOperand(0), depth - 1), last = first;
  if (first && op->getNumOperands() > 1)
    last = findConstantWithin(op->getOperand(1), depth - 1);
  if (!first || !last)
    return std::nullopt;
  auto map = mlir::dyn_cast<MapOp>(op);
  return evaluate(Step{map ? std::optional(map.getKind()) : std::nullopt, dtype, *last}, *first);
}

std::optional<double> core::findConstant(Value value) {
  return findConstantWithin(value, maxDepth);
}

std::optional<std::pair<Step, Value>> Step::match(Value value) {
  using enum MapKind;
  DType dtype = getDType(value);
  if (auto cast = value.getDefiningOp<CastOp>())
    return std::pair(Step{std::nullopt, dtype}, Value(cast.getInput()));
  auto map = value.getDefiningOp<MapOp>();
  if (!map || !llvm::is_contained({RoundEven, Add, Sub, Mul, Div, Min, Max}, map.getKind()))
    return std::nullopt;
  MapKind kind = map.getKind();
  Value lhs = map.getInputs().front(), rhs = map.getInputs().back();
  if (kind == RoundEven)
    return std::pair(Step{kind, dtype}, lhs);
  if (std::optional<double> constant = findConstant(rhs))
    return std::pair(Step{kind, dtype, *constant}, lhs);
  if (std::optional<double> constant = findConstant(lhs); constant && kind != Sub && kind != Div)
    return std::pair(Step{kind, dtype, *constant}, rhs);
  return std::nullopt;
}

static Bounds findBoundsWithin(Value value, int depth) {
  if (std::optional<double> constant = findConstant(value))
    return {*constant, *constant};
  DType dtype = getDType(value);
  Bounds any = getBounds(dtype);
  value = skipViews(value);
  if (depth == 0)
    return any;
  if (auto cast = value.getDefiningOp<CastOp>(); cast && isInteger(dtype)) {
    Bounds inner = findBoundsWithin(cast.getInput(), depth - 1);
    if (!isFloat(getDType(cast.getInput())))
      return any.contains(inner) ? inner : any;
    // NaN becomes 0 in a byte, and the least value in some wider integers.
    if (isByte(dtype) && any.contains(inner))
      return {std::min(std::trunc(inner.least), 0.), std::max(std::trunc(inner.greatest), 0.)};
  }
  auto map = value.getDefiningOp<MapOp>();
  if (!map || (map.getKind() != MapKind::Min && map.getKind() != MapKind::Max))
    return any;
  Bounds lhs = findBoundsWithin(map.getInputs()[0], depth - 1),
         rhs = findBoundsWithin(map.getInputs()[1], depth - 1);
  auto pick = [&](double x, double y) { return compute({map.getKind(), dtype, y}, x); };
  return {pick(lhs.least, rhs.least), pick(lhs.greatest, rhs.greatest)};
}

Bounds core::findBounds(Value value) { return findBoundsWithin(value, maxDepth); }
