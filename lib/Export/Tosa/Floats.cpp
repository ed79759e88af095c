/// Does without the floats that TOSA lacks, and without what it cannot do to the others.
#include "Common/SourceOps.h"
#include "Constants.h"
#include "Rewriter.h"
#include "Steps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::core;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;

void tosa::splitComplex(mlir::ModuleOp module) {
  llvm::DenseMap<Value, std::array<Value, 2>> parts;
  auto isWhole = [&](Value value) { return isComplex(getDType(value)) && !parts.contains(value); };
  for (Operation *op : listOps(module)) {
    Value result = op->getResult(0);
    // What is not split is refused in the end, unless it has become dead.
    if (llvm::any_of(op->getOperands(), isWhole) || mlir::isa<WeightOp, StateOp>(op))
      continue;
    auto map = mlir::dyn_cast<MapOp>(op);
    if (map && (map.getKind() == MapKind::Real || map.getKind() == MapKind::Imag))
      result.replaceAllUsesWith(parts.at(map.getOperand(0))[map.getKind() == MapKind::Imag]);
    if (!isComplex(getDType(result)))
      continue;
    Rewriter b(op);
    TensorType type = getTensorType(result).with(getComponentType(getDType(result)));
    auto getPart = [&](size_t part) -> Value {
      if (map && map.getKind() == MapKind::Complex)
        return map.getOperand(part);
      if (auto literal = mlir::dyn_cast<LiteralOp>(op)) {
        Value pairs = b.make<LiteralOp>(type.with({type.getElementCount(), 2}), literal.getData());
        return b.reshape(b.slice(pairs, 1, int64_t(part), 1), type.getShape());
      }
      auto operands = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
        return parts.contains(operand) ? parts.at(operand)[part] : operand;
      });
      return b.repeat(op, operands, type);
    };
    parts.try_emplace(result, std::array{getPart(0), getPart(1)});
  }
}

namespace {
/// TOSA cannot read a float's bits, so arithmetic finds them. Every NaN has the same ones.
class FloatFormat {
public:
  FloatFormat(Rewriter &b, DType dtype)
      : b(b), dtype(dtype), fractionBits(dtype == DType::F32   ? 23
                                         : dtype == DType::F16 ? 10
                                                               : 7),
        bias(dtype == DType::F16 ? 15 : 127), unit(std::ldexp(1, fractionBits)),
        ofInfinity((2 * bias + 1) * unit) {}

  /// As an i32, with the sign extended.
  Term encode(Value input) {
    Term x = b.term(input).to(DType::F32), size = abs(x), isFinite = size < infinity;
    // This is the exponent, or one more.
    Term guess = isFinite.select(size, 1).apply(MapKind::Log) * std::numbers::log2e;
    Term exponent = b.term(b.roundToI32(minimum(maximum(guess, 1 - bias), bias)));
    Term scaled = isFinite.select(size, 1) * getPowerOfTwo(1 - exponent);
    Term isLess = (scaled < 2) & (exponent > 1 - bias);
    Term significand = b.term(b.roundToI32(isLess.select(scaled, scaled * 0.5) * unit));
    Term bits = (isLess.select(exponent - 1, exponent) + (bias - 1)) * unit + significand;
    bits =
        isFinite.select(bits, equal(x, x).select(bits.like(ofInfinity), ofInfinity + (unit / 2)));
    return hasMinusSign(x).select(bits + -(ofInfinity + unit), bits);
  }

  Term decode(Value input) {
    Term bits = b.term(input).to(DType::I32), fraction = bits & (unit - 1);
    Term field = (bits >> fractionBits) & ((2 * bias) + 1);
    Term size = equal(field, 0).select(fraction, fraction + unit).to(DType::F32) * (1 / unit) *
                getPowerOfTwo(minimum(maximum(field, 1) - bias, bias));
    size = (field > 2 * bias).select(equal(fraction, 0).select(size.like(infinity), NAN), size);
    return (bits < 0).select(-size, size).to(dtype);
  }

private:
  /// For an exponent from `1 - bias` to `bias`.
  Term getPowerOfTwo(const Term &exponent) {
    Elements powers;
    for (int one = 1 - bias; one <= bias; ++one)
      powers.push_back(std::ldexp(1, one));
    Value table = b.makeLiteral(b.getTensor(DType::F32, {2 * bias}), powers);
    Value places = b.flatten((exponent + (bias - 1)).to(DType::I64));
    return b.term(b.reshape(b.take(table, 0, places), getShape(exponent)));
  }

