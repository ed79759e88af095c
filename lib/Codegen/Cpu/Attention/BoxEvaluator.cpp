#include "BoxEvaluator.h"

#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// The sum of two integers of up to this magnitude does not wrap.
static constexpr int64_t maxMagnitude = int64_t(1) << 61;
/// Nor does an expression with such slopes, within a box whose corners have that magnitude.
static constexpr int64_t maxSlope = 256;

static DType getDTypeOf(Value value) { return getTensorType(value).getDType(); }

SymBool codegen::toCondition(CodeBuilder &builder, Value bit) {
  return SymBool::fromBit(builder.name(emitCast(builder, bit, DType::Bool, DType::I64), 1));
}

static Value toBit(CodeBuilder &builder, SymBool condition) {
  return emitCast(builder, builder.evaluate(condition.asInt()), DType::I64, DType::Bool);
}

static SymBool both(CodeBuilder &builder, SymBool lhs, SymBool rhs) {
  return SymBool::fromBit(builder.let((lhs && rhs).asInt(), 1));
}

BoxEvaluator::BoxEvaluator(KernelEmitter &emitter, Point point, llvm::ArrayRef<Span> box)
    : emitter(emitter), point(std::move(point)) {
  for (const Span &span : box)
    if (!span.variable.isConstant())
      this->box.push_back(span);
}

bool BoxEvaluator::varies(Value value) {
  if (auto known = varying.find(value); known != varying.end())
    return known->second;
  Operation *op = value.getDefiningOp();
  SymInt expression = KernelEmitter::getExpression(op);
  bool result =
      !point.values.contains(value) &&
      (llvm::any_of(box, [&](const Span &span) { return expression.dependsOn(span.variable); }) ||
       llvm::any_of(op->getOperands(), [&](Value operand) { return varies(operand); }));
  return varying[value] = result;
}

BoxEvaluator::Uniform BoxEvaluator::findUniform(Value value) {
  auto [areKnown, low, high] = getBounds(value);
  if (low == high || areKnown.isFalse())
    return {areKnown, low};
  Value agree = emitMap(emitter, MapKind::Equal, getDTypeOf(value), {low, high});
  return {both(emitter, areKnown, toCondition(emitter, agree)), low};
}

SymBool BoxEvaluator::isAlways(Value value, llvm::function_ref<Value(Value)> test) {
  Uniform uniform = findUniform(value);
  return uniform.holds.isFalse()
             ? uniform.holds
             : both(emitter, uniform.holds, toCondition(emitter, test(uniform.value)));
}

BoxEvaluator::Bounds BoxEvaluator::getBounds(Value value) {
  if (auto known = bounds.find(value); known != bounds.end())
    return known->second;
  std::optional<Bounds> found;
  auto map = value.getDefiningOp<MapOp>();
  if (!varies(value)) {
    Value exact = emitter.compute(value, point);
    found = {true, exact, exact};
  } else if (auto size = value.getDefiningOp<SizeOp>()) {
    found = boundSize(size);
  } else if (map && map.getKind() == MapKind::Select) {
    found = boundSelect(map);
  } else if (map && getDTypeOf(map.getOperand(0)) == DType::Bool) {
    found = boundLogic(map);
  } else if (map && getDTypeOf(map.getOperand(0)) == DType::I64) {
    found = boundIntegers(map);
  }
  Bounds result = found ? *found : applyToUniform(value);
  return bounds[value] = result;
}

BoxEvaluator::Bounds BoxEvaluator::getUnknown(Value value) {
  Value any = emitter.constant(emitter.getElementType(getDTypeOf(value)), 0);
  return {false, any, any};
}

/// A bool that is not known lies between false and true.
BoxEvaluator::Bounds BoxEvaluator::getBit(Value value) {
  auto [areKnown, low, high] = getBounds(value);
  Value known = toBit(emitter, areKnown);
  return {true, emitter.select(known, low, toBit(emitter, false)),
          emitter.select(known, high, toBit(emitter, true))};
}

/// An integer that could wrap in the next step counts as unknown.
BoxEvaluator::Bounds BoxEvaluator::getInteger(Value value) {
  Bounds own = getBounds(value);
  if (auto size = value.getDefiningOp<SizeOp>();
      size && (-maxMagnitude < size.getValue() && size.getValue() < maxMagnitude).isTrue())
    return own;
  auto less = [&](Value lhs, Value rhs) {
    return toCondition(emitter, emitMap(emitter, MapKind::Less, DType::I64, {lhs, rhs}));
  };
  own.areKnown = both(emitter, own.areKnown,
                      less(emitter.evaluate(-maxMagnitude), own.low) &&
                          less(own.high, emitter.evaluate(maxMagnitude)));
  return own;
}

