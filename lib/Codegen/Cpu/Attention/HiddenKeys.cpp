#include "HiddenKeys.h"

#include "BoxEvaluator.h"
#include "Common/Arithmetic.h"
#include "Common/SoftmaxSteps.h"

#include "mlir/Dialect/SCF/IR/SCF.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

std::optional<HiddenKeys> HiddenKeys::find(KernelOp kernel, SymInt keyVariable) {
  if (!hasMaskedScores(kernel, keyVariable))
    return std::nullopt;
  HiddenKeys found;
  found.score = kernel.getSoftmaxScores();
  found.product = *found.score.getParentBlock()->getOps<ProductOp>().begin();
  return found;
}

static Value compare(KernelEmitter &emitter, MapKind kind, Value value, double bound) {
  return emitMap(emitter, kind, DType::F32, {value, emitter.constant(emitter.getF32Type(), bound)});
}

/// The greatest of what `read` gives along a span, and `initial`.
static Value findMax(KernelEmitter &emitter, const Span &span, int64_t width, Value initial,
                     llvm::function_ref<Value(SymInt, Lanes)> read) {
  return emitter.vectorLoop(
      getVectorCount(span, width), width, {initial},
      [&](SymInt first, Lanes lanes, const Values &most) -> Values {
        Value next = emitCombine(emitter, Combiner::Max, DType::F32, most[0], read(first, lanes));
        return {lanes.isFull() ? next : emitter.select(emitter.getMask(lanes), next, most[0])};
      })[0];
}

Value HiddenKeys::countNeeded(KernelEmitter &emitter, const Point &point, const Span &keys,
                              int64_t length, int64_t width) const {
  SymInt stretches = ceilDiv(keys.count, length);
  Value all = emitter.evaluate(stretches), none = emitter.evaluate(0);
  auto isNone = [&](Value count) {
    return emitMap(emitter, MapKind::Equal, DType::I64, {count, none});
  };
  // From the end, until a stretch holds a key that is not hidden.
  Value needed = emitter.loop(stretches, {none}, [&](SymInt offset, const Values &known) {
    SymInt isSearching =
        emitter.name(emitCast(emitter, isNone(known[0]), DType::Bool, DType::I64), 1);
    return emitter.loop(isSearching, known, [&](SymInt, const Values &) -> Values {
      SymInt number = emitter.let(stretches - 1 - offset, stretches - 1);
      Span span = getBlock(emitter, keys.variable, keys.count, number, length);
      Value least = emitter.splat(emitIdentity(emitter, Combiner::Max, DType::F32), width);
      Value most = findMax(emitter, span, width, least, [&](SymInt first, Lanes lanes) {
        Point at = point.along(span.variable, span.first + first, lanes);
        at.values[product] = emitter.constant(emitter.getF32Type(), 0);
        return emitter.compute(score, at);
      });
      most = emitCombineLanes(emitter, Combiner::Max, DType::F32, most);
      Value count = emitter.select(compare(emitter, MapKind::Less, most, leastVisible), all,
                                   emitter.evaluate(number + 1));
      return {emitter.select(compare(emitter, MapKind::Less, most, mostHidden), none, count)};
    });
  })[0];
  // A row with no visible key weighs all keys alike.
  return emitter.select(isNone(needed), all, needed);
}

Value HiddenKeys::getBound(KernelEmitter &emitter, SymBool seesSomeKey) {
  auto number = [&](double value) { return emitter.constant(emitter.getF32Type(), value); };
  return emitter.select(
      emitCast(emitter, emitter.evaluate(seesSomeKey.asInt()), DType::I64, DType::Bool),
      number(mostHidden), number(std::numeric_limits<float>::lowest()));
}

Value HiddenKeys::seesNoKey(KernelEmitter &emitter, Value max) {
  return compare(emitter, MapKind::Less, max, leastVisible);
}

Value HiddenKeys::isVisible(KernelEmitter &emitter, Point point, Value bound) const {
  point.values[product] = emitter.constant(emitter.getF32Type(), 0);
  Value isHidden =
      emitMap(emitter, MapKind::Less, DType::F32, {emitter.compute(score, point), bound});
  return emitMap(
      emitter, MapKind::And, DType::Bool,
      {emitMap(emitter, MapKind::Not, DType::Bool, {isHidden}), emitter.getMask(point.lanes)});
}

SymBool HiddenKeys::areAllHidden(KernelEmitter &emitter, Point point, llvm::ArrayRef<Span> box,
                                 Value bound) const {
  point.values[product] = emitter.constant(emitter.getF32Type(), 0);
  return BoxEvaluator(emitter, point, box).isAlways(score, [&](Value value) {
    return emitMap(emitter, MapKind::Less, DType::F32, {value, bound});
  });
}

SymInt HiddenKeys::countUpToLast(KernelEmitter &emitter, SymInt count,
                                 llvm::function_ref<Value(SymInt)> holds) {
  mlir::Type type = emitter.getI64Type();
  auto search = mlir::scf::WhileOp::create(emitter, type, emitter.evaluate(count));
  mlir::OpBuilder::InsertionGuard guard(emitter);
  auto begin = [&](mlir::Region &region) {
    return emitter.createBlock(&region, {}, type, emitter.getLoc())->getArgument(0);
  };
  Value left = begin(search.getBefore());
  SymInt last = emitter.let(max(emitter.name(left, count) - 1, 0));
  Value goesOn = emitter.select(holds(last), emitter.integer(emitter.getI1Type(), 0),
                                emitCast(emitter, left, DType::I64, DType::Bool));
  mlir::scf::ConditionOp::create(emitter, goesOn, left);
  mlir::scf::YieldOp::create(emitter,
                             emitter.evaluate(emitter.name(begin(search.getAfter()), count) - 1));
  return emitter.name(search.getResult(0), count);
}

Value HiddenKeys::isModerate(KernelEmitter &emitter, const Matrix &matrix, SymInt rows,
                             const Span &columns, int64_t width) {
  Value zero = emitter.splat(emitter.constant(emitter.getF32Type(), 0), width);
  // A sum of magnitudes keeps a NaN as a maximum would, in fewer steps.
  Value total = emitter.loop(rows, {zero}, [&](SymInt row, const Values &before) -> Values {
    Value inRow = emitter.vectorLoop(
        getVectorCount(columns, width), width, {zero},
        [&](SymInt first, Lanes lanes, const Values &sum) -> Values {
          Value element = emitter.load(matrix.pointer, DType::F32,
                                       row * matrix.rowStride + first + lanes.getLane(), lanes);
          return {emitCombine(emitter, Combiner::Sum, DType::F32, sum[0],
                              emitMap(emitter, MapKind::Abs, DType::F32, {element}))};
        })[0];
    return {emitCombine(emitter, Combiner::Sum, DType::F32, before[0], inRow)};
  })[0];
  return compare(emitter, MapKind::Less,
                 emitCombineLanes(emitter, Combiner::Sum, DType::F32, total), mostModerate);
}
