#pragma once

#include "WarpProducts.h"

namespace rushlight::codegen::ptx {

/// The tiles of keys `first`, `first + stride` and so on.
struct TileRange {
  SymInt first, count;
  int64_t stride = 1;
};

/// A block's share of an attention kernel. It moves the keys and values through shared memory, and
/// leaves what becomes of the scores to its user.
class AttentionBlock {
public:
  /// Starts to copy the queries.
  AttentionBlock(CudaEmitter &emitter, const AttentionProblem &problem,
                 const AttentionSchedule &schedule);

  WarpProducts products;
  /// The number of its set of keys, and the point of the first head that has those.
  SymInt keySet;
  Point heads;
  SymInt rowBlock, columnBlock, part;
  /// Those of this thread.
  std::vector<Point> rows;

  /// Those of its part.
  TileRange getTiles();

  /// For each of `rows`, a vector of this thread's keys in one tile, which has their products.
  struct Scores {
    std::vector<Point> points;
    /// Unlike those of the points, these are in use for a row that lies past the end too.
    Lanes keys;
  };
  using Step = llvm::function_ref<Values(Scores &, Values carried)>;
  /// Calls `step` for each tile. With `needsValues`, it may call `addWeightedValues`.
  Values sweep(const TileRange &range, bool needsValues, const Values &initial, Step step);

  /// The lanes of `vector`, which may be a scalar, with `otherwise` for the keys past the end.
  Values unpack(mlir::Value vector, const Scores &scores, mlir::Value otherwise);
  Values makeZeros(int64_t countForRow);

  /// Shares out the block's rows and columns among its threads, in vectors, after a barrier.
  void forEachVector(llvm::function_ref<void(SymInt row, SymInt column, int64_t width)> visit);
  SymInt getFirstRow() const { return rowBlock * schedule.getBlockRows(); }
  SymInt getFirstColumn() const { return columnBlock * schedule.tileColumns; }

private:
  void copy(const BodyMatrix &matrix, const SharedTile &tile, SymInt row, SymInt column);
  Values computeProducts(SymInt firstKey);
  Scores locateScores(SymInt firstKey, const Values &elements);

  CudaEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
};

/// Runs the body of the results on a vector of sums, at a point of `resultMatrix`.
void emitResults(CudaEmitter &emitter, Point point, mlir::Value sums);

} // namespace rushlight::codegen::ptx
