#include "StreamedAttention.h"

#include "Common/Arithmetic.h"
#include "KeyOperands.h"
#include "KeyParts.h"
#include "LiveTiles.h"
#include "RowBlock.h"

#include <cmath>
#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr int64_t tileKeys = streamedTileKeys, blockTiles = streamedBlockKeys / tileKeys;

namespace {
class StreamedAttention {
public:
  StreamedAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                    const AttentionSchedule &schedule, const OnlineSoftmax &softmax)
      : emitter(emitter), problem(problem), schedule(schedule), softmax(softmax),
        weights(emitter, problem, softmax), whole{problem.lanes} {
    auto reserve = [&](SymInt length) -> Matrix {
      SymInt stride = roundUp(length, std::max(schedule.valueTile.columns, tileKeys)) + whole.width;
      return {emitter.reserveScratch(schedule.blockRows * stride * sizeof(float)), DType::F32,
              stride};
    };
    queries = reserve(problem.depth);
    scores = reserve(streamedBlockKeys);
    means = reserve(problem.columns);
    notes = reserve(NoteCount * whole.width);
  }

  Workload emit() {
    SymInt blocks = RowBlock::countAll(problem, schedule);
    parts = emitter.let(countUsedParts(problem, schedule), schedule.parts);
    SymInt firstBlock = emitter.let(floorDiv(emitter.begin, parts));
    emitter.loop(ceilDiv(emitter.end, parts) - firstBlock, [&](SymInt offset) {
      SymInt index = emitter.let(firstBlock + offset);
      block.emplace(emitter, problem, schedule, index);
      nextBatch =
          RowBlock(emitter, problem, schedule, emitter.let(min(index + 1, blocks - 1))).batch;
      prepareRows();
      live = findLiveTiles(emitter, problem, softmax, block->batch);
      SymInt firstPart = emitter.let(max(emitter.begin - index * parts, 0));
      emitter.loop(min(emitter.end - index * parts, parts) - firstPart, [&](SymInt step) {
        emitPart(parts == 1 ? 0 : emitter.let(firstPart + step), eq(offset + step, 0));
      });
    });

    constexpr int64_t cyclesPerRead = 4;
    SymInt vectors = ceilDiv(problem.depth + problem.columns, whole.width) * problem.keys;
    SymInt rows = min(schedule.rows, schedule.blockRows);
    return {blocks * countUsedParts(problem, schedule), blocks * vectors * (cyclesPerRead + rows)};
  }

private:
  /// What is kept for each row, as a vector. The last is its product with a key of zeros.
  enum Note : int64_t { MaxNote, TotalNote, BlankProductNote, NoteCount };

  Value load(const Matrix &matrix, SymInt row, SymInt column) {
    return emitter.load(matrix.pointer, DType::F32,
                        row * matrix.rowStride + column + whole.getLane(), whole);
  }
  void store(Value value, const Matrix &matrix, SymInt row, SymInt column) {
    emitter.store(value, matrix.pointer, DType::F32,
                  row * matrix.rowStride + column + whole.getLane(), whole);
  }
  SoftmaxState loadState(SymInt row) {
    return {load(notes, row, MaxNote * whole.width), load(notes, row, TotalNote * whole.width)};
  }
  void storeState(const SoftmaxState &state, SymInt row) {
    store(state.max, notes, row, MaxNote * whole.width);
    store(state.total, notes, row, TotalNote * whole.width);
  }
  Value splat(double number) {
    return emitter.splat(emitter.constant(emitter.getF32Type(), number), whole.width);
  }
  Value combine(Combiner combiner, Value lhs, Value rhs) {
    return emitCombine(emitter, combiner, DType::F32, lhs, rhs);
  }
  Value combineLanes(Combiner combiner, Value vector) {
    return emitter.splat(emitCombineLanes(emitter, combiner, DType::F32, vector), whole.width);
  }
  void scaleRow(const Matrix &matrix, SymInt row, SymInt first, SymInt count, Value factor) {
    updateRow(emitter, getSubmatrix(emitter, matrix, row, first), count, whole.width,
              [&](Value old, SymInt) { return combine(Combiner::Product, old, factor); });
  }

  void prepareRows() {
    block->copyQueries(queries);
    emitter.loop(block->rows.count, [&](SymInt row) {
      auto addStep = [&](SymInt first, Lanes some, const Values &sum) -> Values {
        Value query = emitter.load(queries.pointer, DType::F32,
                                   row * queries.rowStride + first + some.getLane(), some);
        return {emitMultiplyAdd(emitter, DType::F32, query, splat(0), sum[0])};
      };
      Value product = emitter.vectorLoop(problem.depth, whole.width, {splat(0)}, addStep)[0];
      store(combineLanes(Combiner::Sum, product), notes, row, BlankProductNote * whole.width);
    });
  }

  SymInt findFirstBlock(SymInt part) {
    SymInt first = floorDiv(live.first, blockTiles);
    return emitter.let(first + floorMod(part - first, schedule.parts));
  }

