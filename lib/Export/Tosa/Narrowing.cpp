/// TOSA 1.0 has no i64, which PyTorch uses for every index.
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
using enum MapKind;
using mlir::Operation;
using mlir::Value;

namespace {
/// Inclusive bounds on the elements that are not NaN.
struct Interval {
  static Interval of(DType dtype) {
    if (!isIntegerOrBool(dtype))
      return {};
    double half = std::ldexp(1, (8 * int(getByteSize(dtype))) - 1);
    return dtype == DType::Bool ? Interval{0, 1}
           : dtype == DType::U8 ? Interval{0, 255}
                                : Interval{-half, half - 1};
  }
  static Interval around(llvm::ArrayRef<double> numbers) {
    if (numbers.empty() || llvm::any_of(numbers, [](double one) { return std::isnan(one); }))
      return {};
    return {std::ranges::min(numbers), std::ranges::max(numbers)};
  }
  static Interval of(SymInt value) {
    return {double(value.getRange().min), double(value.getRange().max)};
  }
  /// For symbols that are sizes or counts of trips. At level 8K, a tensor has less than 2^31 bytes.
  static Interval ofSizes(SymInt value) {
    constexpr int64_t limit = 1 << 30;
    return of(value.substitute([&](SymInt symbol) {
      Range range = symbol.getRange();
      return SymInt::symbol(symbol.getName(), std::clamp(range.min, -limit, limit),
                            std::clamp(range.max, -limit, limit));
    }));
  }

  Interval join(Interval other) const {
    return {std::min(least, other.least), std::max(greatest, other.greatest)};
  }
  Interval meet(Interval other) const {
    return {std::max(least, other.least), std::min(greatest, other.greatest)};
  }
  bool isWithin(DType dtype) const {
    return least >= of(dtype).least && greatest <= of(dtype).greatest;
  }
  double getMagnitude() const { return std::max(-least, greatest); }

  double least = -infinity, greatest = infinity;
};
} // namespace

static Interval bound(MapKind kind, bool isWhole, Interval x, Interval y) {
  switch (kind) {
  case Floor:
  case Ceil:
  case Trunc:
  case RoundEven:
    return {std::floor(x.least), std::ceil(x.greatest)};
  case Neg:
    return {-x.greatest, -x.least};
  case Not:
    return {-x.greatest - 1, -x.least - 1};
  case Abs:
    return {0, x.getMagnitude()};
  case Add:
    return Interval::around({x.least + y.least, x.greatest + y.greatest});
  case Sub:
    return Interval::around({x.least - y.greatest, x.greatest - y.least});
  case Mul:
    return Interval::around(
        {x.least * y.least, x.least * y.greatest, x.greatest * y.least, x.greatest * y.greatest});
  case Div:
    if (!isWhole && y.least <= 0)
      return {};
    return {x.least >= 0 && y.least >= 0 ? 0 : -x.getMagnitude() / (isWhole ? 1 : y.least),
            x.getMagnitude() / (isWhole ? 1 : y.least)};
  case Min:
    return {std::min(x.least, y.least), std::min(x.greatest, y.greatest)};
  case Max:
    return {std::max(x.least, y.least), std::max(x.greatest, y.greatest)};
  case ShiftRight:
    return x.join({0, 0});
  case And:
    if (x.least >= 0 || y.least >= 0)
      return {0,
              std::min(x.least >= 0 ? x.greatest : infinity, y.least >= 0 ? y.greatest : infinity)};
    [[fallthrough]];
  case Or:
  case Xor: {
    double power =
        std::exp2(std::ceil(std::log2(std::max(-x.join(y).least, x.join(y).greatest + 1))));
    return {x.join(y).least >= 0 ? 0 : -power, power - 1};
  }
  default:
    return {};
  }
}

/// Whether the lower half of the op's result depends only on the lower halves of its operands.
static bool worksOnLowerHalves(Operation *op) {
  if (auto map = mlir::dyn_cast<MapOp>(op))
    return llvm::is_contained({Neg, Not, Add, Sub, Mul, And, Or, Xor, Select}, map.getKind());
  if (auto reduce = mlir::dyn_cast<ReduceOp>(op))
    return reduce.getCombiner() == Combiner::Sum;
  return isView(op) || mlir::isa<UndefinedOp, InsertOp, GatherOp, ScatterOp>(op);
}

