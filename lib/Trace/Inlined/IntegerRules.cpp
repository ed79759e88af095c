/// The integer ops of `arith`. A signless integer is held as a signed one, and each op says how to
/// read it. Scalars that are known as SymInts stay so, as they serve for sizes.
#include "Elementwise.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/IR/TypeUtilities.h>

namespace rushlight::trace {

using namespace mlir::arith;
using enum MapKind;

static unsigned getWidth(mlir::Type type) {
  mlir::Type element = mlir::getElementTypeOrSelf(type);
  return element.isIndex() ? 64 : element.getIntOrFloatBitWidth();
}

namespace {
enum Sign : bool { Unsigned, Signed };

/// An integer tensor, with operators that broadcast.
struct Integer {
  std::reference_wrapper<CoreGraph> graph;
  Node node;

  Integer with(Node other) const { return {graph, other}; }
  Integer with(int64_t constant) const {
    return with(makeInteger(graph, constant, graph.get().getDType(node)));
  }
  Integer to(DType dtype) const { return with(graph.get().cast(node, dtype)); }
  Integer map(MapKind kind, Integer other) const {
    return with(apply(graph, kind, {node, other.node}));
  }
  Integer map(MapKind kind, int64_t other) const { return map(kind, with(other)); }
  Integer operator~() const { return with(apply(graph, Not, {node})); }
  Integer select(Integer ifTrue, Integer ifFalse) const {
    return with(apply(graph, Select, {node, ifTrue.node, ifFalse.node}));
  }
};

using Fold = std::optional<SymInt> (*)(SymInt, SymInt);
using Compute = Integer (*)(Integer, Integer);
} // namespace

/// An operand in a dtype that holds its value. Only an unsigned i64 does not fit: it keeps its
/// bits.
static Integer readInteger(Interpreter &interpreter, mlir::Value value, Sign sign) {
  Integer integer{interpreter.graph, readBuiltin(interpreter, value)};
  unsigned width = getWidth(value.getType());
  if (width < 8) {
    integer = integer.to(DType::I8);
    return sign == Signed ? integer.map(ShiftLeft, 8 - width).map(ShiftRight, 8 - width) : integer;
  }
  if (sign == Signed || width == 64)
    return integer;
  return integer.to(DType::I64).map(And, int64_t(llvm::maxUIntN(width)));
}

static Value truncate(Integer integer, mlir::Type type) {
  if (unsigned width = getWidth(type); width < 8)
    integer = integer.map(And, int64_t(llvm::maxUIntN(width)));
  return Tensor::fromNode(integer.to(getStorageType(type)).node);
}

static std::optional<SymInt> getKnown(Interpreter &interpreter, mlir::Value value, Sign sign) {
  Value held = interpreter.get(value);
  if (holds<SymBool>(held))
    return sign == Signed ? -as<SymInt>(held) : as<SymInt>(held);
  if (holds<SymInt>(held) && (sign == Signed || (as<SymInt>(held) >= 0).isTrue()))
    return as<SymInt>(held);
  return std::nullopt;
}

/// Nothing if the value may wrap.
static std::optional<Value> fit(std::optional<SymInt> value, mlir::Type type) {
  unsigned width = getWidth(type);
  if (!value || width < 8 || !llvm::isIntN(width, value->getRange().min) ||
      !llvm::isIntN(width, value->getRange().max))
    return std::nullopt;
  return *value;
}

static Integer flipSign(Integer value) { return value.map(Xor, INT64_MIN); }

static Integer shiftRightLogically(Integer value, Integer count) {
  Integer copiesOfSign = value.with(INT64_MIN).map(ShiftRight, count).map(ShiftLeft, 1);
  return value.map(ShiftRight, count).map(And, ~copiesOfSign);
}

/// Halving the dividend makes a signed division safe, and leaves the quotient at most one short.
static Integer divideUnsigned(Integer lhs, Integer rhs) {
  Integer half = shiftRightLogically(lhs, lhs.with(1));
  Integer quotient = rhs.map(Less, 0).select(lhs.with(0), half.map(Div, rhs).map(ShiftLeft, 1));
  Integer rest = lhs.map(Sub, quotient.map(Mul, rhs));
  return quotient.map(Add, flipSign(rhs).map(LessEqual, flipSign(rest)).to(DType::I64));
}

/// Moves a truncated quotient by `step` where the exact one lies on that side of it.
template <int64_t Step>
static Integer divideRounding(Integer lhs, Integer rhs) {
  Integer rest = lhs.map(Rem, rhs), quotient = lhs.map(Div, rhs);
  Integer isNegative = rest.map(Xor, rhs).map(Less, 0);
  Integer moves = (~rest.map(Equal, 0)).map(And, Step < 0 ? isNegative : ~isNegative);
  return moves.select(quotient.map(Add, Step), quotient);
}

template <MapKind Kind>
static Integer compute(Integer lhs, Integer rhs) {
  return lhs.map(Kind, rhs);
}

template <MapKind Kind>
static Integer computeOnFlipped(Integer lhs, Integer rhs) {
  return flipSign(flipSign(lhs).map(Kind, flipSign(rhs)));
}

template <SymInt (*Function)(SymInt, SymInt)>
static std::optional<SymInt> fold(SymInt lhs, SymInt rhs) {
  return Function(lhs, rhs);
}

template <typename Operator>
static std::optional<SymInt> foldWith(SymInt lhs, SymInt rhs) {
  return Operator()(lhs, rhs);
}

/// Truncating and flooring agree on these operands.
template <SymInt (*Function)(SymInt, SymInt)>
static std::optional<SymInt> foldNonNegative(SymInt lhs, SymInt rhs) {
  return (lhs >= 0 && rhs >= 0).isTrue() ? std::optional(Function(lhs, rhs)) : std::nullopt;
}

/// `onBits` replaces `onValues` for unsigned i64s. An index is never that large.
template <typename Op>
static void addBinary(Rules &rules, Sign sign, Fold onKnown, Compute onValues,
                      Compute onBits = nullptr) {
  rules.addOp<Op>([=](Interpreter &interpreter, Op op) {
    auto lhs = getKnown(interpreter, op.getLhs(), sign),
         rhs = getKnown(interpreter, op.getRhs(), sign);
    if (onKnown && lhs && rhs)
      if (std::optional<Value> result = fit(onKnown(*lhs, *rhs), op.getType()))
        return *result;
    bool isBits = onBits && mlir::getElementTypeOrSelf(op.getType()).isInteger(64);
    Integer left = readInteger(interpreter, op.getLhs(), sign);
    return truncate((isBits ? onBits : onValues)(left, readInteger(interpreter, op.getRhs(), sign)),
                    op.getType());
  });
}

template <typename Op>
static void addBitwise(Rules &rules, MapKind kind, SymBool (*onKnown)(SymBool, SymBool)) {
  rules.addOp<Op>([=](Interpreter &interpreter, Op op) -> Value {
    Value lhs = interpreter.get(op.getLhs()), rhs = interpreter.get(op.getRhs());
    if (holds<SymBool>(lhs) && holds<SymBool>(rhs))
      return onKnown(as<SymBool>(lhs), as<SymBool>(rhs));
    return Tensor::fromNode(
        apply(interpreter.graph, kind, readAll(interpreter, op->getOperands())));
  });
}

static Value compare(Interpreter &interpreter, CmpIOp op) {
  using enum CmpIPredicate;
  CmpIPredicate predicate = op.getPredicate();
  auto isOneOf = [&](std::initializer_list<CmpIPredicate> set) {
    return llvm::is_contained(set, predicate);
  };
  Sign sign = isOneOf({ult, ule, ugt, uge}) ? Unsigned : Signed;
  MapKind kind = isOneOf({eq, ne}) ? Equal : isOneOf({slt, sgt, ult, ugt}) ? Less : LessEqual;
  mlir::Value lhs = op.getLhs(), rhs = op.getRhs();
  if (isOneOf({sgt, sge, ugt, uge}))
    std::swap(lhs, rhs);

  if (auto a = getKnown(interpreter, lhs, sign), b = getKnown(interpreter, rhs, sign); a && b) {
    SymBool result = kind == Equal ? rushlight::eq(*a, *b) : kind == Less ? *a < *b : *a <= *b;
    return predicate == ne ? !result : result;
  }
  Integer a = readInteger(interpreter, lhs, sign), b = readInteger(interpreter, rhs, sign);
  bool isBits = sign == Unsigned && getWidth(lhs.getType()) == 64;
  Integer result = isBits ? flipSign(a).map(kind, flipSign(b)) : a.map(kind, b);
  return Tensor::fromNode((predicate == ne ? ~result : result).node);
}

static Value select(Interpreter &interpreter, SelectOp op) {
  Values operands = interpreter.get(op->getOperands());
  if (const auto *condition = std::get_if<SymBool>(&operands[0])) {
    if (condition->asInt().isConstant())
      return operands[condition->isTrue() ? 1 : 2];
    if (holds<SymInt>(operands[1]) && holds<SymInt>(operands[2]))
      return where(*condition, as<SymInt>(operands[1]), as<SymInt>(operands[2]));
  }
  return Tensor::fromNode(
      apply(interpreter.graph, Select, readAll(interpreter, op->getOperands())));
}

template <Sign InputSign>
static Value convertInteger(Interpreter &interpreter, Operation *op) {
  mlir::Type type = op->getResult(0).getType();
  if (std::optional<Value> known = fit(getKnown(interpreter, op->getOperand(0), InputSign), type))
    return *known;
  return truncate(readInteger(interpreter, op->getOperand(0), InputSign), type);
}

template <Sign InputSign>
static Tensor convertToFloat(Interpreter &interpreter, Operation *op) {
  CoreGraph &graph = interpreter.graph;
  Integer input = readInteger(interpreter, op->getOperand(0), InputSign);
  DType dtype = getStorageType(op->getResult(0).getType());
  if (InputSign == Signed || getWidth(op->getOperand(0).getType()) < 64)
    return Tensor::fromNode(input.to(dtype).node);
  // Keeping the lowest bit makes the half round as the whole would.
  Integer half = shiftRightLogically(input, input.with(1)).map(Or, input.map(And, 1)).to(dtype);
  return Tensor::fromNode(apply(
      graph, Select, {input.map(Less, 0).node, half.map(Add, half).node, input.to(dtype).node}));
}

template <Sign ResultSign>
static Value convertFromFloat(Interpreter &interpreter, Operation *op) {
  CoreGraph &graph = interpreter.graph;
  mlir::Type type = op->getResult(0).getType();
  Node input = readBuiltin(interpreter, op->getOperand(0));
  Integer result{graph, graph.cast(input, DType::I64)};
  if (ResultSign == Signed || getWidth(type) < 64)
    return truncate(result, type);
  Node wide = graph.cast(input, DType::F64), limit = makeFloat(graph, 0x1p63, DType::F64);
  Integer large = flipSign(result.with(apply(graph, Sub, {wide, limit})).to(DType::I64));
  return truncate(result.with(apply(graph, Less, {wide, limit})).select(result, large), type);
}

void addIntegerRules(Rules &rules) {
  addBinary<AddIOp>(rules, Signed, foldWith<std::plus<>>, compute<Add>);
  addBinary<SubIOp>(rules, Signed, foldWith<std::minus<>>, compute<Sub>);
  addBinary<MulIOp>(rules, Signed, foldWith<std::multiplies<>>, compute<Mul>);
  addBinary<DivSIOp>(rules, Signed, foldNonNegative<floorDiv>, compute<Div>);
  addBinary<RemSIOp>(rules, Signed, foldNonNegative<floorMod>, compute<Rem>);
  addBinary<FloorDivSIOp>(rules, Signed, fold<floorDiv>, divideRounding<-1>);
  addBinary<CeilDivSIOp>(rules, Signed, foldNonNegative<ceilDiv>, divideRounding<1>);
  addBinary<MinSIOp>(rules, Signed, fold<min>, compute<Min>);
  addBinary<MaxSIOp>(rules, Signed, fold<max>, compute<Max>);
  addBinary<ShLIOp>(rules, Signed, nullptr, compute<ShiftLeft>);
  addBinary<ShRSIOp>(rules, Signed, nullptr, compute<ShiftRight>);

  addBinary<DivUIOp>(rules, Unsigned, fold<floorDiv>, compute<Div>, divideUnsigned);
  addBinary<RemUIOp>(rules, Unsigned, fold<floorMod>, compute<Rem>, [](Integer a, Integer b) {
    return a.map(Sub, divideUnsigned(a, b).map(Mul, b));
  });
  addBinary<CeilDivUIOp>(
      rules, Unsigned, fold<ceilDiv>, divideRounding<1>, [](Integer a, Integer b) {
        return a.map(Equal, 0).select(a, divideUnsigned(a.map(Sub, 1), b).map(Add, 1));
      });
  addBinary<MinUIOp>(rules, Unsigned, fold<min>, compute<Min>, computeOnFlipped<Min>);
  addBinary<MaxUIOp>(rules, Unsigned, fold<max>, compute<Max>, computeOnFlipped<Max>);
  addBinary<ShRUIOp>(rules, Unsigned, nullptr, shiftRightLogically);

  addBitwise<AndIOp>(rules, And, [](SymBool a, SymBool b) { return a && b; });
  addBitwise<OrIOp>(rules, Or, [](SymBool a, SymBool b) { return a || b; });
  addBitwise<XOrIOp>(rules, Xor, [](SymBool a, SymBool b) { return ne(a.asInt(), b.asInt()); });
  rules.addOp<CmpIOp>(compare);
  rules.addOp<SelectOp>(select);

  rules.addOp<ExtSIOp, TruncIOp, IndexCastOp>(convertInteger<Signed>);
  rules.addOp<ExtUIOp, IndexCastUIOp>(convertInteger<Unsigned>);
  rules.addOp<SIToFPOp>(convertToFloat<Signed>);
  rules.addOp<UIToFPOp>(convertToFloat<Unsigned>);
  rules.addOp<FPToSIOp>(convertFromFloat<Signed>);
  rules.addOp<FPToUIOp>(convertFromFloat<Unsigned>);
}

} // namespace rushlight::trace
