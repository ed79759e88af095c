#include "LiveTiles.h"

#include "BoxEvaluator.h"
#include "KeyOperands.h"

#include "mlir/Dialect/Math/IR/Math.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

Span codegen::getKeysOfTiles(const AttentionProblem &problem, SymInt first, SymInt end) {
  SymInt start = first * streamedTileKeys, count = (end - first) * streamedTileKeys;
  int64_t multiple = std::gcd(getKnownDivisor(problem.keys), streamedTileKeys);
  return {problem.keyVariable, start,
          multiple == streamedTileKeys ? count : min(count, problem.keys - start), multiple};
}

/// The greatest number up to `most` for which `holds` does, or else 0. If it holds for one, it must
/// for all that are less.
static SymInt findGreatest(KernelEmitter &emitter, SymInt most,
                           llvm::function_ref<SymBool(SymInt)> holds) {
  SymBool isAny = holds(1) && most > 0;
  if (isAny.isFalse())
    return 0;
  Value zeros = emitter.make<mlir::math::CountLeadingZerosOp>(emitter.evaluate(most));
  SymInt steps = isAny.asInt() * (64 - emitter.name(zeros, 64));
  Values range = emitter.loop(steps, {emitter.evaluate(isAny.asInt()), emitter.evaluate(most)},
                              [&](SymInt, const Values &old) -> Values {
                                SymInt low = emitter.name(old[0]), high = emitter.name(old[1]);
                                SymInt middle = emitter.let(ceilDiv(low + high, 2));
                                SymBool isBelow =
                                    SymBool::fromBit(emitter.let(holds(middle).asInt(), 1));
                                return {emitter.evaluate(where(isBelow, middle, low)),
                                        emitter.evaluate(where(isBelow, high, middle - 1))};
                              });
  return emitter.name(range[0], most);
}

LiveTiles codegen::findLiveTiles(KernelEmitter &emitter, const AttentionProblem &problem,
                                 const OnlineSoftmax &softmax, const Point &batch) {
  auto areIdle = [&](SymInt first, SymInt end) {
    Span keys = getKeysOfTiles(problem, first, end);
    SymBool isBlank = areBlank(emitter, problem, batch, keys);
    if (isBlank.isFalse())
      return isBlank;
    Point point = batch;
    point.values[softmax.product] = emitter.constant(emitter.getF32Type(), 0);
    BoxEvaluator box(
        emitter, point,
        {keys, getWhole(problem.queryVariable, problem.queries), problem.getMembers(batch)});
    return isBlank && box.findUniform(softmax.score).holds;
  };
  SymInt tiles = ceilDiv(problem.keys, streamedTileKeys);
  SymInt idleAtEnd =
      findGreatest(emitter, tiles, [&](SymInt count) { return areIdle(tiles - count, tiles); });
  SymInt end = emitter.let(tiles - idleAtEnd);
  return {findGreatest(emitter, end, [&](SymInt count) { return areIdle(0, count); }), end};
}
