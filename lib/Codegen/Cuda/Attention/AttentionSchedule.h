#pragma once

#include "AttentionProblem.h"

namespace rushlight::codegen::ptx {

constexpr int64_t attentionWarps = 4, attentionThreads = attentionWarps * warpSize;
/// Four neighbouring lanes share a row, so a warp has eight at a time.
constexpr int64_t quadSize = 4, quadCount = warpSize / quadSize;

/// How a block goes through the keys, a tile at a time, for some rows and columns of the result.
struct AttentionSchedule {
  SymBool condition = true;
  /// The warps share out the block's rows, and if those are few, the keys of each tile.
  int64_t rowWarps, keyWarps;
  int64_t warpRows, warpKeys;
  /// How much of the depth and of the columns is in shared memory at once.
  int64_t tileDepth, tileColumns;
  /// Whether that is all the depth, so that the queries are copied only once.
  bool holdsQueries;
  /// So many blocks take the tiles in turn, and a second step merges their sums.
  int64_t parts = 1;

  int64_t getBlockRows() const { return rowWarps * warpRows; }
  int64_t getTileKeys() const { return keyWarps * warpKeys; }

  SymInt countRowBlocks(const AttentionProblem &problem) const;
  /// At least 1, as the rows may have effects of their own.
  SymInt countColumnBlocks(const AttentionProblem &problem) const;
  SymInt countTiles(const AttentionProblem &problem) const;
  /// Those that have keys, or else the first.
  SymInt countParts(const AttentionProblem &problem) const;
  Grid getGrid(const AttentionProblem &problem) const;
};

/// Just one of their conditions holds for any sizes.
std::vector<AttentionSchedule> chooseAttentionSchedules(const AttentionProblem &problem,
                                                        const CudaEmitter &emitter);

} // namespace rushlight::codegen::ptx
