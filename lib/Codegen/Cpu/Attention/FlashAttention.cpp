#include "FlashAttention.h"

#include "Common/Arithmetic.h"
#include "Cpu/Prefetch.h"
#include "HiddenKeys.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
using mlir::Value;

namespace {
/// What is known about the copies of a block of keys and values.
enum Moderation : int64_t { Unchecked, Moderate, Extreme };

/// A block of keys, and the copies of them and of their values.
struct KeyBlock {
  SymInt number;
  Span keys;
  Matrix keyRows, valueRows;
};

/// Rows that will soon be read or written, of which each tile fetches `share`.
struct Upcoming {
  AttentionBody body;
  Point point;
  Span rows, columns;
  SymInt share;
};

class FlashAttention {
public:
  FlashAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                 const AttentionSchedule &schedule, const OnlineSoftmax &softmax)
      : emitter(emitter), problem(problem), schedule(schedule), softmax(softmax),
        weights(emitter, problem),
        hiddenKeys(HiddenKeys::find(emitter.kernel, problem.keyVariable)), whole{problem.lanes},
        height(schedule.keyTile.rows), depthSpan(getWhole(problem.depthVariable, problem.depth)),
        columnSpan(getWhole(problem.columnVariable, problem.columns)),
        queryBlocks(ceilDiv(problem.queries, schedule.blockRows)),
        keyBlocks(ceilDiv(problem.keys, schedule.blockKeys)) {
    reserveScratch();
  }

  Workload emit() {
    emitter.loop(emitter.end - emitter.begin,
                 [&](SymInt offset) { emitItem(emitter.let(emitter.begin + offset)); });

    constexpr int64_t softmaxCycles = 8, cyclesPerCopiedVector = 4;
    SymInt batches = product(problem.batchExtents), width = problem.depth + problem.columns;
    SymInt scoreVectors = ceilDiv(problem.queries, whole.width) * problem.keys;
    SymInt copyCycles = problem.keys * ceilDiv(width, whole.width) * cyclesPerCopiedVector;
    return {batches * queryBlocks,
            batches * (scoreVectors * (floorDiv(width, 2) + softmaxCycles) + 3 * copyCycles),
            where(schedule.keepsCopies, copyCycles, 0)};
  }

private:
  void reserveScratch() {
    auto reserve = [&](SymInt rows, SymInt stride) -> Matrix {
      return {emitter.reserveScratch(rows * stride * sizeof(float)), DType::F32, stride};
    };
    // An odd number of vectors spreads a column over all sets of the cache.
    auto pad = [&](SymInt length) {
      return (floorDiv(ceilDiv(length, whole.width), 2) * 2 + 1) * whole.width;
    };
    SymInt columns = ceilDiv(problem.columns, height) * height;
    SymInt keptKeys = where(schedule.keepsCopies, keyBlocks, 1) * schedule.blockKeys;
    queries = reserve(problem.depth, schedule.blockRows);
    scores = reserve(schedule.blockKeys, schedule.blockRows);
    for (size_t count = softmax.masks.size(); count > 0; --count)
      masks.push_back(reserve(schedule.blockKeys, schedule.blockRows));
    sums = reserve(columns + whole.width, schedule.blockRows);
    factors = reserve(1, schedule.blockRows);
    results = reserve(schedule.blockRows, pad(problem.columns));
    keyCopies = reserve(keptKeys, ceilDiv(problem.depth, whole.width) * whole.width);
    valueCopies = reserve(keptKeys, pad(columns));
    moderations = emitter.reserveScratch(keyBlocks * sizeof(Moderation));
  }

  /// The vectors of a matrix whose columns are the item's queries.
  Value load(const Matrix &matrix, SymInt row, SymInt vector) {
    return emitter.load(matrix.pointer, DType::F32, getPosition(matrix, row, vector), whole);
  }
  void store(Value value, const Matrix &matrix, SymInt row, SymInt vector) {
    emitter.store(value, matrix.pointer, DType::F32, getPosition(matrix, row, vector), whole);
  }
  SymInt getPosition(const Matrix &matrix, SymInt row, SymInt vector) const {
    return row * matrix.rowStride + vector * whole.width + whole.getLane();
  }
  Span getPadded(SymInt variable, SymInt count) const {
    return getWhole(variable, ceilDiv(count, whole.width) * whole.width);
  }
  Value getZeros() { return emitter.splat(emitter.constant(emitter.getF32Type(), 0), whole.width); }

