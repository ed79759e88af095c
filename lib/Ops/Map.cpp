/// The way from every elementwise operation to the `map` primitive.
#include "Complex.h"

#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static SymInt getSign(SymInt value) { return where(value < 0, -1, 1); }

static SymInt divideTowardZero(SymInt lhs, SymInt rhs) {
  return getSign(lhs) * getSign(rhs) * floorDiv(getSign(lhs) * lhs, getSign(rhs) * rhs);
}

static std::optional<SymInt> foldBools(MapKind kind, SymBool lhs, SymBool rhs) {
  switch (kind) {
  case MapKind::Not:
    return (!lhs).asInt();
  case MapKind::And:
    return (lhs && rhs).asInt();
  case MapKind::Or:
    return (lhs || rhs).asInt();
  case MapKind::Xor:
    return ne(lhs.asInt(), rhs.asInt()).asInt();
  default:
    return std::nullopt;
  }
}

/// Traced programs compute sizes with tensors of rank 0, so those must stay SymInts.
static std::optional<SymInt> foldIntegers(MapKind kind, const std::vector<Tensor> &operands) {
  Shape values;
  for (const Tensor &operand : operands) {
    std::optional<SymInt> value = operand.getKnownInteger();
    // The one integer that cannot be negated is left to the kernel.
    if (!value || *value == std::numeric_limits<int64_t>::min())
      return std::nullopt;
    values.push_back(*value);
  }
  SymInt lhs = values.front(), rhs = values.back();
  switch (kind) {
  case MapKind::Neg:
    return -lhs;
  case MapKind::Abs:
    return getSign(lhs) * lhs;
  case MapKind::Add:
    return lhs + rhs;
  case MapKind::Sub:
    return lhs - rhs;
  case MapKind::Mul:
    return lhs * rhs;
  case MapKind::Div:
    return divideTowardZero(lhs, rhs);
  case MapKind::Rem:
    return where(eq(rhs, 0), 0, lhs - rhs * divideTowardZero(lhs, rhs));
  case MapKind::Min:
    return min(lhs, rhs);
  case MapKind::Max:
    return max(lhs, rhs);
  case MapKind::Equal:
    return eq(lhs, rhs).asInt();
  case MapKind::Less:
    return (lhs < rhs).asInt();
  case MapKind::LessEqual:
    return (lhs <= rhs).asInt();
  case MapKind::Select:
    return where(SymBool::fromBit(lhs), values[1], rhs);
  default:
    if (operands[0].getDType() != DType::Bool)
      return std::nullopt;
    return foldBools(kind, SymBool::fromBit(lhs), SymBool::fromBit(rhs));
  }
}

Tensor ops::map(MapKind kind, std::vector<Tensor> operands) {
  DType dtype = operands.back().getDType();
  std::optional<DType> result = getResultType(kind, dtype);
  if (!result)
    fail("'{}' is not supported for {} tensors", kind, dtype);
  if (std::optional<SymInt> value = foldIntegers(kind, operands))
    return Tensor::fromInteger(*value, *result);
  std::vector<Node> inputs;
  for (const Tensor &operand : broadcastAll(std::move(operands)))
    inputs.push_back(operand.read());
  return Tensor::fromNode(recordElementwise(
      inputs, [&](const std::vector<Node> &arranged) { return getGraph().map(kind, arranged); }));
}

static Tensor applyAs(DType dtype, MapKind kind, std::vector<Tensor> operands) {
  if (OptionalTensor result =
          isComplex(dtype) ? applyToComplex(dtype, kind, operands) : std::nullopt)
    return *result;
  if (!getResultType(kind, getComputeType(dtype)))
    fail("'{}' is not supported for {} tensors", kind, dtype);
  for (Tensor &operand : operands)
    operand = widenAs(operand, dtype);
  Tensor result = map(kind, std::move(operands));
  return result.getDType() == DType::Bool ? result : result.to(dtype);
}

Tensor ops::apply(MapKind kind, std::vector<Tensor> operands) {
  DType dtype = getPromotedType(operands);
  return applyAs(dtype, kind, std::move(operands));
}

Tensor ops::applyFloat(MapKind kind, std::vector<Tensor> operands) {
  DType dtype = getFloatType(getPromotedType(operands));
  return applyAs(dtype, kind, std::move(operands));
}