  /// Nothing has fetched the keys of a thread's first block, so it is `cold`.
  void emitPart(SymInt part, SymBool isCold) {
    SymInt first = findFirstBlock(part), end = emitter.let(ceilDiv(live.end, blockTiles));
    SymInt count =
        emitter.let(ceilDiv(end - first, schedule.parts) * (live.first < live.end).asInt());
    SymBool isUsed = count > 0 || eq(part, 0);
    emitter.when(isUsed, [&] {
      startRows(eq(part, 0));
      emitter.loop(isCold.asInt() * blockTiles, [&](SymInt tile) {
        prefetch({KeyBody, block->batch, emitter.let(first * blockTiles + tile)});
      });
    });
    emitter.loop(count, [&](SymInt step) {
      SymInt number = emitter.let(first + step * schedule.parts);
      // After its last block comes the next part, or else the next head.
      SymBool goesOn = step + 1 < count;
      SymInt nextPart = part + 1 - (part + 1 >= parts).asInt() * parts;
      SymInt nextBlock = where(goesOn, number + schedule.parts, findFirstBlock(nextPart));
      Point next = nextBatch;
      for (auto &[variable, coordinate] : next.coordinates)
        coordinate =
            select(goesOn || part + 1 < parts, block->batch.coordinates.at(variable), coordinate);
      emitBlock(number, next, emitter.let(nextBlock));
    });
    block->forEachRow([&](const Point &point, SymInt row) {
      Matrix mean = getSubmatrix(emitter, means, row);
      if (schedule.parts == 1)
        return finishRow(emitter, problem, weights, point, loadState(row), mean);
      PartRecord record(emitter, problem, point, part, parts);
      record.storeIsUsed(isUsed);
      emitter.when(isUsed, [&] {
        record.storeState(loadState(row));
        updateRow(emitter, record.mean, problem.columns, whole.width, [&](Value, SymInt columns) {
          return emitter.load(mean.pointer, DType::F32, columns, whole);
        });
      });
    });
  }

  /// One of two coordinates, which stays a plain multiple of what both are.
  SymInt select(SymBool condition, SymInt ifTrue, SymInt ifFalse) {
    int64_t divisor =
        std::max<int64_t>(std::gcd(getKnownDivisor(ifTrue), getKnownDivisor(ifFalse)), 1);
    return emitter.let(where(condition, floorDiv(ifTrue, divisor), floorDiv(ifFalse, divisor))) *
           divisor;
  }

  /// The idle keys at the ends add nothing to a mean of zeros, so they come first.
  void startRows(SymBool takesIdleKeys) {
    SymInt before = emitter.let(min(live.first * tileKeys, problem.keys));
    SymInt after = emitter.let(max(problem.keys - live.end * tileKeys, 0));
    block->forEachRow([&](const Point &point, SymInt row) {
      storeState(weights.getInitialState(), row);
      updateRow(emitter, getSubmatrix(emitter, means, row), problem.columns, whole.width,
                [&](Value, SymInt) { return splat(0); });
      emitter.loop(2 * (takesIdleKeys && before + after > 0).asInt(), [&](SymInt side) {
        SymInt count = emitter.let(where(eq(side, 0), before, after));
        emitter.when(count > 0, [&] {
          Point at = point.with(problem.keyVariable, emitter.let(side * (problem.keys - 1)));
          at.values[softmax.product] = load(notes, row, BlankProductNote * whole.width);
          SoftmaxState idle =
              weights.getStateOfEqualScores(emitter.compute(softmax.score, at), count);
          storeState(weights.merge(loadState(row), idle).state, row);
        });
      });
    });
  }

  /// A tile that is yet to be read.
  struct Upcoming {
    AttentionBody body;
    const Point &batch;
    SymInt tile;
  };

  SymBool isWorthFetching(SymInt tile) const {
    return live.first <= tile && tile < min(live.end, floorDiv(problem.keys, tileKeys));
  }

  void prefetch(const Upcoming &upcoming) {
    SymInt first = upcoming.tile * tileKeys;
    emitter.when(isWorthFetching(upcoming.tile), [&] {
      prefetchKeys(emitter, problem, upcoming.body,
                   locateTile(emitter, problem, upcoming.body, upcoming.batch, first, tileKeys),
                   {problem.keyVariable, first, tileKeys}, /*level=*/1);
    });
  }

  /// Reading the keys fetches their values, and reading those fetches the keys that come next.
  void emitBlock(SymInt number, const Point &next, SymInt nextNumber) {
    SymInt base = number * blockTiles;
    SymInt first = emitter.let(max(live.first - base, 0), blockTiles - 1);
    SymInt count = emitter.let(min(live.end - base, blockTiles) - first, blockTiles);
    emitter.loop(count, [&](SymInt step) {
      SymInt tile = emitter.let(base + first + step);
      emitTile(KeyBody, tile, (first + step) * tileKeys, {ValueBody, block->batch, tile});
    });
    SymInt tile = emitter.let(base + first);
    block->forEachRow([&](const Point &point, SymInt row) {
      weighKeys(point, row, getKeysOfTiles(problem, tile, tile + count), first * tileKeys);
    });
    emitter.loop(blockTiles, [&](SymInt step) {
      Upcoming upcoming{KeyBody, next, emitter.let(nextNumber * blockTiles + step)};
      emitter.when(
          first <= step && step < first + count,
          [&] { emitTile(ValueBody, emitter.let(base + step), step * tileKeys, upcoming); },
          [&] { prefetch(upcoming); });
    });
  }