  /// The batch of an item, and its queries.
  std::pair<Point, Span> locate(SymInt item) {
    SymInt number = emitter.let(floorDiv(item, queryBlocks));
    return {emitter.locate(number, problem.batchVariables, problem.batchExtents),
            getBlock(emitter, problem.queryVariable, problem.queries,
                     emitter.let(item - number * queryBlocks, queryBlocks - 1),
                     schedule.blockRows)};
  }

  void emitItem(SymInt number) {
    item = number;
    std::tie(batch, block) = locate(item);
    hasCopies = emitter.keepBlock(floorDiv(item, countSharingItems()));
    emitMatrixCopy(emitter, emitter.getBody(QueryBody), batch, depthSpan, block, queries,
                   whole.width);
    locateVectors();
    if (!schedule.prefetches.isFalse())
      planPrefetches();
    emitSums();
    emitResults();
  }

  /// How many neighbouring items have the same keys and values.
  SymInt countSharingItems() const { return queryBlocks * problem.sharingHeads; }

  /// Whether the item's queries fit one vector.
  SymBool isNarrow() const {
    SymBool mayBe = floorMod(problem.queries - 1, schedule.blockRows) < whole.width;
    return mayBe.isFalse() ? SymBool(false) : block.count <= whole.width;
  }

  void locateVectors() {
    auto add = [&](SymInt offset, SymInt count) {
      vectors.push_back(batch.along(block.variable, block.first + offset,
                                    {whole.width, emitter.let(count, whole.width)}));
      for (Value invariant : softmax.invariants)
        emitter.compute(invariant, vectors.back());
    };
    add(0, where(isNarrow(), block.count, whole.width));
    // An empty second vector lies on the first, as loads that all lanes share are not masked.
    if (!isNarrow().isTrue())
      add(emitter.let((!isNarrow()).asInt(), 1) * whole.width,
          where(isNarrow(), 0, block.count - whole.width));
  }

  /// Leaves the sums of weighted values, and the factors that normalise them.
  void emitSums() {
    Values states;
    for (size_t vector = 0; vector < vectors.size(); ++vector) {
      SoftmaxState state = weights.getInitialState();
      states.append({state.max, state.total});
    }
    emitter.loop(ceilDiv(problem.columns, height) * height, [&](SymInt column) {
      for (size_t vector = 0; vector < vectors.size(); ++vector)
        store(getZeros(), sums, column, vector);
    });
    states = emitter.loop(keyBlocks, states, [&](SymInt number, const Values &before) {
      KeyBlock keys = prepareKeys(number);
      SymInt count = countNeededKeys(keys, before);
      auto addIf = [&](SymBool isCase, size_t width, const Values &old) {
        return emitter.loop((isCase && count > 0).asInt(), old, [&](SymInt, const Values &carried) {
          return addKeys(keys, count, width, carried);
        });
      };
      return addIf(!isNarrow(), 2, addIf(isNarrow(), 1, before));
    });
    for (auto [vector, point] : llvm::enumerate(vectors))
      store(weights.finish(emitter, softmax, point, getState(states, vector)), factors, 0, vector);
  }

  static SoftmaxState getState(const Values &states, size_t vector) {
    return {states[2 * vector], states[2 * vector + 1]};
  }

