/// A block of query rows, for the templates that do not put queries in lanes. Heads that share
/// their keys and values count as further rows.
#pragma once

#include "AttentionSchedule.h"
#include "Cpu/Matmul/DotProducts.h"

namespace rushlight::codegen {

class RowBlock {
public:
  /// Block `index` among those of all batches.
  RowBlock(KernelEmitter &emitter, const AttentionProblem &problem,
           const AttentionSchedule &schedule, SymInt index);
  static SymInt countAll(const AttentionProblem &problem, const AttentionSchedule &schedule);

  Point locateRow(SymInt row) const;
  void forEachRow(llvm::function_ref<void(const Point &, SymInt)> visit) const;
  void copyQueries(const Matrix &queries) const;

  /// Multiplies the rows of `left` by what `body` gives from `point`, which it reads in vectors
  /// along whichever axis that is contiguous. `interleaved` follows the other axis.
  void multiplyInPlace(TileShape shape, const Span &steps, const Matrix &left, AttentionBody body,
                       const Point &point, const Span &columns, const Matrix &result,
                       SymBool accumulates, Interleaved interleaved = {}) const;

  /// Where the first of its heads is.
  Point batch;
  /// Among the blocks that have the same keys.
  SymInt number;
  Span rows;

private:
  KernelEmitter *emitter;
  const AttentionProblem *problem;
};

} // namespace rushlight::codegen