/// The number of the first operand that is an index, or else the number of operands.
static size_t findIndices(Operation *op) {
  return mlir::isa<GatherOp>(op) ? 1 : mlir::isa<ScatterOp>(op) ? 2 : op->getNumOperands();
}

namespace {
/// Gives each i64 a twin that holds its lower half. Whichever is not needed is left dead.
class Narrower {
public:
  explicit Narrower(bool hasWideSymbols) : hasWideSymbols(hasWideSymbols) {}

  void visit(Operation *op) {
    Rewriter b(op);
    Value result = op->getResult(0);
    DType dtype = getDType(result);
    Interval interval = infer(op);
    if (!interval.isWithin(dtype))
      interval = Interval::of(dtype);
    intervals[result] = interval;

    for (mlir::OpOperand &index : op->getOpOperands().drop_front(findIndices(op)))
      index.set(b.cast(getLowerHalf(b, index.get()), DType::I64));
    if (dtype != DType::I64 && llvm::none_of(op->getOperands().take_front(findIndices(op)), isWide))
      return;
    Value twin = makeTwin(b, op);
    if (!twin)
      return;
    if (dtype == DType::I64 && !fits(result)) {
      lowerHalves[result] = twin;
      return;
    }
    Value replacement = b.cast(twin, dtype);
    intervals[replacement] = interval;
    lowerHalves[replacement] = twin;
    result.replaceAllUsesWith(replacement);
  }

private:
  static bool isWide(Value value) { return getDType(value) == DType::I64; }
  Interval get(Value value) const {
    return intervals.lookup_or(value, Interval::of(getDType(value)));
  }
  bool fits(Value value) const { return get(value).isWithin(DType::I32); }

  Value getLowerHalf(Rewriter &b, Value value) const {
    Value known = lowerHalves.lookup(value);
    return known ? known : b.cast(value, DType::I32);
  }

  /// The op in i32, or null if it needs all the bits.
  Value makeTwin(Rewriter &b, Operation *op) const {
    Value result = op->getResult(0);
    TensorType type = getTensorType(result);
    type = isWide(result) ? type.with(DType::I32) : type;
    if (auto constant = mlir::dyn_cast<ConstantOp>(op))
      return b.fill(type, constant.getBits());
    if (auto literal = mlir::dyn_cast<LiteralOp>(op)) {
      auto elements = fits(result) ? readElements(literal, maxSize) : std::nullopt;
      return elements && !elements->empty() ? b.makeLiteral(type, *elements) : Value();
    }
    if (auto cast = mlir::dyn_cast<CastOp>(op)) {
      Value input = cast.getInput();
      if (!isWide(input))
        return isIntegerOrBool(getDType(input)) || fits(result) ? b.cast(input, DType::I32)
                                                                : Value();
      return fits(input) || isInteger(type.getDType())
                 ? b.cast(getLowerHalf(b, input), type.getDType())
                 : Value();
    }
    auto operands = llvm::to_vector_of<Value>(op->getOperands());
    auto data = llvm::MutableArrayRef(operands).take_front(findIndices(op));
    // A shift by a count that may reach 32 has bounds, but TOSA does not define it for i32.
    auto map = mlir::dyn_cast<MapOp>(op);
    bool shiftsFar = map && (map.getKind() == ShiftLeft || map.getKind() == ShiftRight) &&
                     get(data.back()).greatest >= 32;
    bool allFit = mlir::isa<MapOp, ReduceOp>(op) && fits(result) && !shiftsFar &&
                  llvm::all_of(data, [&](Value operand) { return fits(operand); });
    if (!allFit && !worksOnLowerHalves(op))
      return {};
    for (Value &operand : data)
      operand = isWide(operand) ? getLowerHalf(b, operand) : operand;
    return b.repeat(op, operands, type);
  }