  /// Copies the keys and values, unless the thread has them, and transposes the masks.
  KeyBlock prepareKeys(SymInt number) {
    SymInt row = emitter.let(where(schedule.keepsCopies, number * schedule.blockKeys, 0));
    KeyBlock own{number,
                 getBlock(emitter, problem.keyVariable, problem.keys, number, schedule.blockKeys),
                 getSubmatrix(emitter, keyCopies, row), getSubmatrix(emitter, valueCopies, row)};
    emitter.when(!hasCopies, [&] {
      emitMatrixCopy(emitter, emitter.getBody(KeyBody), batch, own.keys, depthSpan, own.keyRows,
                     whole.width);
      emitMatrixCopy(emitter, emitter.getBody(ValueBody), batch, own.keys, columnSpan,
                     own.valueRows, whole.width);
      emitter.store(emitter.evaluate(Unchecked), moderations, DType::I64, own.number);
    });
    for (auto [mask, copy] : llvm::zip(softmax.masks, masks)) {
      auto read = [&](Point &at) {
        return emitCast(emitter, emitter.compute(mask, at), core::getTensorType(mask).getDType(),
                        DType::F32);
      };
      emitMatrixCopy(emitter, read, /*transposes=*/true, batch, own.keys, block, copy, whole.width);
    }
    return own;
  }

  /// Where one vector of queries meets key `offset` of a block.
  Point getScorePoint(const KeyBlock &own, SymInt offset, size_t vector) {
    Point point = vectors[vector].with(own.keys.variable, own.keys.first + offset);
    for (auto [mask, copy] : llvm::zip(softmax.masks, masks))
      point.values[mask] = emitCast(emitter, load(copy, offset, vector), DType::F32,
                                    core::getTensorType(mask).getDType());
    return point;
  }

  /// The keys of a block up to the last that one of the queries can see.
  SymInt countNeededKeys(const KeyBlock &own, const Values &states) {
    if (!hiddenKeys)
      return own.keys.count;
    SymInt visible = HiddenKeys::countUpToLast(emitter, own.keys.count, [&](SymInt offset) {
      Value isSeen = emitter.integer(emitter.getI1Type(), 0);
      for (size_t vector = 0; vector < vectors.size(); ++vector)
        isSeen = emitCombine(emitter, Combiner::Max, DType::Bool, isSeen,
                             hiddenKeys->isVisible(emitter, getScorePoint(own, offset, vector),
                                                   getState(states, vector).max));
      return emitCombineLanes(emitter, Combiner::Max, DType::Bool, isSeen);
    });
    // Leaving out less than a tile would not repay checking the operands.
    SymBool isWorthwhile = own.keys.count - visible >= height;
    Value needed = emitter.loop(
        isWorthwhile.asInt(), {emitter.evaluate(own.keys.count)},
        [&](SymInt, const Values &all) -> Values {
          return {emitter.select(areOperandsModerate(own), emitter.evaluate(visible), all[0])};
        })[0];
    return emitter.name(needed, schedule.blockKeys);
  }

  Value areOperandsModerate(const KeyBlock &own) {
    auto isModerate = [&](const Matrix &matrix, SymInt rows, const Span &columns) {
      return HiddenKeys::isModerate(emitter, matrix, rows, columns, whole.width);
    };
    auto is = [&](Moderation moderation) {
      return emitMap(
          emitter, MapKind::Equal, DType::I64,
          {emitter.load(moderations, DType::I64, own.number), emitter.evaluate(moderation)});
    };
    emitter.when(is(Unchecked), [&] {
      Value both =
          emitter.make<arith::AndIOp>(isModerate(own.keyRows, own.keys.count, depthSpan),
                                      isModerate(own.valueRows, own.keys.count, columnSpan));
      emitter.store(emitter.select(both, emitter.evaluate(Moderate), emitter.evaluate(Extreme)),
                    moderations, DType::I64, own.number);
    });
    return emitter.make<arith::AndIOp>(
        is(Moderate), isModerate(queries, problem.depth, getPadded(0, block.count)));
  }