  Rewriter &b;
  DType dtype;
  int fractionBits, bias;
  double unit, ofInfinity;
};
} // namespace

static Value expandBitcast(BitcastOp op) {
  Rewriter b(op);
  DType from = getDType(op.getInput()), to = getDType(op);
  if (from == DType::F64 || to == DType::F64)
    refuse(op, "it needs the bits of an f64, and TOSA has no f64");
  if (isMinifloat(from) || isMinifloat(to))
    refuse(op, "TOSA cannot read or write the bits of an 8-bit float");
  Value bits = isFloat(from) ? FloatFormat(b, from).encode(op.getInput()) : Value(op.getInput());
  return b.reshape(isFloat(to) ? FloatFormat(b, to).decode(bits) : b.cast(bits, to), getShape(op));
}

/// TOSA's `pow` takes no negative base, and does not say what 0 to the power of 0 is.
static Value expandPower(MapOp op) {
  Rewriter b(op);
  Term x = b.term(op.getOperand(0)), y = b.term(op.getOperand(1));
  std::optional<double> exponent = findRepeatedNumber(y);
  if (findRepeatedNumber(x) > 0 || (exponent && *exponent != std::trunc(*exponent)))
    return {};
  Term size = Term::apply(MapKind::Pow, abs(x), y);
  if (exponent && *exponent != 0)
    return std::fmod(*exponent, 2) == 0 ? size : hasMinusSign(x).select(-size, size);
  Term isWhole = equal(floor(y), y), isOdd = isWhole & (floor(y * 0.5) < y * 0.5);
  Term result = (hasMinusSign(x) & isOdd).select(-size, size);
  result = ((x < 0) & (x > -infinity) & !isWhole).select(NAN, result);
  return (equal(y, 0) | equal(x, 1)).select(1, result);
}

/// TOSA divides by multiplying with a reciprocal, which may fall just short of a whole quotient.
/// That matters where the quotient is rounded next.
static Value expandRoundedQuotient(MapOp op) {
  auto rounds = [](Operation *user) {
    auto map = mlir::dyn_cast<MapOp>(user);
    return map ? map.getKind() <= MapKind::RoundEven
               : mlir::isa<CastOp>(user) && isInteger(getDType(user->getResult(0)));
  };
  if (llvm::none_of(op->getUsers(), rounds))
    return {};
  Rewriter b(op);
  Term x = b.term(op.getOperand(0)), y = b.term(op.getOperand(1)), quotient = x / y;
  Term nearest = floor(quotient * 2 + 0.5) * 0.5;
  return (equal(nearest * y, x) & !equal(x, 0)).select(nearest, quotient);
}

static bool isOnlySubtracted(Value value) {
  return llvm::all_of(value.getUsers(), [](Operation *user) {
    auto map = mlir::dyn_cast<MapOp>(user);
    return map ? map.getKind() == MapKind::Sub
               : isView(user) && isOnlySubtracted(user->getResult(0));
  });
}

/// MLIR's lowering starts a maximum at the lowest finite number, so it never gives -inf, by which
/// attention knows a row that is all masked. To a plain softmax that makes no difference.
static Value expandExtremum(ReduceOp op) {
  if (op.getCombiner() < Combiner::Min || isOnlySubtracted(op))
    return {};
  Rewriter b(op);
  double end = op.getCombiner() == Combiner::Min ? infinity : -infinity;
  Value isEnd = equal(b.term(op.getInput()), end);
  Value areAll =
      b.make<ReduceOp>(op.getType().with(DType::Bool), Combiner::Min, isEnd, op.getAxes());
  return b.term(areAll).select(end, b.term(b.repeat(op, op.getInput(), op.getType())));
}

