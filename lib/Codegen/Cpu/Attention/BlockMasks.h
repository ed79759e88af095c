/// What flash attention adds to the products of one block of queries with one block of keys, and
/// which of those keys that leaves visible.
#pragma once

#include "HiddenKeys.h"
#include "OnlineSoftmax.h"
#include "QueryBlocks.h"

namespace rushlight::codegen {

class BlockMasks {
public:
  BlockMasks(KernelEmitter &emitter, const AttentionProblem &problem,
             const AttentionSchedule &schedule, const OnlineSoftmax &softmax);

  /// Computes all that the scores need but the products.
  void prepare(const QueryBlock &block, const Span &keys);
  /// Where one vector of the queries meets key `offset` of the block.
  Point getScorePoint(SymInt offset, size_t vector);

  /// The offsets from the first to the last key that one of the queries can see.
  Span findVisible(const HiddenKeys &hidden, mlir::Value bound);

private:
  /// A value that differs by key and by query, kept in scratch memory with the queries in lanes. If
  /// it is the same for the whole block, one row stands for all.
  struct Mask {
    mlir::Value value;
    bool liesAlongKeys;
    Matrix copy;
    SymInt stride;
  };

  KernelEmitter &emitter;
  const AttentionSchedule &schedule;
  Lanes whole;
  llvm::SmallVector<Mask, 1> masks;
  /// What the score needs that is the same for all keys.
  Values invariants;

  QueryBlock block;
  Span keys;
};

} // namespace rushlight::codegen
