/// The two products of attention, as one warp computes its share of them from tiles in shared
/// memory: on the tensor cores for halves, and else by multiply-adds.
///
/// Either way a thread has every eighth of the warp's rows, and of those rows the keys or columns
/// that `getOffset` gives. Its scores, weights and sums are scalars, listed row by row.
#pragma once

#include "AttentionSchedule.h"
#include "Cuda/Matmul/SharedTile.h"

namespace rushlight::codegen::ptx {

class WarpProducts {
public:
  /// Reserves the block's shared memory.
  WarpProducts(CudaEmitter &emitter, const AttentionProblem &problem,
               const AttentionSchedule &schedule);
  static int64_t countSharedBytes(const AttentionProblem &problem,
                                  const AttentionSchedule &schedule);

  /// How many rows a thread has, and keys and columns of each.
  const int64_t rowCount, keyCount, columnCount;
  /// Where this thread's row and key of these numbers lie in the block and in the tile.
  SymInt getRow(int64_t number) const;
  SymInt getKey(SymInt number) const;
  /// How many of this thread's keys lie before `end` in the tile.
  SymInt countKeysBefore(SymInt end) const;

  Values addScores(Values scores);
  Values addWeightedValues(const Values &weights, Values sums);

  /// Leaves the sums in `tiles.sums`, once no warp needs the other tiles.
  void storeSums(const Values &sums);
  /// Each of the warps that share a row has a copy of it there and in `tiles.notes`.
  SymInt getOwnRow(int64_t number) const;

  struct Tiles {
    SharedTile queries, keys, values;
    /// Without tensor cores, the weights reach the other lanes of their row through this.
    SharedTile weights;
    /// These two take the place of the others in the end. The notes are two floats for each row.
    SharedTile sums, notes;
  } tiles;

private:
  /// The lanes of a quad take turns, each with `run` neighbours.
  SymInt getOffset(SymInt number, int64_t run) const;
  void addFragments(DType dtype, const Values &left, const std::array<Values, 2> &right,
                    int64_t first, Values &sums);
  Values addScoresOnTensorCores(Values scores);
  Values addValuesOnTensorCores(const Values &weights, Values sums);
  void storeRuns(const SharedTile &tile, const Values &elements, int64_t run);

  CudaEmitter &emitter;
  const AttentionSchedule &schedule;
  SymInt firstRow, firstKey;
};

} // namespace rushlight::codegen::ptx
