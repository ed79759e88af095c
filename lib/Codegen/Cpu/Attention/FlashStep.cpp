#include "FlashStep.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
using mlir::Value;

FlashStep::FlashStep(KernelEmitter &emitter, const AttentionProblem &problem,
                     const AttentionSchedule &schedule, const OnlineSoftmax &softmax,
                     QueryBlocks &items)
    : weights(emitter, problem, softmax, schedule.blockKeys),
      masks(emitter, problem, schedule, softmax), emitter(emitter), problem(problem),
      schedule(schedule), softmax(softmax), items(items), whole{problem.lanes} {
  auto reserve = [&](SymInt rows, SymInt stride) -> Matrix {
    return {emitter.reserveScratch(rows * stride * sizeof(float)), DType::F32, stride};
  };
  int64_t keys = schedule.blockKeys + schedule.keyTile.rows;
  keyRows = reserve(keys, roundUp(problem.depth, whole.width));
  valueRows = reserve(
      keys, getSpreadStride(roundUp(problem.columns, schedule.valueTile.rows), whole.width));
  scores = reserve(keys, schedule.blockRows);
  factors = reserve(2, schedule.blockRows);
}

Value FlashStep::load(const Matrix &matrix, SymInt row, SymInt vector) {
  return emitter.load(matrix.pointer, DType::F32,
                      row * matrix.rowStride + vector * whole.width + whole.getLane(), whole);
}

void FlashStep::store(Value value, const Matrix &matrix, SymInt row, SymInt vector) {
  emitter.store(value, matrix.pointer, DType::F32,
                row * matrix.rowStride + vector * whole.width + whole.getLane(), whole);
}

Value FlashStep::getZeros() {
  return emitter.splat(emitter.constant(emitter.getF32Type(), 0), whole.width);
}

SoftmaxState FlashStep::loadSoftmax(const FlashState &state, size_t vector) {
  return {load(state.softmax, 0, vector), load(state.softmax, 1, vector)};
}

void FlashStep::storeSoftmax(const SoftmaxState &value, const FlashState &state, size_t vector) {
  store(value.max, state.softmax, 0, vector);
  store(value.total, state.softmax, 1, vector);
}

void FlashStep::reset(const FlashState &state) {
  for (int64_t vector = 0; vector < schedule.blockRows / whole.width; ++vector)
    storeSoftmax(weights.getInitialState(), state, vector);
  updateRow(emitter, state.means,
            roundUp(problem.columns, schedule.valueTile.rows) * schedule.blockRows, whole.width,
            [&](Value, SymInt) { return getZeros(); });
}

void FlashStep::addKeys(const FlashState &state, const Span &keys, size_t width) {
  // The rows of the last tile that lie beyond the keys come to nothing.
  int64_t height = schedule.keyTile.rows;
  emitter.loop(ceilDiv(keys.count, height), [&](SymInt tile) {
    if (width > 1)
      items.prefetchShare(tile);
    Matrix rows = getSubmatrix(emitter, keyRows, keys.first + tile * height);
    Values products =
        multiplyTile(height, rows.pointer, rows.rowStride, 1, state.queries, problem.depth, width);
    for (auto [number, product] : llvm::enumerate(products))
      store(product, scores, tile * height + number / width, number % width);
  });

  Values maxima;
  for (size_t vector = 0; vector < width; ++vector)
    maxima.push_back(loadSoftmax(state, vector).max);
  maxima = emitScores(keys, maxima);
  Values totals = emitter.loop(keys.count, Values(width, getZeros()), [&](SymInt key, Values sums) {
    for (auto [vector, sum] : llvm::enumerate(sums)) {
      Value weight = weights.getWeight(load(scores, key, vector), maxima[vector]);
      store(weight, scores, key, vector);
      sum = emitter.make<arith::AddFOp>(sum, weight);
    }
    return sums;
  });
  for (size_t vector = 0; vector < width; ++vector) {
    SoftmaxBlend blend =
        weights.addBlock(loadSoftmax(state, vector), {maxima[vector], totals[vector]});
    storeSoftmax(blend.state, state, vector);
    store(blend.oldFactor, factors, 0, vector);
    store(blend.newFactor, factors, 1, vector);
  }

  height = schedule.valueTile.rows;
  emitter.loop(ceilDiv(problem.columns, height), [&](SymInt tile) {
    Matrix columns = getSubmatrix(emitter, valueRows, keys.first, tile * height);
    Values products =
        multiplyTile(height, columns.pointer, 1, columns.rowStride, scores, keys.count, width);
    for (size_t vector = 0; vector < width; ++vector) {
      SoftmaxBlend blend{{}, load(factors, 0, vector), load(factors, 1, vector)};
      for (int64_t row = 0; row < height; ++row) {
        SymInt column = tile * height + row;
        store(
            blend.apply(emitter, load(state.means, column, vector), products[row * width + vector]),
            state.means, column, vector);
      }
    }
  });
}

/// Turns the products into scores, and gives the new running maximum of each vector.
Values FlashStep::emitScores(const Span &keys, Values maxima) {
  size_t width = maxima.size();
  // NaNs are kept apart, as a maximum that kept them would make each step wait for the last.
  auto scoreKey = [&](SymInt key, Values maximaAndNaNs) {
    for (size_t vector = 0; vector < width; ++vector) {
      Point point = masks.getScorePoint(keys.first + key, vector);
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
  Values both = maxima;
  both.append(maxima);
  both = emitter.loop(keys.count, both, scoreKey);
  for (auto [vector, max] : llvm::enumerate(maxima))
    max = emitCombine(emitter, Combiner::Max, DType::F32, both[vector], both[width + vector]);
  return maxima;
}

/// The vectors of left[height, steps] * right[steps, width], row by row.
Values FlashStep::multiplyTile(int64_t height, Value left, SymInt rowStride, SymInt stepStride,
                               const Matrix &right, SymInt steps, size_t width) {
  return emitter.loop(steps, Values(height * width, getZeros()), [&](SymInt step, Values products) {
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
