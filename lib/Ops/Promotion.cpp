/// PyTorch's type promotion.
#include "rushlight/Ops/Define.h"

#include <array>

using namespace rushlight;
using namespace rushlight::ops;

static int getCategory(DType dtype) {
  return isComplex(dtype) ? 3 : isFloat(dtype) || isMinifloat(dtype) ? 2 : isInteger(dtype);
}

bool ops::canCast(DType from, DType to) { return getCategory(from) <= getCategory(to); }

DType ops::getFloatType(DType dtype) { return isIntegerOrBool(dtype) ? DType::F32 : dtype; }

DType ops::getComplexType(DType component) {
  return getResultType(MapKind::Complex, component).value_or(DType::C64);
}

DType ops::promoteTypes(DType lhs, DType rhs) {
  if (lhs > rhs)
    std::swap(lhs, rhs);
  require(lhs == rhs || !isMinifloat(rhs), "{} and {} have no common dtype", lhs, rhs);
  if (isComplex(rhs))
    return getComplexType(promoteTypes(getComponentType(lhs), getComponentType(rhs)));
  if (lhs == DType::U8 && rhs == DType::I8)
    return DType::I16;
  return lhs == DType::F16 && rhs == DType::BF16 ? DType::F32 : rhs;
}

DType ops::getPromotedType(const std::vector<Tensor> &operands) {
  // Python numbers, tensors of rank 0 and other tensors are promoted apart. A weaker group then
  // counts only if its category is higher.
  std::array<std::optional<DType>, 3> groups;
  for (const Tensor &operand : operands) {
    DType dtype = operand.getDType();
    if (operand.isNumber() && !isIntegerOrBool(dtype))
      dtype = isComplex(dtype) ? DType::C64 : DType::F32;
    std::optional<DType> &group = groups[operand.isNumber() ? 0 : operand.getRank() == 0 ? 1 : 2];
    group = promoteTypes(group.value_or(dtype), dtype);
  }
  DType result = DType::Bool;
  for (std::optional<DType> stronger : groups) {
    if (stronger && canCast(result, *stronger))
      result = *stronger;
    else if (stronger && isFloat(*stronger))
      result = getComplexType(*stronger);
  }
  return result;
}

Tensor ops::widen(const Tensor &tensor) { return tensor.to(getComputeType(tensor.getDType())); }

Tensor ops::widenFloat(const Tensor &tensor) {
  requireFloat(tensor);
  return widen(tensor);
}

Tensor ops::widenAs(const Tensor &tensor, DType dtype) { return widen(tensor.to(dtype)); }

Tensor ops::widenFactor(const Tensor &tensor, DType dtype) {
  return tensor.getRank() == 0 ? tensor.to(getComputeType(dtype)) : widenAs(tensor, dtype);
}
