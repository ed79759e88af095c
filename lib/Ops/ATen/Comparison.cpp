/// Comparisons, logic, bit operations and selection.
#include "Compose.h"

using namespace rushlight;
using namespace rushlight::ops;

template <MapKind Kind>
static Tensor binary(const Operand &self, const Operand &other) {
  return apply(Kind, {self, other});
}

template <MapKind Kind>
static Tensor logical(const Tensor &self, const Tensor &other) {
  return map(Kind, {self.to(DType::Bool), other.to(DType::Bool)});
}

static Tensor notEqual(const Operand &self, const Operand &other) { return ~equal(self, other); }
static Tensor greater(const Operand &self, const Operand &other) { return self > other; }
static Tensor greaterEqual(const Operand &self, const Operand &other) { return self >= other; }

static Tensor choose(const Tensor &condition, const Operand &self, const Operand &other) {
  return where(condition, self, other);
}

static Tensor maskedFill(const Tensor &self, const Tensor &mask, const Operand &value) {
  requireRank(value, 0, "the value");
  require(isComplex(self.getDType()) || !isComplex(value.getDType()),
          "a complex value cannot fill {}", self);
  return where(mask, value.to(self.getDType()), self);
}

static Tensor isClose(const Tensor &self, const Tensor &other, double relative, double absolute,
                      bool equalNaN) {
  requireSameDType(self, other);
  require(relative >= 0 && absolute >= 0, "the tolerances must not be negative");
  DType dtype = getFloatType(self.getDType());
  Tensor error = abs(self.to(dtype) - other.to(dtype));
  Tensor close = equal(self, other) |
                 ((error < infinity) & (error <= abs(other.to(dtype) * relative) + absolute));
  return equalNaN ? close | (isNaN(self) & isNaN(other)) : close;
}

static Value holdsEverywhere(const Tensor &condition) {
  return callForAll("aten.item",
                    {reduce(Combiner::Min, condition, getAxisRange(condition.getRank()))})[0];
}

static Value isEqual(const Tensor &self, const Tensor &other) {
  if (self.getRank() != other.getRank())
    return SymBool(false);
  Tensor lhs = self, rhs = other;
  SymBool isAlike = true;
  for (int64_t axis = 0; axis < self.getRank(); ++axis) {
    SymInt common = min(self.getSize(axis), other.getSize(axis));
    isAlike = isAlike && eq(self.getSize(axis), other.getSize(axis));
    lhs = slice(lhs, axis, 0, common);
    rhs = slice(rhs, axis, 0, common);
  }
  return holdsEverywhere(~amax(~equal(lhs, rhs), getAxisRange(self.getRank())) & isAlike);
}

