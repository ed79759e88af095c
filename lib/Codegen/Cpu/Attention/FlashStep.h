/// The arithmetic of flash attention: one block of queries takes in some keys of one block.
#pragma once

#include "BlockMasks.h"

namespace rushlight::codegen {

/// What an item keeps from one block of keys to the next. The columns of these are its queries.
struct FlashState {
  Matrix queries, means;
  /// Its rows are the maximum and the total.
  Matrix softmax;
};

class FlashStep {
public:
  FlashStep(KernelEmitter &emitter, const AttentionProblem &problem,
            const AttentionSchedule &schedule, const OnlineSoftmax &softmax, QueryBlocks &items);

  SoftmaxWeights weights;
  BlockMasks masks;
  /// The block's keys and values, as rows with room for whole tiles.
  Matrix keyRows, valueRows;

  void reset(const FlashState &state);
  SoftmaxState loadSoftmax(const FlashState &state, size_t vector);
  /// Takes `width` vectors of queries on, over the keys at the offsets of `keys` in the block.
  void addKeys(const FlashState &state, const Span &keys, size_t width);

private:
  mlir::Value load(const Matrix &matrix, SymInt row, SymInt vector);
  void store(mlir::Value value, const Matrix &matrix, SymInt row, SymInt vector);
  void storeSoftmax(const SoftmaxState &value, const FlashState &state, size_t vector);
  mlir::Value getZeros();

  Values emitScores(const Span &keys, Values maxima);
  Values multiplyTile(int64_t height, mlir::Value left, SymInt rowStride, SymInt stepStride,
                      const Matrix &right, SymInt steps, size_t width);

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  const OnlineSoftmax &softmax;
  QueryBlocks &items;
  Lanes whole;
  Matrix scores, factors;
};

/// Room for `length` elements in an odd number of vectors, which spreads a column of a matrix over
/// all sets of the cache.
inline SymInt getSpreadStride(SymInt length, int64_t lanes) {
  return (floorDiv(ceilDiv(length, lanes), 2) * 2 + 1) * lanes;
}

} // namespace rushlight::codegen