/// What replaces a source of f64.
static Value narrowData(Operation *op) {
  TensorType type = getTensorType(op->getResult(0));
  if (mlir::isa<WeightOp, StateOp>(op))
    refuse(op, "TOSA has no f64, and only a weight that is inline can become f32");
  auto literal = mlir::dyn_cast<LiteralOp>(op);
  if (!literal && !mlir::isa<ConstantOp>(op))
    return {};
  Elements elements = literal ? readElements(literal, maxSize).value_or(Elements())
                              : Elements{findRepeatedNumber(op->getResult(0)).value_or(0)};
  return elements.empty() ? Value() : Rewriter(op).makeLiteral(type.with(DType::F32), elements);
}

/// A Python float may become an f32, but a tensor's dtype is the caller's to choose.
static void requireNoWideTensors(FuncOp function) {
  constexpr const char *cause = "TOSA has no f64; convert the model and its inputs to f32";
  for (auto [number, argument] : llvm::enumerate(function.getArguments()))
    if (getDType(argument) == DType::F64 && !function.getArgAttr(number, scalarAttrName))
      refuse(argument.use_empty() ? function : *argument.user_begin(), cause);
  auto returned = function.front().back().operand_begin();
  for (llvm::StringRef kind : function->getAttrOfType<mlir::ArrayAttr>(resultKindsAttrName)
                                  .getAsValueRange<mlir::StringAttr>())
    if (Value result = kind == "none" ? Value() : *returned++;
        kind == "tensor" && getDType(result) == DType::F64)
      refuse(result.getDefiningOp() ? result.getDefiningOp() : function, cause);
}

/// An f64 that one source op hands to another is the program's own choice, so f32 must not stand in
/// for it. Constants have become literals by now, and a lone element is taken for a Python float.
static void requireNoWideOperands(Operation *op) {
  for (Value operand : op->getOperands()) {
    Operation *source = skipViews(operand).getDefiningOp();
    if (getDType(operand) != DType::F64 || !source || source->getNumOperands() == 0 ||
        source->getLoc() == op->getLoc() || getDType(op->getResult(0)) == DType::F64)
      continue;
    if (getTensorType(source->getOperand(0)).getElementCount() != 1)
      refuse(source, "it gives an f64 tensor, and TOSA has no f64; compute in f32");
  }
}

void tosa::narrowFloats(mlir::ModuleOp module) {
  for (FuncOp function : module.getOps<FuncOp>())
    if (!isBody(function))
      requireNoWideTensors(function);
  llvm::for_each(listOps(module), requireNoWideOperands);
  rewriteOps(module, [](Operation *op) {
    DType dtype = getDType(op->getResult(0));
    if (auto bitcast = mlir::dyn_cast<BitcastOp>(op))
      return expandBitcast(bitcast);
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op); reduce && isFloat(dtype))
      return expandExtremum(reduce);
    auto map = mlir::dyn_cast<MapOp>(op);
    if (map && map.getKind() == MapKind::Pow)
      return expandPower(map);
    return map && map.getKind() == MapKind::Div && isFloat(dtype) ? expandRoundedQuotient(map)
                                                                  : Value();
  });
  rewriteOps(module, [](Operation *op) {
    DType dtype = getDType(op->getResult(0));
    if (dtype == DType::C128 && mlir::isa<LiteralOp, BitcastOp>(op))
      refuse(op, "TOSA has no complex numbers");
    return dtype == DType::F64 ? narrowData(op) : Value();
  });
  auto narrow = [](Value value) {
    DType dtype = getDType(value);
    if (getComponentType(dtype) == DType::F64)
      value.setType(getTensorType(value).with(isComplex(dtype) ? DType::C64 : DType::F32));
  };
  for (FuncOp function : module.getOps<FuncOp>()) {
    mlir::Block &body = function.front();
    llvm::for_each(body.getArguments(), narrow);
    for (Operation &op : body)
      llvm::for_each(op.getResults(), narrow);
    function.setType(mlir::FunctionType::get(module.getContext(), body.getArgumentTypes(),
                                             body.back().getOperandTypes()));
  }
}