template <>
void ops::registerFamily<"Comparison">(OpRegistry &ops) {
  ops.addPointwise("aten::eq.Tensor(Tensor self, Tensor other) -> Tensor", equal);
  ops.addPointwise("aten::eq.Scalar(Tensor self, Scalar other) -> Tensor", equal);
  ops.addPointwise("aten::ne.Tensor(Tensor self, Tensor other) -> Tensor", notEqual);
  ops.addPointwise("aten::ne.Scalar(Tensor self, Scalar other) -> Tensor", notEqual);
  ops.addPointwise("aten::lt.Tensor(Tensor self, Tensor other) -> Tensor", binary<MapKind::Less>);
  ops.addPointwise("aten::lt.Scalar(Tensor self, Scalar other) -> Tensor", binary<MapKind::Less>);
  ops.addPointwise("aten::le.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::LessEqual>);
  ops.addPointwise("aten::le.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::LessEqual>);
  ops.addPointwise("aten::gt.Tensor(Tensor self, Tensor other) -> Tensor", greater);
  ops.addPointwise("aten::gt.Scalar(Tensor self, Scalar other) -> Tensor", greater);
  ops.addPointwise("aten::ge.Tensor(Tensor self, Tensor other) -> Tensor", greaterEqual);
  ops.addPointwise("aten::ge.Scalar(Tensor self, Scalar other) -> Tensor", greaterEqual);

  ops.addPointwise("aten::logical_not(Tensor self) -> Tensor",
                   [](const Tensor &self) { return ~self.to(DType::Bool); });
  ops.addPointwise("aten::logical_and(Tensor self, Tensor other) -> Tensor", logical<MapKind::And>);
  ops.addPointwise("aten::logical_or(Tensor self, Tensor other) -> Tensor", logical<MapKind::Or>);
  ops.addPointwise("aten::logical_xor(Tensor self, Tensor other) -> Tensor", logical<MapKind::Xor>);

  ops.addPointwise("aten::bitwise_not(Tensor self) -> Tensor",
                   [](const Tensor &self) { return ~self; });
  ops.addPointwise("aten::bitwise_and.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::And>);
  ops.addPointwise("aten::bitwise_and.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::And>);
  ops.addPointwise("aten::__and__.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::And>);
  ops.addPointwise("aten::__and__.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::And>);
  ops.addPointwise("aten::bitwise_or.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::Or>);
  ops.addPointwise("aten::bitwise_or.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::Or>);
  ops.addPointwise("aten::__or__.Tensor(Tensor self, Tensor other) -> Tensor", binary<MapKind::Or>);
  ops.addPointwise("aten::__or__.Scalar(Tensor self, Scalar other) -> Tensor", binary<MapKind::Or>);
  ops.addPointwise("aten::bitwise_xor.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::Xor>);
  ops.addPointwise("aten::bitwise_xor.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::Xor>);
  ops.addPointwise("aten::__xor__.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::Xor>);
  ops.addPointwise("aten::bitwise_left_shift.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::ShiftLeft>);
  ops.addPointwise("aten::bitwise_left_shift.Tensor_Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::ShiftLeft>);
  ops.addPointwise("aten::__lshift__.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::ShiftLeft>);
  ops.addPointwise("aten::bitwise_right_shift.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::ShiftRight>);
  ops.addPointwise("aten::bitwise_right_shift.Tensor_Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::ShiftRight>);
  ops.addPointwise("aten::__rshift__.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::ShiftRight>);

  ops.addPointwise("aten::where.self(Tensor condition, Tensor self, Tensor other) -> Tensor",
                   choose);
  ops.addPointwise("aten::where.Scalar(Tensor condition, Scalar self, Scalar other) -> Tensor",
                   choose);
  ops.addPointwise("aten::where.ScalarSelf(Tensor condition, Scalar self, Tensor other) -> Tensor",
                   choose);
  ops.addPointwise("aten::where.ScalarOther(Tensor condition, Tensor self, Scalar other) -> Tensor",
                   choose);
  ops.add("aten::masked_fill.Scalar(Tensor self, Tensor mask, Scalar value) -> Tensor", maskedFill);
  ops.add("aten::masked_fill.Tensor(Tensor self, Tensor mask, Tensor value) -> Tensor", maskedFill);
  ops.addPointwise("aten::isclose(Tensor self, Tensor other, float rtol=1.0000000000000001e-05, "
                   "float atol=1e-08, bool equal_nan=False) -> Tensor",
                   isClose);
  ops.addPointwise("aten::__xor__.Scalar(Tensor self, Scalar other) -> Tensor",
                   binary<MapKind::Xor>);
  ops.addPointwise("aten::__lshift__.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::ShiftLeft>);
  ops.addPointwise("aten::__rshift__.Tensor(Tensor self, Tensor other) -> Tensor",
                   binary<MapKind::ShiftRight>);
  ops.add("aten::equal(Tensor self, Tensor other) -> bool", isEqual);
  ops.add(
      "aten::allclose(Tensor self, Tensor other, float rtol=1.0000000000000001e-05, float "
      "atol=1e-08, bool equal_nan=False) -> bool",
      [](const Tensor &self, const Tensor &other, double relative, double absolute, bool equalNaN) {
        return holdsEverywhere(isClose(self, other, relative, absolute, equalNaN));
      });
}