  /// Takes the softmax and the sums of `width` vectors on, over the first `count` keys of a block.
  Values addKeys(const KeyBlock &own, SymInt count, size_t width, Values states) {
    multiplyKeys(own, count, width);
    Values maxima = emitScores(own, count, width, states);
    auto weigh = [&](SymInt key, Values totals) {
      for (auto [vector, total] : llvm::enumerate(totals)) {
        Value weight = weights.getWeight(load(scores, key, vector), maxima[vector]);
        store(weight, scores, key, vector);
        total = emitter.make<arith::AddFOp>(total, weight);
      }
      return totals;
    };
    Values totals = emitter.loop(count, Values(width, getZeros()), weigh);
    for (auto [vector, max] : llvm::enumerate(maxima)) {
      SoftmaxState old = getState(states, vector);
      Value correction = weights.getCorrection(old.max, max);
      store(correction, factors, 0, vector);
      states[2 * vector] = max;
      states[2 * vector + 1] =
          emitMultiplyAdd(emitter, DType::F32, old.total, correction, totals[vector]);
    }
    multiplyValues(own, count, width);
    return states;
  }

  /// Turns the products into scores, and gives the new running maximum of each vector.
  Values emitScores(const KeyBlock &own, SymInt count, size_t width, const Values &states) {
    // NaNs are kept apart, as a maximum that kept them would make each step wait for the last.
    auto scoreKey = [&](SymInt key, Values maximaAndNaNs) {
      for (size_t vector = 0; vector < width; ++vector) {
        Point point = getScorePoint(own, key, vector);
        point.values[softmax.product] = load(scores, key, vector);
        Value score = emitter.splat(emitter.compute(softmax.score, point), whole.width);
        store(score, scores, key, vector);
        auto keepIf = [&](arith::CmpFPredicate predicate, Value other, Value &kept) {
          kept = emitter.select(emitter.make<arith::CmpFOp>(predicate, score, other), score, kept);
        };
        keepIf(arith::CmpFPredicate::OGT, maximaAndNaNs[vector], maximaAndNaNs[vector]);
        keepIf(arith::CmpFPredicate::UNO, score, maximaAndNaNs[width + vector]);
      }
      return maximaAndNaNs;
    };
    Values maxima;
    for (size_t number = 0; number < 2 * width; ++number)
      maxima.push_back(getState(states, number % width).max);
    maxima = emitter.loop(count, maxima, scoreKey);
    for (size_t vector = 0; vector < width; ++vector)
      maxima[vector] =
          emitCombine(emitter, Combiner::Max, DType::F32, maxima[vector], maxima[width + vector]);
    maxima.truncate(width);
    return maxima;
  }

  /// The rows of the last tile that lie beyond `count` come to nothing.
  void multiplyKeys(const KeyBlock &own, SymInt count, size_t width) {
    emitter.loop(ceilDiv(count, height), [&](SymInt tile) {
      if (width > 1)
        prefetchShare(emitter.let(own.number * (schedule.blockKeys / height) + tile));
      Matrix rows = getSubmatrix(emitter, own.keyRows, tile * height);
      Values products =
          multiplyTile(rows.pointer, rows.rowStride, 1, queries, problem.depth, width);
      for (auto [number, product] : llvm::enumerate(products))
        store(product, scores, tile * height + number / width, number % width);
    });
  }

  /// Adds the weighted values to the old sums, which it first multiplies by the factors.
  void multiplyValues(const KeyBlock &own, SymInt count, size_t width) {
    emitter.loop(ceilDiv(problem.columns, height), [&](SymInt tile) {
      Matrix columns = getSubmatrix(emitter, own.valueRows, 0, tile * height);
      Values products = multiplyTile(columns.pointer, 1, columns.rowStride, scores, count, width);
      for (auto [number, product] : llvm::enumerate(products)) {
        SymInt column = tile * height + number / width, vector = number % width;
        store(emitMultiplyAdd(emitter, DType::F32, load(sums, column, vector),
                              load(factors, 0, vector), product),
              sums, column, vector);
      }
    });
  }