/// An expression that is linear in the box's variables is least and greatest at corners.
BoxEvaluator::Bounds BoxEvaluator::boundSize(SizeOp op) {
  SymInt expression = op.getValue();
  Point lowest = point, highest = point;
  for (const Span &span : box) {
    SymInt start = expression.substitute(span.variable, 0);
    SymInt slope = expression.substitute(span.variable, 1) - start;
    if (!slope.isConstant() || std::abs(slope.getConstantTerm()) > maxSlope ||
        expression != start + slope * span.variable)
      return getUnknown(op);
    SymInt last = span.first + span.count - 1;
    bool rises = slope.getConstantTerm() >= 0;
    lowest.coordinates[span.variable] = rises ? span.first : last;
    highest.coordinates[span.variable] = rises ? last : span.first;
  }
  return {true, emitter.evaluate(emitter.place(expression, lowest)),
          emitter.evaluate(emitter.place(expression, highest))};
}

BoxEvaluator::Bounds BoxEvaluator::boundSelect(MapOp op) {
  Uniform condition = findUniform(op.getOperand(0));
  Bounds first = getBounds(op.getOperand(1)), second = getBounds(op.getOperand(2));
  SymInt isChosenKnown =
      where(toCondition(emitter, condition.value), first.areKnown.asInt(), second.areKnown.asInt());
  Value low = emitter.select(condition.value, first.low, second.low);
  bool isExact = first.low == first.high && second.low == second.high;
  return {both(emitter, condition.holds, SymBool::fromBit(isChosenKnown)), low,
          isExact ? low : emitter.select(condition.value, first.high, second.high)};
}

std::optional<BoxEvaluator::Bounds> BoxEvaluator::boundLogic(MapOp op) {
  using enum MapKind;
  auto apply = [&](Values operands) {
    return emitMap(emitter, op.getKind(), DType::Bool, std::move(operands));
  };
  if (!llvm::is_contained({Not, And, Or, Min, Max}, op.getKind()))
    return std::nullopt;
  Bounds x = getBit(op.getOperand(0));
  if (op.getKind() == Not)
    return Bounds{true, apply({x.high}), apply({x.low})};
  Bounds y = getBit(op.getOperand(1));
  return Bounds{true, apply({x.low, y.low}), apply({x.high, y.high})};
}

std::optional<BoxEvaluator::Bounds> BoxEvaluator::boundIntegers(MapOp op) {
  using enum MapKind;
  MapKind kind = op.getKind();
  if (!llvm::is_contained({Neg, Abs, Add, Sub, Min, Max, Equal, Less, LessEqual}, kind) &&
      (kind != Div || varies(op.getOperand(1))))
    return std::nullopt;
  auto apply = [&](MapKind step, auto... operands) {
    return emitMap(emitter, step, DType::I64, {operands...});
  };
  Bounds x = getInteger(op.getInputs().front());
  if (kind == Neg)
    return Bounds{x.areKnown, apply(Neg, x.high), apply(Neg, x.low)};
  if (kind == Abs)
    return Bounds{x.areKnown,
                  apply(Max, apply(Max, x.low, apply(Neg, x.high)), emitter.evaluate(0)),
                  apply(Max, x.high, apply(Neg, x.low))};
  Bounds y = getInteger(op.getInputs().back());
  SymBool areKnown = both(emitter, x.areKnown, y.areKnown);
  switch (kind) {
  case Sub:
    return Bounds{areKnown, apply(Sub, x.low, y.high), apply(Sub, x.high, y.low)};
  case Div: {
    Value first = apply(Div, x.low, y.low), last = apply(Div, x.high, y.low);
    return Bounds{areKnown, apply(Min, first, last), apply(Max, first, last)};
  }
  case Less:
  case LessEqual:
    return Bounds{areKnown, apply(kind, x.high, y.low), apply(kind, x.low, y.high)};
  case Equal: {
    auto encloses = [&](Value belowY, Value aboveY, Value lowY, Value highY) {
      return emitMap(emitter, And, DType::Bool,
                     {apply(LessEqual, belowY, highY), apply(LessEqual, lowY, aboveY)});
    };
    return Bounds{areKnown, encloses(x.high, x.low, y.high, y.low),
                  encloses(x.low, x.high, y.low, y.high)};
  }
  default:
    return Bounds{areKnown, apply(kind, x.low, y.low), apply(kind, x.high, y.high)};
  }
}

BoxEvaluator::Bounds BoxEvaluator::applyToUniform(Value value) {
  Operation *op = value.getDefiningOp();
  if (!mlir::isa<MapOp, CastOp>(op))
    return getUnknown(value);
  SymBool holds = true;
  Values operands;
  for (Value operand : op->getOperands()) {
    Uniform uniform = findUniform(operand);
    holds = both(emitter, holds, uniform.holds);
    operands.push_back(uniform.value);
  }
  if (holds.isFalse())
    return getUnknown(value);
  DType from = getDTypeOf(op->getOperands().back());
  auto map = mlir::dyn_cast<MapOp>(op);
  Value result = map ? emitMap(emitter, map.getKind(), from, operands)
                     : emitCast(emitter, operands[0], from, getDTypeOf(value));
  return {holds, result, result};
}
