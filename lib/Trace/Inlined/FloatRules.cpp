/// The constants and float ops of `arith`, the ops of `math`, and those of `complex` that
/// join and split numbers.
#include "Elementwise.h"

#include <mlir/Dialect/Arith/IR/Arith.h>

#include <numbers>

namespace rushlight::trace {

using namespace mlir::arith;
using enum MapKind;

static constexpr std::pair<const char *, MapKind> directOps[] = {
    {"arith.addf", Add},     {"arith.subf", Sub},     {"arith.mulf", Mul},
    {"arith.divf", Div},     {"arith.remf", Rem},     {"arith.negf", Neg},
    {"arith.minimumf", Min}, {"arith.maximumf", Max}, {"math.absf", Abs},
    {"math.absi", Abs},      {"math.floor", Floor},   {"math.ceil", Ceil},
    {"math.trunc", Trunc},   {"math.sqrt", Sqrt},     {"math.roundeven", RoundEven},
    {"math.exp", Exp},       {"math.expm1", Expm1},   {"math.log", Log},
    {"math.log1p", Log1p},   {"math.log2", Log2},     {"math.sin", Sin},
    {"math.cos", Cos},       {"math.tan", Tan},       {"math.asin", Asin},
    {"math.acos", Acos},     {"math.atan", Atan},     {"math.sinh", Sinh},
    {"math.cosh", Cosh},     {"math.tanh", Tanh},     {"math.erf", Erf},
    {"math.powf", Pow},      {"math.atan2", Atan2}};

/// These only move their operands, so half precision stays as it is.
static constexpr std::pair<const char *, MapKind> complexOps[] = {
    {"complex.create", Complex}, {"complex.re", Real}, {"complex.im", Imag}};

Value evaluateBuiltinConstant(Interpreter &interpreter, Operation *op, mlir::TypedAttr value) {
  if (auto real = mlir::dyn_cast<mlir::FloatAttr>(value)) {
    DType dtype = convertDType(real.getType());
    if (!isMinifloat(dtype))
      return real.getValueAsDouble();
    return Tensor::fromNode(
        interpreter.graph.constant(dtype, real.getValue().bitcastToAPInt().getZExtValue()));
  }
  auto integer = mlir::dyn_cast<mlir::IntegerAttr>(value);
  if (!integer)
    return evaluateLiteral(interpreter, op, value, value.getType());
  if (convertDType(integer.getType()) == DType::Bool)
    return SymBool(!integer.getValue().isZero());
  return SymInt(integer.getValue().getSExtValue());
}

static Node isNaN(CoreGraph &graph, Node value) {
  return apply(graph, Not, {apply(graph, Equal, {value, value})});
}

static Node compareOrdered(CoreGraph &graph, CmpFPredicate predicate, Node lhs, Node rhs) {
  switch (predicate) {
  case CmpFPredicate::OEQ:
    return apply(graph, Equal, {lhs, rhs});
  case CmpFPredicate::OLT:
    return apply(graph, Less, {lhs, rhs});
  case CmpFPredicate::OLE:
    return apply(graph, LessEqual, {lhs, rhs});
  case CmpFPredicate::OGT:
    return apply(graph, Less, {rhs, lhs});
  case CmpFPredicate::OGE:
    return apply(graph, LessEqual, {rhs, lhs});
  case CmpFPredicate::ONE:
    return apply(graph, Or, {apply(graph, Less, {lhs, rhs}), apply(graph, Less, {rhs, lhs})});
  case CmpFPredicate::ORD:
    return apply(graph, Not, {apply(graph, Or, {isNaN(graph, lhs), isNaN(graph, rhs)})});
  default:
    return graph.expand(graph.constant(DType::Bool, 0), graph.getSizes(lhs));
  }
}

/// Each unordered predicate is the opposite of an ordered one.
static Tensor compareFloats(Interpreter &interpreter, CmpFOp op) {
  using enum CmpFPredicate;
  static constexpr std::pair<CmpFPredicate, CmpFPredicate> opposites[] = {
      {UEQ, ONE}, {UGT, OLE}, {UGE, OLT}, {ULT, OGE},
      {ULE, OGT}, {UNE, OEQ}, {UNO, ORD}, {AlwaysTrue, AlwaysFalse}};
  CoreGraph &graph = interpreter.graph;
  Nodes sides = readAll(interpreter, op->getOperands());
  for (auto [unordered, ordered] : opposites)
    if (op.getPredicate() == unordered)
      return Tensor::fromNode(
          apply(graph, Not, {compareOrdered(graph, ordered, sides[0], sides[1])}));
  return Tensor::fromNode(compareOrdered(graph, op.getPredicate(), sides[0], sides[1]));
}

template <MapKind Kind>
static Node chooseNumber(CoreGraph &graph, const Nodes &x, DType) {
  Node chosen = apply(graph, Select, {isNaN(graph, x[1]), x[0], apply(graph, Kind, x)});
  return apply(graph, Select, {isNaN(graph, x[0]), x[1], chosen});
}

static Node roundAwayFromZero(CoreGraph &graph, const Nodes &x, DType) {
  Node whole = apply(graph, Trunc, x), fraction = apply(graph, Sub, {x[0], whole});
  Node step = apply(graph, Trunc, {apply(graph, Add, {fraction, fraction})});
  return apply(graph, Select,
               {apply(graph, Equal, {whole, x[0]}), x[0], apply(graph, Add, {whole, step})});
}

/// `compute` gets its operands in the compute type that is passed with them, and rounds only once.
static void addComposite(Rules &rules, const char *name,
                         Node (*compute)(CoreGraph &, const Nodes &, DType)) {
  rules.addNamedOp(name, [compute](Interpreter &interpreter, Operation *op) {
    CoreGraph &graph = interpreter.graph;
    DType dtype = getStorageType(op->getResult(0).getType());
    Nodes operands = readAll(interpreter, op->getOperands());
    for (Node &operand : operands)
      operand = graph.cast(operand, getComputeType(dtype));
    Node result = compute(graph, operands, getComputeType(dtype));
    return Values{Tensor::fromNode(graph.cast(result, dtype))};
  });
}

static void addComposites(Rules &rules) {
  addComposite(rules, "arith.minnumf", chooseNumber<Min>);
  addComposite(rules, "arith.maxnumf", chooseNumber<Max>);
  addComposite(rules, "math.round", roundAwayFromZero);
  for (const char *name : {"arith.extf", "arith.truncf"})
    addComposite(rules, name, [](CoreGraph &, const Nodes &x, DType) { return x[0]; });
  addComposite(rules, "math.fpowi",
               [](CoreGraph &graph, const Nodes &x, DType) { return apply(graph, Pow, x); });
  addComposite(rules, "math.fma", [](CoreGraph &graph, const Nodes &x, DType) {
    return apply(graph, Add, {apply(graph, Mul, {x[0], x[1]}), x[2]});
  });
  addComposite(rules, "math.rsqrt", [](CoreGraph &graph, const Nodes &x, DType dtype) {
    return apply(graph, Div, {makeFloat(graph, 1, dtype), apply(graph, Sqrt, x)});
  });
  addComposite(rules, "math.exp2", [](CoreGraph &graph, const Nodes &x, DType dtype) {
    return apply(graph, Pow, {makeFloat(graph, 2, dtype), x[0]});
  });
  addComposite(rules, "math.log10", [](CoreGraph &graph, const Nodes &x, DType dtype) {
    return apply(graph, Mul, {apply(graph, Log, x), makeFloat(graph, std::numbers::log10e, dtype)});
  });
}

void addFloatRules(Rules &rules) {
  rules.addOp<ConstantOp>([](Interpreter &interpreter, ConstantOp op) {
    return evaluateBuiltinConstant(interpreter, op, op.getValue());
  });
  for (auto [name, kind] : directOps)
    rules.addNamedOp(name, [kind](Interpreter &interpreter, Operation *op) {
      Nodes operands = readAll(interpreter, op->getOperands());
      return Values{Tensor::fromNode(apply(interpreter.graph, kind, operands))};
    });
  for (auto [name, kind] : complexOps)
    rules.addNamedOp(name, [kind](Interpreter &interpreter, Operation *op) {
      CoreGraph &graph = interpreter.graph;
      Nodes operands = broadcastTogether(graph, readAll(interpreter, op->getOperands()));
      // Rejects the element types that no complex dtype has.
      (void)getStorageType(op->getResult(0).getType());
      return Values{Tensor::fromNode(graph.map(kind, operands))};
    });
  addComposites(rules);
  rules.addOp<CmpFOp>(compareFloats);
  rules.addOp<BitcastOp>([](Interpreter &interpreter, BitcastOp op) {
    CoreGraph &graph = interpreter.graph;
    Node input = readBuiltin(interpreter, op.getIn());
    return Tensor::fromNode(
        graph.bitcast(input, getStorageType(op.getType()), graph.getSizes(input)));
  });
}

} // namespace rushlight::trace