  /// The vectors of left[height, steps] * right[steps, width], row by row.
  Values multiplyTile(Value left, SymInt rowStride, SymInt stepStride, const Matrix &right,
                      SymInt steps, size_t width) {
    return emitter.loop(
        steps, Values(height * width, getZeros()), [&](SymInt step, Values products) {
          Values others;
          for (size_t vector = 0; vector < width; ++vector)
            others.push_back(load(right, step, vector));
          for (int64_t row = 0; row < height; ++row) {
            Value factor = emitter.splat(
                emitter.load(left, DType::F32, row * rowStride + step * stepStride), whole.width);
            for (auto [other, sum] : llvm::zip(others, llvm::drop_begin(products, row * width)))
              sum = emitMultiplyAdd(emitter, DType::F32, factor, other, sum);
          }
          return products;
        });
  }

  /// With short sequences, the copies would wait for memory for a good part of the time. So each
  /// tile of scores fetches its share of what comes next.
  void planPrefetches() {
    SymInt tiles = emitter.let(ceilDiv(problem.keys, height));
    auto add = [&](AttentionBody body, Point point, Span rows, const Span &columns, SymInt items,
                   SymInt itemsBefore) {
      SymInt share = emitter.let(ceilDiv(rows.count, items * tiles));
      SymInt done = emitter.let(itemsBefore * tiles * share);
      rows.first = emitter.let(rows.first + done);
      rows.count = emitter.let(max(rows.count - done, 0) * schedule.prefetches.asInt());
      upcoming.push_back({body, std::move(point), rows, columns, share});
    };
    auto [nextBatch, nextBlock] = locate(item + 1);
    add(QueryBody, nextBatch, nextBlock, depthSpan, 1, 0);
    add(ResultBody, batch, block, columnSpan, 1, 0);
    SymInt sharing = countSharingItems(), before = emitter.let(floorMod(item, sharing));
    Point nextHead = locate(item + sharing).first;
    Span keys = getWhole(problem.keyVariable, problem.keys);
    add(KeyBody, nextHead, keys, depthSpan, sharing, before);
    add(ValueBody, nextHead, keys, columnSpan, sharing, before);
  }

  void prefetchShare(SymInt tile) {
    for (const auto &[body, point, rows, columns, share] : upcoming) {
      SymInt done = tile * share;
      Span own{rows.variable, rows.first + done,
               emitter.let(max(min(rows.count - done, share), 0))};
      emitMatrixPrefetch(emitter, emitter.getBody(body), point, own, columns);
    }
  }

  void emitResults() {
    SymInt query = SymInt::symbol("query"), column = SymInt::symbol("column");
    auto read = [&](Point &at) {
      SymInt place = at.coordinates[query];
      return emitter.make<arith::MulFOp>(
          emitter.load(sums.pointer, DType::F32, at.coordinates[column] * sums.rowStride + place,
                       whole),
          emitter.load(factors.pointer, DType::F32, place, whole));
    };
    emitMatrixCopy(emitter, read, /*transposes=*/true, Point(), getPadded(query, block.count),
                   getPadded(column, problem.columns), results, whole.width);
    emitter.loop(block.count, [&](SymInt row) {
      emitProductRow(emitter, emitter.getBody(ResultBody),
                     batch.with(block.variable, block.first + row), columnSpan,
                     getSubmatrix(emitter, results, row), whole.width);
    });
  }

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  const OnlineSoftmax &softmax;
  SoftmaxWeights weights;
  std::optional<HiddenKeys> hiddenKeys;
  Lanes whole;
  /// The rows of a tile, which are keys or columns of the values.
  int64_t height;
  Span depthSpan, columnSpan;
  SymInt queryBlocks, keyBlocks;

  /// In scratch memory. The columns of these are the item's queries.
  Matrix queries, scores, sums, factors;
  llvm::SmallVector<Matrix, 1> masks;
  Matrix results, keyCopies, valueCopies;
  /// A `Moderation` for each block of keys.
  Value moderations;

  /// The state of the item that is being emitted.
  SymInt item;
  Point batch;
  Span block;
  SymBool hasCopies;
  /// Where its vectors of queries are.
  std::vector<Point> vectors;
  std::vector<Upcoming> upcoming;
};
} // namespace

Workload codegen::emitFlashAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                                     const AttentionSchedule &schedule,
                                     const OnlineSoftmax &softmax) {
  return FlashAttention(emitter, problem, schedule, softmax).emit();
}
