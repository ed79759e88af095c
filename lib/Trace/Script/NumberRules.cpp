/// Python's arithmetic. Ints stay symbolic, known floats are folded, and whatever depends on a
/// run-time float or on data is computed with tensors of rank 0.
#include "Rules.h"

#include <cmath>

namespace rushlight::trace {

namespace {
struct Binary {
  const char *name;
  const char *tensorOp;
  /// Null if two ints give a float.
  Value (*onInts)(SymInt, SymInt);
  Value (*onFloats)(double, double);
};

struct FloatFunction {
  const char *name;
  double (*apply)(double);
  bool givesInt = false;
};
} // namespace

static bool isSymbolic(const Value &value) { return holds<SymInt>(value) || holds<SymBool>(value); }

static std::optional<double> getKnownFloat(const Value &value) {
  if (!isNumber(value))
    fail("expected a number, got {}", value);
  if (const auto *real = std::get_if<double>(&value))
    return *real;
  return isSymbolic(value) ? as<SymInt>(value).getConstant() : std::nullopt;
}

static Value convertAtRunTime(const Value &value, DType dtype) {
  return RuntimeNumber{Tensor::fromNode(ops::getGraph().cast(toTensor(value).read(), dtype))};
}

static Value computeAtRunTime(std::string_view tensorOp, Values operands) {
  for (Value &operand : operands)
    operand = toTensor(operand);
  return RuntimeNumber{as<Tensor>(callAten(tensorOp, operands))};
}

static Value toFloat(const Value &value) {
  std::optional<double> known = getKnownFloat(value);
  return known ? Value(*known) : convertAtRunTime(value, DType::F64);
}

static Value toInt(const Value &value) {
  if (isSymbolic(value))
    return as<SymInt>(value);
  std::optional<double> known = getKnownFloat(value);
  if (!known)
    return convertAtRunTime(value, DType::I64);
  if (!(*known >= -0x1p63 && *known < 0x1p63))
    fail("{} cannot be converted to an int", *known);
  return SymInt(int64_t(*known));
}

static Value toBool(const Value &value) {
  if (isSymbolic(value))
    return ne(as<SymInt>(value), 0);
  std::optional<double> known = getKnownFloat(value);
  return known ? Value(SymBool(*known != 0)) : convertAtRunTime(value, DType::Bool);
}

static Value applyBinary(const Binary &op, const Value &lhs, const Value &rhs) {
  if (op.onInts && isSymbolic(lhs) && isSymbolic(rhs))
    return op.onInts(as<SymInt>(lhs), as<SymInt>(rhs));
  std::optional<double> left = getKnownFloat(lhs), right = getKnownFloat(rhs);
  if (left && right)
    return op.onFloats(*left, *right);
  return computeAtRunTime(op.tensorOp, {op.onInts ? lhs : toFloat(lhs), rhs});
}

static SymInt checkDivisor(SymInt divisor) {
  ops::getGraph().check(ne(divisor, 0), {"division by zero"});
  return divisor;
}

/// The remainder takes the divisor's sign.
static double floorRemainder(double lhs, double rhs) {
  double remainder = std::fmod(lhs, rhs);
  return remainder != 0 && (remainder < 0) != (rhs < 0) ? remainder + rhs : remainder;
}

template <typename Operator>
static Binary makeArithmetic(const char *name, const char *tensorOp) {
  return {name, tensorOp, [](SymInt a, SymInt b) -> Value { return Operator()(a, b); },
          [](double a, double b) -> Value { return Operator()(a, b); }};
}

template <typename Operator>
static Binary makeComparison(
    const char *name, const char *tensorOp,
    Value (*onInts)(SymInt, SymInt) = [](SymInt a, SymInt b) -> Value {
      return Operator()(a, b);
    }) {
  return {name, tensorOp, onInts,
          [](double a, double b) -> Value { return SymBool(Operator()(a, b)); }};
}

static std::vector<Binary> getOperators() {
  return {
      makeArithmetic<std::plus<>>("aten.add", "aten.add.Tensor"),
      makeArithmetic<std::minus<>>("aten.sub", "aten.sub.Tensor"),
      makeArithmetic<std::multiplies<>>("aten.mul", "aten.mul.Tensor"),
      {"aten.div", "aten.div.Tensor", nullptr, [](double a, double b) -> Value { return a / b; }},
      {"aten.floordiv", "aten.floor_divide",
       [](SymInt a, SymInt b) -> Value { return floorDiv(a, checkDivisor(b)); },
       [](double a, double b) -> Value { return std::floor(a / b); }},
      {"aten.remainder", "aten.remainder.Tensor",
       [](SymInt a, SymInt b) -> Value { return floorMod(a, checkDivisor(b)); },
       [](double a, double b) -> Value { return floorRemainder(a, b); }},
      {"aten.pow", "aten.pow.Tensor_Tensor", nullptr,
       [](double a, double b) -> Value { return std::pow(a, b); }},
      {"prim.min", "aten.minimum", [](SymInt a, SymInt b) -> Value { return min(a, b); },
       [](double a, double b) -> Value { return a < b ? a : b; }},
      {"prim.max", "aten.maximum", [](SymInt a, SymInt b) -> Value { return max(a, b); },
       [](double a, double b) -> Value { return a > b ? a : b; }},
      makeComparison<std::equal_to<>>("aten.eq", "aten.eq.Tensor",
                                      [](SymInt a, SymInt b) -> Value { return eq(a, b); }),
      makeComparison<std::not_equal_to<>>("aten.ne", "aten.ne.Tensor",
                                          [](SymInt a, SymInt b) -> Value { return ne(a, b); }),
      makeComparison<std::less<>>("aten.lt", "aten.lt.Tensor"),
      makeComparison<std::less_equal<>>("aten.le", "aten.le.Tensor"),
      makeComparison<std::greater<>>("aten.gt", "aten.gt.Tensor"),
      makeComparison<std::greater_equal<>>("aten.ge", "aten.ge.Tensor"),
  };
}

static void addBinaryRules(Rules &rules) {
  for (const Binary &op : getOperators())
    for (const char *overload : {"", ".int", ".float", ".int_float", ".float_int", ".bool"})
      rules.addFunction(llvm::Twine(op.name) + overload,
                        [op](const Value &a, const Value &b) { return applyBinary(op, a, b); });
}

static Value negate(const Value &value) {
  if (isSymbolic(value))
    return -as<SymInt>(value);
  std::optional<double> known = getKnownFloat(value);
  return known ? Value(-*known) : computeAtRunTime("aten.neg", {value});
}

static Value getMagnitude(const Value &value) {
  if (isSymbolic(value))
    return max(as<SymInt>(value), -as<SymInt>(value));
  std::optional<double> known = getKnownFloat(value);
  return known ? Value(std::abs(*known)) : computeAtRunTime("aten.abs", {value});
}

static Value applyFloatFunction(const FloatFunction &function, const Value &value) {
  if (function.givesInt && isSymbolic(value))
    return as<SymInt>(value);
  std::optional<double> known = getKnownFloat(value);
  Value result =
      known ? Value(function.apply(*known)) : computeAtRunTime(function.name, {toFloat(value)});
  return function.givesInt ? toInt(result) : result;
}

static void addUnaryRules(Rules &rules) {
  static constexpr FloatFunction functions[] = {
      {"aten.floor", std::floor, true}, {"aten.ceil", std::ceil, true}, {"aten.sqrt", std::sqrt},
      {"aten.exp", std::exp},           {"aten.log", std::log},         {"aten.sin", std::sin},
      {"aten.cos", std::cos},           {"aten.tanh", std::tanh},       {"aten.tan", std::tan},
      {"aten.log10", std::log10},       {"aten.log1p", std::log1p},     {"aten.erf", std::erf},
      {"aten.atan", std::atan},         {"aten.round", std::nearbyint}};
  for (const char *overload : {".int", ".float", ".Scalar", ".bool"}) {
    rules.addFunction(llvm::Twine("aten.Int") + overload, toInt);
    rules.addFunction(llvm::Twine("aten.Float") + overload, toFloat);
    rules.addFunction(llvm::Twine("aten.Bool") + overload, toBool);
    rules.addFunction(llvm::Twine("aten.neg") + overload, negate);
    rules.addFunction(llvm::Twine("prim.abs") + overload, getMagnitude);
    for (const FloatFunction &function : functions)
      rules.addFunction(llvm::Twine(function.name) + overload, [&function](const Value &value) {
        return applyFloatFunction(function, value);
      });
  }
}

static void addLogicRules(Rules &rules) {
  auto add = [&](const char *name, const char *tensorOp, SymBool (*combine)(SymBool, SymBool)) {
    rules.addFunction(name, [=](const Value &a, const Value &b) -> Value {
      if (holds<RuntimeNumber>(a) || holds<RuntimeNumber>(b))
        return computeAtRunTime(tensorOp, {a, b});
      return combine(as<SymBool>(a), as<SymBool>(b));
    });
  };
  add("aten.__and__.bool", "aten.logical_and", [](SymBool a, SymBool b) { return a && b; });
  add("aten.__or__.bool", "aten.logical_or", [](SymBool a, SymBool b) { return a || b; });
  add("aten.__xor__.bool", "aten.logical_xor",
      [](SymBool a, SymBool b) { return ne(a.asInt(), b.asInt()); });
  rules.addFunction("aten.__not__", [](const Value &value) -> Value {
    return holds<RuntimeNumber>(value) ? computeAtRunTime("aten.logical_not", {value})
                                       : !as<SymBool>(value);
  });
}

static void addBitRules(Rules &rules) {
  auto add = [&](const char *name, const char *tensorOp, int64_t (*combine)(int64_t, int64_t)) {
    rules.addFunction(name, [=](const Value &a, const Value &b) -> Value {
      if (isSymbolic(a) && isSymbolic(b) && getKnownFloat(a) && getKnownFloat(b))
        return SymInt(combine(as<int64_t>(a), as<int64_t>(b)));
      return computeAtRunTime(tensorOp, {a, b});
    });
  };
  add("aten.__and__.int", "aten.bitwise_and.Tensor", [](int64_t a, int64_t b) { return a & b; });
  add("aten.__or__.int", "aten.bitwise_or.Tensor", [](int64_t a, int64_t b) { return a | b; });
  add("aten.__xor__.int", "aten.bitwise_xor.Tensor", [](int64_t a, int64_t b) { return a ^ b; });
  add("aten.__lshift__.int", "aten.bitwise_left_shift.Tensor",
      [](int64_t a, int64_t b) { return uint64_t(b) < 64 ? a << b : 0; });
  add("aten.__rshift__.int", "aten.bitwise_right_shift.Tensor",
      [](int64_t a, int64_t b) { return a >> std::min<uint64_t>(b, 63); });
}

static void addFloatTests(Rules &rules) {
  auto add = [&](const std::string &name, bool (*test)(double)) {
    rules.addFunction(name + ".float", [=](const Value &value) {
      std::optional<double> known = getKnownFloat(value);
      return known ? Value(SymBool(test(*known))) : computeAtRunTime(name, {value});
    });
  };
  add("aten.isnan", [](double value) { return std::isnan(value); });
  add("aten.isinf", [](double value) { return std::isinf(value); });
  add("aten.isfinite", [](double value) { return std::isfinite(value); });
}

void addNumberRules(Rules &rules) {
  addBitRules(rules);
  addFloatTests(rules);
  rules.addFunction("aten.divmod.int", [](SymInt a, SymInt b) {
    return Values{floorDiv(a, checkDivisor(b)), floorMod(a, b)};
  });
  addBinaryRules(rules);
  addUnaryRules(rules);
  addLogicRules(rules);
  rules.addFunction("aten.__range_length", [](SymInt start, SymInt end, SymInt step) {
    ops::getGraph().check(ne(step, 0), {"the step of a range must not be 0"});
    return max(where(step > 0, ceilDiv(end - start, step), ceilDiv(start - end, -step)), 0);
  });
  rules.addFunction("aten.__derive_index",
                    [](SymInt index, SymInt start, SymInt step) { return start + index * step; });
}

} // namespace rushlight::trace
