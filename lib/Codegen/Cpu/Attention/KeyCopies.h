/// Flash attention's copies of a head's keys and values, as rows of f32 in scratch memory. A thread
/// makes them a block at a time, and keeps them for the further items that need them.
#pragma once

#include "AttentionSchedule.h"

namespace rushlight::codegen {

/// Room for `length` elements in an odd number of vectors, which spreads a column of a matrix over
/// all sets of the cache.
inline SymInt getSpreadStride(SymInt length, int64_t lanes) {
  return (floorDiv(ceilDiv(length, lanes), 2) * 2 + 1) * lanes;
}

/// Both matrices have room for whole tiles.
struct KeyBlock {
  SymInt number;
  Span keys;
  Matrix keyRows, valueRows;
};

class KeyCopies {
public:
  KeyCopies(KernelEmitter &emitter, const AttentionProblem &problem,
            const AttentionSchedule &schedule);

  const SymInt blockCount;

  /// Items with the same `head` have the same keys and values. Each must get all the blocks.
  void beginItem(const Point &point, SymInt head);
  /// Copies the block, unless the thread has it.
  KeyBlock getBlock(SymInt number);
  /// `HiddenKeys::isModerate` for both copies, which are checked at most once.
  mlir::Value isModerate(const KeyBlock &block);

private:
  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  Span depth, columns;
  Matrix keyRows, valueRows;
  /// What is known about each block.
  mlir::Value findings;

  Point batch;
  SymBool hasCopies;
};

} // namespace rushlight::codegen
