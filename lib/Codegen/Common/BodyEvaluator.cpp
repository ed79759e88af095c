#include "BodyEvaluator.h"

#include "Arithmetic.h"
#include "rushlight/Core/Contraction.h"
#include "rushlight/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
namespace arith = mlir::arith;
using mlir::Operation;
using mlir::Value;

Point Point::with(SymInt variable, SymInt coordinate) const {
  Point point = *this;
  point.coordinates[variable] = coordinate;
  return point;
}

Point Point::along(SymInt variable, SymInt first, const Lanes &lanes) const {
  Point point = with(variable, first + lanes.getLane());
  if (lanes.width > 1)
    point.lanes = lanes;
  return point;
}

BodyEvaluator::BodyEvaluator(KernelOp kernel)
    : CodeBuilder(kernel.getLoc(), kernel.getContext()), kernel(kernel) {}

void BodyEvaluator::bindArguments(Values launchPointers) {
  pointers = std::move(launchPointers);
  Shape expressions = kernel.getParallel();
  llvm::append_range(expressions, kernel.getInner());
  for (mlir::Region &body : kernel.getBodies())
    for (Operation &op : body.front()) {
      expressions.push_back(getExpression(&op));
      if (auto parameter = mlir::dyn_cast<ParameterOp>(op))
        parameters[parameter] = getParameter(parameter);
    }
  for (SymInt expression : expressions)
    for (SymInt symbol : expression.getSymbols())
      if (std::optional<size_t> number = getIntegerNumber(symbol))
        bind(symbol, getInteger(*number));
}

Value BodyEvaluator::getParameter(ParameterOp op) {
  mlir::Type type = getElementType(getDType(op));
  unsigned bits = type.getIntOrFloatBitWidth();
  Value value = getInteger(op.getIndex());
  if (bits != 64)
    value = bits < 64 ? make<arith::TruncIOp>(getIntegerType(bits), value)
                      : make<arith::ExtUIOp>(type, value);
  return type.isInteger() ? value : make<arith::BitcastOp>(type, value);
}

Point BodyEvaluator::locate(SymInt number, llvm::ArrayRef<SymInt> variables,
                            llvm::ArrayRef<SymInt> extents) {
  Point point;
  for (size_t axis = variables.size(); axis-- > 0;) {
    if (extents[axis] == 1) {
      point.coordinates[variables[axis]] = 0;
      continue;
    }
    SymInt outer = axis == 0 ? 0 : let(floorDiv(number, extents[axis]));
    point.coordinates[variables[axis]] = let(number - outer * extents[axis], extents[axis] - 1);
    number = outer;
  }
  return point;
}

SymInt BodyEvaluator::place(SymInt expression, const Point &point) {
  return expression.substitute([&](SymInt symbol) {
    auto found = point.coordinates.find(symbol);
    return found == point.coordinates.end() ? symbol : found->second;
  });
}

SymInt BodyEvaluator::placeAccess(SymInt position, mlir::ValueRange indices, Point &point) {
  for (auto [number, index] : llvm::enumerate(indices))
    position = position.substitute(getIndexSymbol(number), name(compute(index, point)));
  return place(position, point);
}

SymInt BodyEvaluator::getExpression(Operation *op) {
  return llvm::TypeSwitch<Operation *, SymInt>(op)
      .Case<LoadOp, StoreOp>([](auto access) { return access.getPosition(); })
      .Case([](SizeOp size) { return size.getValue(); })
      .Default(SymInt());
}

/// Null unless `op` may take in the product that is one of its operands.
static Value emitContraction(CodeBuilder &b, MapOp op, llvm::function_ref<Value(Value)> compute) {
  if (!op->hasAttr(contractsAttrName))
    return {};
  bool subtracts = op.getKind() == MapKind::Sub;
  for (size_t side = subtracts ? 1 : 0; side < 2; ++side) {
    auto product = op.getInputs()[side].getDefiningOp<MapOp>();
    if (!product || product.getKind() != MapKind::Mul || !product->hasOneUse())
      continue;
    Values terms = llvm::map_to_vector(product.getInputs(), compute);
    terms.push_back(compute(op.getInputs()[1 - side]));
    b.unify(terms);
    Value first = subtracts ? emitMap(b, MapKind::Neg, getDType(op), {terms[0]}) : terms[0];
    return emitMultiplyAdd(b, getDType(op), first, terms[1], terms[2]);
  }
  return {};
}

Value BodyEvaluator::map(MapKind kind, DType dtype, Values operands) {
  return emitMap(*this, kind, dtype, std::move(operands));
}

Value BodyEvaluator::convert(Value value, DType from, DType to) {
  return emitCast(*this, value, from, to);
}