  Interval infer(Operation *op) const {
    Value result = op->getResult(0);
    auto ofOperand = [&](unsigned number) { return get(op->getOperand(number)); };
    if (isView(op) || mlir::isa<GatherOp>(op))
      return ofOperand(0);
    return llvm::TypeSwitch<Operation *, Interval>(op)
        .Case(
            [&](ConstantOp) { return Interval::around(findRepeatedNumber(result).value_or(NAN)); })
        .Case([&](LiteralOp literal) {
          constexpr int64_t maxFloats = 1 << 12;
          auto elements = readElements(literal, isWide(result) ? maxSize : maxFloats);
          return Interval::around(elements.value_or(Elements()));
        })
        .Case([&](SizeOp size) {
          return hasWideSymbols ? Interval::of(size.getValue())
                                : Interval::ofSizes(size.getValue());
        })
        .Case([&](IotaOp) {
          return Interval{0, Interval::of(getShape(result).front() - 1).greatest}.meet(
              Interval::of(DType::I32));
        })
        .Case([](UndefinedOp) { return Interval{0, 0}; })
        .Case<InsertOp, ScatterOp>([&](auto) { return ofOperand(0).join(ofOperand(1)); })
        .Case(
            [&](CastOp) { return allowForRounding(result, bound(Floor, false, ofOperand(0), {})); })
        .Case([&](ReduceOp reduce) {
          if (reduce.getCombiner() >= Combiner::Min)
            return ofOperand(0);
          SymInt count = 1;
          for (int64_t axis : reduce.getAxes())
            count = count * getShape(reduce.getInput())[axis];
          bool addsIntegers = reduce.getCombiner() == Combiner::Sum && isInteger(getDType(result));
          Interval counts = Interval::of(count).meet(Interval::of(DType::I32));
          return addsIntegers ? bound(Mul, true, ofOperand(0), counts) : Interval();
        })
        .Case([&](MapOp map) {
          if (map.getKind() == Select)
            return ofOperand(1).join(ofOperand(2));
          return allowForRounding(result, bound(map.getKind(), !isFloat(getDType(result)),
                                                ofOperand(0), get(map.getInputs().back())));
        })
        .Default(Interval());
  }

  static Interval allowForRounding(Value result, Interval exact) {
    DType dtype = getDType(result);
    if (isIntegerOrBool(dtype))
      return dtype == DType::Bool ? Interval{0, 1} : exact;
    constexpr double slack = 0x1p-7;
    return {exact.least - (std::abs(exact.least) * slack),
            exact.greatest + (std::abs(exact.greatest) * slack)};
  }

  bool hasWideSymbols;
  llvm::DenseMap<Value, Interval> intervals;
  llvm::DenseMap<Value, Value> lowerHalves;
};
} // namespace

bool tosa::hasWideSymbols(mlir::ModuleOp module) {
  bool isWide = false;
  auto note = [&](SymInt symbol) { isWide |= !Interval::of(symbol).isWithin(DType::I32); };
  module.walk([&](ReadOp read) { note(read.getSymbol()); });
  module.walk(
      [&](SizeOp size) { isWide |= !Interval::ofSizes(size.getValue()).isWithin(DType::I32); });
  for (auto function : module.getOps<mlir::func::FuncOp>())
    for (unsigned number = 0; number < function.getNumArguments(); ++number)
      if (auto symbol = function.getArgAttrOfType<SizeAttr>(number, valueAttrName))
        note(symbol.getValue());
  return isWide;
}

void tosa::narrowIntegers(mlir::ModuleOp module) {
  Narrower narrower(hasWideSymbols(module));
  for (Operation *op : listOps(module))
    narrower.visit(op);
}

/// Whether `valid` keeps `input` from below, or else from above, by a number that fits i32.
static bool isLimited(Value input, Value valid, bool fromBelow) {
  auto map = valid.getDefiningOp<MapOp>();
  if (map && map.getKind() == And)
    return llvm::any_of(map.getInputs(),
                        [&](Value one) { return isLimited(input, one, fromBelow); });
  if (!map || (map.getKind() != Less && map.getKind() != LessEqual) ||
      map.getOperand(fromBelow) != input)
    return false;
  Value limit = skipViews(map.getOperand(!fromBelow));
  // A symbolic limit is the size of an axis.
  auto size = limit.getDefiningOp<SizeOp>();
  return (size && !size.getValue().isConstant()) ||
         Interval::around(size ? double(size.getValue().getConstantTerm())
                               : findRepeatedNumber(limit).value_or(NAN))
             .isWithin(DType::I32);
}

void tosa::dropGuards(mlir::ModuleOp module) {
  rewriteOps(module, [](Operation *op) -> Value {
    auto guard = mlir::dyn_cast<GuardOp>(op);
    if (!guard)
      return {};
    Value input = guard.getInput();
    Rewriter b(op);
    bool fits =
        isLimited(input, guard.getValid(), true) && isLimited(input, guard.getValid(), false);
    return fits ? b.cast(b.cast(input, DType::I32), getDType(input)) : input;
  });
}
