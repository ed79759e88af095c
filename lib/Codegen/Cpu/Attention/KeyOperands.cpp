#include "KeyOperands.h"

#include "BoxEvaluator.h"
#include "Common/Arithmetic.h"
#include "Cpu/Accesses.h"
#include "OnlineSoftmax.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// The axis of a key, or of a value.
static Span getWidth(const AttentionProblem &problem, AttentionBody body) {
  return body == KeyBody ? problem.getDepth() : problem.getColumns();
}

SymBool codegen::areBlank(KernelEmitter &emitter, const AttentionProblem &problem,
                          const Point &batch, const Span &keys) {
  auto isZero = [&](Value value) {
    return emitMap(emitter, MapKind::Equal, problem.dtype,
                   {value, emitter.constant(value.getType(), 0)});
  };
  auto isBlank = [&](AttentionBody body) {
    return BoxEvaluator(emitter, batch, {keys, getWidth(problem, body)})
        .isAlways(emitter.getBody(body).back().getOperand(0), isZero);
  };
  SymBool areKeysBlank = isBlank(KeyBody);
  return areKeysBlank.isFalse() ? areKeysBlank : areKeysBlank && isBlank(ValueBody);
}

bool codegen::liesInRows(KernelEmitter &emitter, const AttentionProblem &problem,
                         AttentionBody body) {
  return isReadDownColumns(emitter, emitter.getBody(body), getWidth(problem, body).variable,
                           problem.keyVariable, problem.lanes);
}

Point codegen::locateTile(KernelEmitter &emitter, const AttentionProblem &problem,
                          AttentionBody body, const Point &batch, SymInt first, int64_t length) {
  SymInt within = SymInt::symbol("within", 0, length - 1), width = getWidth(problem, body).variable;
  SymInt anyKey = SymInt::symbol("tile") * length + within;
  OpSet varying = findFollowers(emitter.getBody(body), [&](Operation &op) {
    SymInt expression = KernelEmitter::getExpression(&op);
    return (length > 1 && expression.substitute(problem.keyVariable, anyKey).dependsOn(within)) ||
           (!width.isConstant() && expression.dependsOn(width));
  });
  Point point = batch.with(problem.keyVariable, first);
  for (Operation &op : llvm::drop_end(emitter.getBody(body)))
    if (!varying.contains(&op))
      emitter.compute(op.getResult(0), point);
  return point;
}

SymBool codegen::assumeHeld(KernelEmitter &emitter, const AttentionProblem &problem,
                            AttentionBody body, const Span &keys, Point &point) {
  BoxEvaluator box(emitter, point, {keys, getWidth(problem, body)});
  SymBool holds = true;
  for (MapOp select : emitter.getBody(body).getOps<MapOp>()) {
    auto isConstant = [&](size_t side) {
      return select.getOperand(side).getDefiningOp<ParameterOp>() != nullptr;
    };
    if (select.getKind() != MapKind::Select || isConstant(1) == isConstant(2))
      continue;
    Value choice = emitter.integer(emitter.getI1Type(), isConstant(2) ? 1 : 0);
    SymBool isChosen = box.isAlways(select.getOperand(0), [&](Value condition) {
      return emitMap(emitter, MapKind::Equal, DType::Bool, {condition, choice});
    });
    if (isChosen.isFalse())
      continue;
    holds = holds && isChosen;
    point.values[select.getOperand(0)] = choice;
  }
  return holds;
}

void codegen::copyKeys(KernelEmitter &emitter, const AttentionProblem &problem, AttentionBody body,
                       const Point &batch, const Span &keys, const Matrix &copy) {
  auto copyRows = [&](const Point &point, const Span &rows, const Matrix &destination) {
    emitMatrixCopy(emitter, emitter.getBody(body), point, rows, getWidth(problem, body),
                   destination, problem.lanes);
  };
  if (!liesInRows(emitter, problem, body))
    return copyRows(batch, keys, copy);
  // LLVM cannot know that the stores leave the table of pages alone.
  emitter.loop(keys.count, [&](SymInt row) {
    copyRows(locateTile(emitter, problem, body, batch, keys.first + row, 1), getWhole(0, 1),
             getSubmatrix(emitter, copy, row));
  });
}

void codegen::prefetchKeys(KernelEmitter &emitter, const AttentionProblem &problem,
                           AttentionBody body, const Point &point, const Span &keys, int level) {
  Span width = getWidth(problem, body);
  for (LoadOp load : emitter.getBody(body).getOps<LoadOp>()) {
    auto isAlong = [&](const Span &span) {
      return !span.variable.isConstant() &&
             emitter.getStride(load.getPosition(), span.variable, problem.lanes) == SymInt(1);
    };
    if (width.variable.isConstant() || !load.getPosition().dependsOn(width.variable) ||
        !(isAlong(width) || isAlong(keys)))
      continue;
    const Span &outer = isAlong(width) ? keys : width, &inner = isAlong(width) ? width : keys;
    DType dtype = load.getType().getDType();
    emitter.loop(
        isAlong(width) ? outer.count : (keys.count > 0).asInt() * outer.count, [&](SymInt row) {
          Point start =
              point.with(outer.variable, outer.first + row).with(inner.variable, inner.first);
          prefetchBytes(emitter,
                        emitter.getAddress(emitter.getPointer(load.getPointer()), dtype,
                                           locateAccess(emitter, load, start)),
                        inner.count * getByteSize(dtype), level);
        });
  }
}
