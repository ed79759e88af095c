/// Elementwise arithmetic, comparisons and logic. Operands broadcast, but are never promoted.
#include "../Elementary.h"
#include "Layers.h"

namespace rushlight::ops::onnx {

Tensor getScalar(const Tensor &tensor, std::string_view name) {
  require(eq(tensor.getElementCount(), 1), "expected '{}' to have one element, got {}", name,
          tensor);
  return reshape(tensor, {});
}

template <Tensor (*Operator)(const Operand &, const Operand &)>
static Tensor binary(const Tensor &a, const Tensor &b) {
  requireSameDType(a, b);
  return Operator(a, b);
}

template <MapKind Kind, bool IsSwapped = false>
static Tensor compare(const Tensor &a, const Tensor &b) {
  requireSameDType(a, b);
  return apply(Kind, {IsSwapped ? b : a, IsSwapped ? a : b});
}

/// Sizes are often divided, and a guard would hide them from the compiler.
static Tensor checkDivisor(const Tensor &divisor) {
  std::optional<Shape> known = findIntegers(divisor);
  if (!known)
    return guard(divisor, ~equal(divisor, 0), makeMessage("an integer is divided by {}"));
  for (SymInt value : *known)
    require(ne(value, 0), "an integer is divided by 0");
  return divisor;
}

static Tensor divide(const Tensor &a, const Tensor &b) {
  requireSameDType(a, b);
  return isInteger(a.getDType()) ? map(MapKind::Div, {a, checkDivisor(b)}) : a / b;
}

static Tensor modulo(const Tensor &a, const Tensor &given, bool truncates) {
  requireSameDType(a, given);
  DType dtype = a.getDType();
  Tensor b = isInteger(dtype) ? checkDivisor(given) : widen(given);
  Tensor rest = map(MapKind::Rem, {widen(a), b});
  if (truncates)
    return rest.to(dtype);
  Tensor floored = where((rest < 0) ^ (b < 0), rest + b, rest);
  return where(equal(rest, 0), isFloat(dtype) ? copySign(rest, b) : rest, floored).to(dtype);
}

/// The exponent may have any dtype, and the result has that of the base.
static Tensor power(const Tensor &base, const Tensor &exponent) {
  DType dtype = base.getDType(), given = exponent.getDType();
  DType wide = isFloat(dtype)   ? promoteTypes(getComputeType(dtype), given)
               : isFloat(given) ? DType::F64
                                : DType::I64;
  Tensor x = broadcastTo(base.to(wide), broadcastSizes(base.getSizes(), exponent.getSizes()));
  // A known exponent may turn into a product or a root.
  if (std::optional<std::vector<double>> known = findFloats(exponent);
      known && known->size() == 1 && isFloat(wide))
    return pow(x, known->front()).to(dtype);
  return pow(x, exponent.to(wide)).to(dtype);
}

static Tensor shiftBits(const Tensor &x, const Tensor &count, const std::string &direction) {
  requireSameDType(x, count);
  bool isLeft = parseMode("direction", direction, {"LEFT", "RIGHT"}) == 0;
  return apply(isLeft ? MapKind::ShiftLeft : MapKind::ShiftRight, {x, count});
}

/// Combines all inputs in the compute type.
static Tensor foldInputs(MapKind kind, const std::vector<Tensor> &inputs) {
  require(!inputs.empty(), "expected at least one input");
  OptionalTensor result;
  for (const Tensor &input : inputs) {
    requireSameDType(input, inputs[0]);
    result = result ? map(kind, {*result, widen(input)}) : widen(input);
  }
  return *result;
}

template <MapKind Kind>
static Tensor combineAll(const std::vector<Tensor> &inputs) {
  Tensor result = foldInputs(Kind, inputs);
  return result.to(inputs[0].getDType());
}

static Tensor averageInputs(const std::vector<Tensor> &inputs) {
  Tensor total = foldInputs(MapKind::Add, inputs);
  return (total / std::ssize(inputs)).to(inputs[0].getDType());
}

static Tensor clip(const Tensor &input, const OptionalTensor &least,
                   const OptionalTensor &greatest) {
  Tensor x = input;
  if (least)
    x = binary<maximum>(x, getScalar(*least, "min"));
  return greatest ? binary<minimum>(x, getScalar(*greatest, "max")) : x;
}

static Tensor clipToNumbers(const Tensor &input, std::optional<double> least,
                            std::optional<double> greatest) {
  Tensor x = least ? maximum(input, *least) : input;
  return greatest ? minimum(x, *greatest) : x;
}

/// Also for 8-bit floats, on which there is no arithmetic.
static Tensor toComparable(const Tensor &x) {
  return isMinifloat(x.getDType()) ? x.to(DType::F32) : x;
}

static Tensor findInfinities(const Tensor &input, bool findsNegative, bool findsPositive) {
  Tensor x = toComparable(input);
  return (equal(x, -infinity) & SymBool(findsNegative)) |
         (equal(x, infinity) & SymBool(findsPositive));
}

/// A dtype that is as wide as the elements of a type, which its own dtype may not be.
static DType getBitsType(int64_t code) {
  DType dtype = decodeElementType(code);
  if (code == UInt16 || code == UInt32)
    return code == UInt16 ? DType::I16 : DType::I32;
  if (code >= UInt4 && dtype != DType::F8E8M0FNU)
    fail(ErrorKind::Unsupported, "elements of less than a byte are not supported");
  return dtype == DType::Bool ? DType::U8 : dtype;
}

static Tensor castBits(const Tensor &input, int64_t code) {
  DType from = getBitsType(getElementCode(input)), to = getBitsType(code);
  require(getByteSize(from) == getByteSize(to), "{} and {} differ in width", from, to);
  Node bits = getGraph().bitcast(input.to(from).read(), to, input.getSizes());
  return convertElements(Tensor::fromNode(bits), code);
}

template <>
void registerFamily<"Arithmetic">(Registry &ops) {
  ops.add(7, "Add(Tensor A, Tensor B)", binary<&ops::operator+ >);
  ops.add(7, "Sub(Tensor A, Tensor B)", binary<&ops::operator- >);
  ops.add(7, "Mul(Tensor A, Tensor B)", binary<&ops::operator*>);
  ops.add(7, "Div(Tensor A, Tensor B)", divide);
  ops.add(10, "Mod(Tensor A, Tensor B, *, bool fmod=0)", modulo);
  ops.add(7, "Pow(Tensor X, Tensor Y)", power);
  ops.add(6, "Sum(Tensor... data)", combineAll<MapKind::Add>);
  ops.add(6, "Min(Tensor... data)", combineAll<MapKind::Min>);
  ops.add(6, "Max(Tensor... data)", combineAll<MapKind::Max>);
  ops.add(6, "Mean(Tensor... data)", averageInputs);
  ops.add(6, "Clip(Tensor input, *, float? min, float? max)", clipToNumbers);
  ops.add(11, "Clip(Tensor input, Tensor? min, Tensor? max)", clip);

  ops.add(7, "Equal(Tensor A, Tensor B)", binary<equal>);
  ops.add(7, "Less(Tensor A, Tensor B)", compare<MapKind::Less>);
  ops.add(7, "Greater(Tensor A, Tensor B)", compare<MapKind::Less, /*IsSwapped=*/true>);
  ops.add(12, "LessOrEqual(Tensor A, Tensor B)", compare<MapKind::LessEqual>);
  ops.add(12, "GreaterOrEqual(Tensor A, Tensor B)",
          compare<MapKind::LessEqual, /*IsSwapped=*/true>);
  ops.add(9, "IsNaN(Tensor X)", [](const Tensor &x) { return isNaN(toComparable(x)); });
  ops.add(10, "IsInf(Tensor X, *, bool detect_negative=1, bool detect_positive=1)", findInfinities);

  ops.addAten(1, "Not(Tensor X)", "logical_not");
  ops.addAten(7, "And(Tensor A, Tensor B)", "logical_and");
  ops.addAten(7, "Or(Tensor A, Tensor B)", "logical_or");
  ops.addAten(7, "Xor(Tensor A, Tensor B)", "logical_xor");
  ops.addAten(18, "BitwiseNot(Tensor X)", "bitwise_not");
  ops.add(18, "BitwiseAnd(Tensor A, Tensor B)", binary<&ops::operator&>);
  ops.add(18, "BitwiseOr(Tensor A, Tensor B)", binary<&ops::operator| >);
  ops.add(18, "BitwiseXor(Tensor A, Tensor B)", binary<&ops::operator^ >);
  ops.add(11, "BitShift(Tensor X, Tensor Y, *, str direction)", shiftBits);
  ops.add(26, "BitCast(Tensor input, *, int to)", castBits);

  ops.addAten(6, "Abs(Tensor X)", "abs");
  ops.addAten(6, "Neg(Tensor X)", "neg");
  ops.add(9, "Sign(Tensor input)",
          [](const Tensor &x) { return where(isNaN(x), x, aten("sign", x)); });
  ops.addAten(6, "Floor(Tensor X)", "floor");
  ops.addAten(6, "Ceil(Tensor X)", "ceil");
  ops.addAten(11, "Round(Tensor X)", "round");
  ops.addAten(6, "Reciprocal(Tensor X)", "reciprocal");
  ops.addAten(6, "Sqrt(Tensor X)", "sqrt");
  ops.addAten(6, "Exp(Tensor input)", "exp");
  ops.addAten(29, "Expm1(Tensor input)", "expm1");
  ops.addAten(6, "Log(Tensor input)", "log");
  ops.addAten(29, "Log1p(Tensor input)", "log1p");
  ops.add(9, "Erf(Tensor input)", [](const Tensor &x) { return aten("erf", x).to(x.getDType()); });
  ops.addAten(7, "Sin(Tensor input)", "sin");
  ops.addAten(7, "Cos(Tensor input)", "cos");
  ops.addAten(7, "Tan(Tensor input)", "tan");
  ops.addAten(7, "Asin(Tensor input)", "asin");
  ops.addAten(7, "Acos(Tensor input)", "acos");
  ops.addAten(7, "Atan(Tensor input)", "atan");
  ops.addAten(9, "Sinh(Tensor input)", "sinh");
  ops.addAten(9, "Cosh(Tensor input)", "cosh");
  ops.addAten(6, "Tanh(Tensor input)", "tanh");
  ops.addAten(9, "Asinh(Tensor input)", "asinh");
  ops.addAten(9, "Acosh(Tensor input)", "acosh");
  ops.addAten(9, "Atanh(Tensor input)", "atanh");
}

} // namespace rushlight::ops::onnx