  /// The tile's products, and then its weights, are in the rows of `scores` from `column` on.
  void emitTile(AttentionBody body, SymInt tile, SymInt column, const Upcoming &upcoming) {
    Matrix own = getSubmatrix(emitter, scores, 0, column);
    auto multiply = [&](const Point &point, const Span &keys, Interleaved interleaved = {}) {
      if (body == KeyBody)
        block->multiplyInPlace(schedule.keyTile, problem.getDepth(), queries, body, point, keys,
                               own,
                               /*accumulates=*/false, interleaved);
      else
        block->multiplyInPlace(schedule.valueTile, keys, own, body, point, problem.getColumns(),
                               means, /*accumulates=*/true, interleaved);
    };
    Span keys = getKeysOfTiles(problem, tile, tile + 1),
         all{keys.variable, keys.first, tileKeys, tileKeys};
    keys.count = emitter.let(keys.count, tileKeys);
    Point point = locateTile(emitter, problem, body, block->batch, keys.first, tileKeys);
    Point held = point;

    // Memory stays busiest if each key that is read asks for one more.
    auto multiplyHeld = [&] {
      if (!liesInRows(emitter, problem, KeyBody) || !liesInRows(emitter, problem, ValueBody)) {
        prefetch(upcoming);
        return multiply(held, all);
      }
      SymInt first =
          emitter.let(where(isWorthFetching(upcoming.tile), upcoming.tile, tile)) * tileKeys;
      Point ahead = locateTile(emitter, problem, upcoming.body, upcoming.batch, first, tileKeys);
      multiply(held, all, [&](SymInt offset, int64_t count) {
        for (int64_t key = 0; key < count; ++key)
          prefetchKeys(emitter, problem, upcoming.body, ahead,
                       {keys.variable, first + offset + key, 1}, /*level=*/1);
      });
    };
    auto multiplyBlanks = [&] {
      emitter.loop(body == KeyBody ? block->rows.count : 0, [&](SymInt row) {
        for (int64_t key = 0; key < tileKeys; key += whole.width)
          store(load(notes, row, BlankProductNote * whole.width), own, row, key);
      });
    };
    emitter.when(assumeHeld(emitter, problem, body, all, held) && eq(keys.count, tileKeys),
                 multiplyHeld, [&] {
                   prefetch(upcoming);
                   emitter.when(areBlank(emitter, problem, block->batch, keys), multiplyBlanks,
                                [&] { multiply(point, keys); });
                 });
  }

  /// Turns a row's products into their shares of the new mean, and scales the old mean to match.
  void weighKeys(const Point &point, SymInt row, Span keys, SymInt column) {
    keys.count = emitter.let(keys.count, streamedBlockKeys);
    SoftmaxState old = loadState(row);
    auto score = [&](SymInt key, Lanes lanes, const Values &max) -> Values {
      Point at = point.along(keys.variable, keys.first + key, lanes);
      at.values[softmax.product] = load(scores, row, column + key);
      Value own = emitter.select(emitter.getMask(lanes), emitter.compute(softmax.score, at),
                                 splat(-INFINITY));
      store(own, scores, row, column + key);
      return {combine(Combiner::Max, max[0], own)};
    };
    Value max = combineLanes(Combiner::Max, emitter.vectorLoop(getVectorCount(keys, whole.width),
                                                               whole.width, {old.max}, score)[0]);
    auto weigh = [&](SymInt vector, const Values &total) -> Values {
      SymInt place = column + vector * whole.width;
      Value weight = weights.getWeight(load(scores, row, place), max);
      store(weight, scores, row, place);
      return {combine(Combiner::Sum, total[0], weight)};
    };
    Value total = emitter.loop(ceilDiv(keys.count, whole.width), {splat(0)}, weigh)[0];
    SoftmaxBlend blend = weights.addBlock(old, {max, combineLanes(Combiner::Sum, total)});
    storeState(blend.state, row);
    scaleRow(means, row, 0, problem.columns, blend.oldFactor);
    scaleRow(scores, row, column, keys.count, blend.newFactor);
  }

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  const OnlineSoftmax &softmax;
  SoftmaxWeights weights;
  Lanes whole;
  SymInt parts;
  /// In scratch memory, with a row for each row of the block.
  Matrix queries, scores, means, notes;

  /// The state of the block of rows that is being emitted.
  std::optional<RowBlock> block;
  Point nextBatch;
  LiveTiles live;
};
} // namespace

Workload codegen::emitStreamedAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                                        const AttentionSchedule &schedule,
                                        const OnlineSoftmax &softmax) {
  return StreamedAttention(emitter, problem, schedule, softmax).emit();
}
