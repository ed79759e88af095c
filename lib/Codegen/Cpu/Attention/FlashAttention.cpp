#include "FlashAttention.h"

#include "Common/Arithmetic.h"
#include "HiddenKeys.h"
#include "KeyCopies.h"
#include "QueryBlocks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
using mlir::Value;

namespace {
class FlashAttention {
public:
  FlashAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                 const AttentionSchedule &schedule, const OnlineSoftmax &softmax)
      : emitter(emitter), problem(problem), schedule(schedule), softmax(softmax),
        weights(emitter, problem),
        hiddenKeys(HiddenKeys::find(emitter.kernel, problem.keyVariable)), whole{problem.lanes},
        height(schedule.keyTile.rows), depthSpan(getWhole(problem.depthVariable, problem.depth)),
        columnSpan(getWhole(problem.columnVariable, problem.columns)),
        items(emitter, problem, schedule), copies(emitter, problem, schedule) {
    reserveScratch();
  }

  Workload emit() {
    emitter.loop(emitter.end - emitter.begin,
                 [&](SymInt offset) { emitItem(emitter.let(emitter.begin + offset)); });

    constexpr int64_t softmaxCycles = 8, cyclesPerCopiedVector = 4;
    SymInt batches = product(problem.batchExtents), width = problem.depth + problem.columns;
    SymInt scoreVectors = ceilDiv(problem.queries, whole.width) * problem.keys;
    SymInt copyCycles = problem.keys * ceilDiv(width, whole.width) * cyclesPerCopiedVector;
    return {batches * items.blocksPerBatch,
            batches * (scoreVectors * (floorDiv(width, 2) + softmaxCycles) + 3 * copyCycles),
            where(schedule.keepsCopies, copyCycles, 0)};
  }

private:
  void reserveScratch() {
    auto reserve = [&](SymInt rows, SymInt stride) -> Matrix {
      return {emitter.reserveScratch(rows * stride * sizeof(float)), DType::F32, stride};
    };
    SymInt columns = ceilDiv(problem.columns, height) * height;
    queries = reserve(problem.depth, schedule.blockRows);
    scores = reserve(schedule.blockKeys, schedule.blockRows);
    for (size_t count = softmax.masks.size(); count > 0; --count)
      masks.push_back(reserve(schedule.blockKeys, schedule.blockRows));
    sums = reserve(columns + whole.width, schedule.blockRows);
    factors = reserve(1, schedule.blockRows);
    results = reserve(schedule.blockRows, getSpreadStride(problem.columns, whole.width));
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

  void emitItem(SymInt item) {
    std::tie(batch, block) = items.locate(item);
    copies.beginItem(batch, floorDiv(item, items.countSharing()));
    emitMatrixCopy(emitter, emitter.getBody(QueryBody), batch, depthSpan, block, queries,
                   whole.width);
    locateVectors();
    items.planPrefetches(item);
    emitSums();
    emitResults();
  }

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
    states = emitter.loop(copies.blockCount, states, [&](SymInt number, const Values &before) {
      KeyBlock keys = copies.getBlock(number);
      transposeMasks(keys);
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

  void transposeMasks(const KeyBlock &own) {
    for (auto [mask, copy] : llvm::zip(softmax.masks, masks)) {
      auto read = [&](Point &at) {
        return emitCast(emitter, emitter.compute(mask, at), core::getTensorType(mask).getDType(),
                        DType::F32);
      };
      emitMatrixCopy(emitter, read, /*transposes=*/true, batch, own.keys, block, copy, whole.width);
    }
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
    Span lanes = getPadded(0, block.count);
    return emitter.make<arith::AndIOp>(
        copies.isModerate(own),
        HiddenKeys::isModerate(emitter, queries, problem.depth, lanes, whole.width));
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
        items.prefetchShare(emitter.let(own.number * (schedule.blockKeys / height) + tile));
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
  QueryBlocks items;
  KeyCopies copies;

  /// In scratch memory. The columns of these are the item's queries.
  Matrix queries, scores, sums, factors;
  llvm::SmallVector<Matrix, 1> masks;
  /// The sums, transposed back.
  Matrix results;

  /// The state of the item that is being emitted.
  Point batch;
  Span block;
  /// Where its vectors of queries are.
  std::vector<Point> vectors;
};
} // namespace

Workload codegen::emitFlashAttention(KernelEmitter &emitter, const AttentionProblem &problem,
                                     const AttentionSchedule &schedule,
                                     const OnlineSoftmax &softmax) {
  return FlashAttention(emitter, problem, schedule, softmax).emit();
}