Value BodyEvaluator::compute(Value value, Point &point) {
  if (Value known = point.values.lookup(value))
    return known;
  auto here = [&](Value operand) { return compute(operand, point); };
  Value result =
      llvm::TypeSwitch<Operation *, Value>(value.getDefiningOp())
          .Case([&](ParameterOp op) { return parameters[op]; })
          .Case([&](SizeOp op) { return evaluate(place(op.getValue(), point)); })
          .Case([&](GuardOp op) { return emitGuard(op, point); })
          .Case([&](DequantizeOp op) { return emitDequantize(op, point); })
          .Case([&](LoadOp op) {
            return load(pointers[op.getPointer()], getDType(op),
                        placeAccess(op.getPosition(), op.getIndices(), point), point.lanes);
          })
          .Case([&](CastOp op) {
            return convert(here(op.getInput()), getDType(op.getInput()), getDType(op));
          })
          .Case([&](MapOp op) {
            if (Value fused = emitContraction(*this, op, here))
              return fused;
            return map(op.getKind(), getDType(op.getInputs().back()),
                       llvm::map_to_vector(op.getInputs(), here));
          })
          .Default(Value());
  RUSHLIGHT_ASSERT(result != nullptr);
  return point.values[value] = result;
}

Value BodyEvaluator::emitDequantize(DequantizeOp op, Point &point) {
  Value result = compute(op.getCodes(), point);
  if (op.getScales())
    result = emitMap(*this, MapKind::Mul, getDType(op), {result, compute(op.getScales(), point)});
  if (op.getOffsets())
    result = emitMap(*this, MapKind::Add, getDType(op), {result, compute(op.getOffsets(), point)});
  return result;
}

Value BodyEvaluator::emitGuard(GuardOp op, Point &point) {
  Values both = {compute(op.getInput(), point), compute(op.getValid(), point)};
  unify(both);
  Value input = both[0], valid = both[1];
  Value isBad = emitMap(*this, MapKind::Not, DType::Bool, {valid});
  if (mlir::isa<mlir::VectorType>(isBad.getType()))
    isBad = make<arith::AndIOp>(isBad, getMask(point.lanes));
  when(emitCombineLanes(*this, Combiner::Max, DType::Bool, isBad), [&] {
    Value offenders = select(isBad, emitCast(*this, input, getDType(op), DType::I64),
                             emitIdentity(*this, Combiner::Max, DType::I64));
    reportFault(op->getAttrOfType<mlir::IntegerAttr>(faultAttrName).getInt(),
                emitCombineLanes(*this, Combiner::Max, DType::I64, offenders), point.lanes);
  });
  return select(valid, input, integer(input.getType(), 0));
}

void BodyEvaluator::execute(Operation *effect, Point &point) {
  auto op = mlir::dyn_cast<StoreOp>(effect);
  if (!op) {
    compute(effect->getResult(0), point);
    return;
  }
  DType dtype = getDType(op.getValue());
  Value pointer = pointers[op.getPointer()], value = compute(op.getValue(), point);
  SymInt position = placeAccess(op.getPosition(), op.getIndices(), point);
  if (op.getCombiner() != Combiner::Replace)
    value = emitCombine(*this, op.getCombiner(), dtype, load(pointer, dtype, position, point.lanes),
                        value);
  store(value, pointer, dtype, position, point.lanes);
}

Value BodyEvaluator::run(mlir::Block &body, Point &point) {
  for (Operation &op : body)
    if (isEffect(&op))
      execute(&op, point);
  auto yield = mlir::dyn_cast<YieldOp>(body.back());
  return yield ? compute(yield.getValue(), point) : Value();
}

static bool dependsOn(Value value, SymInt variable, llvm::DenseSet<Value> &visited) {
  Operation *op = value.getDefiningOp();
  return visited.insert(value).second && (BodyEvaluator::getExpression(op).dependsOn(variable) ||
                                          llvm::any_of(op->getOperands(), [&](Value operand) {
                                            return dependsOn(operand, variable, visited);
                                          }));
}

std::optional<SymInt> BodyEvaluator::getStride(SymInt position, SymInt variable, int64_t width) {
  Lanes lanes{width};
  SymInt spread = SymInt::symbol("vector") * width + lanes.getLane();
  return getLaneStride(position.substitute(variable, spread), lanes);
}

int BodyEvaluator::countScatteredAccesses(mlir::Block &body, SymInt variable, int64_t width) {
  return llvm::count_if(body, [&](Operation &op) {
    if (!mlir::isa<LoadOp, StoreOp>(op) || variable.isConstant())
      return false;
    llvm::DenseSet<Value> visited;
    for (Value index : op.getOperands().drop_front(mlir::isa<StoreOp>(op) ? 1 : 0))
      if (dependsOn(index, variable, visited))
        return true;
    std::optional<SymInt> stride = getStride(getExpression(&op), variable, width);
    return !stride || stride->getRange().min < 0 || stride->getRange().max > 1;
  });
}

int64_t BodyEvaluator::chooseWidth(mlir::Block &body, SymInt variable, int64_t most,
                                   int64_t least) {
  int64_t best = most;
  for (int64_t width = most / 2; width >= least; width /= 2)
    if (countScatteredAccesses(body, variable, width) <
        countScatteredAccesses(body, variable, best))
      best = width;
  return best;
}
