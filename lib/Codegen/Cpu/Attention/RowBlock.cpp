#include "RowBlock.h"

#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;

RowBlock::RowBlock(KernelEmitter &emitter, const AttentionProblem &problem,
                   const AttentionSchedule &schedule, SymInt index)
    : emitter(&emitter), problem(&problem) {
  SymInt blocks = ceilDiv(schedule.rows, schedule.blockRows);
  SymInt head = emitter.let(floorDiv(index, blocks));
  number = blocks == 1 ? 0 : emitter.let(index - head * blocks, blocks - 1);
  batch = problem.locateKeys(emitter, head);
  rows = getBlock(emitter, 0, schedule.rows, number, schedule.blockRows);
}

SymInt RowBlock::countAll(const AttentionProblem &problem, const AttentionSchedule &schedule) {
  return product(problem.getKeyBatchExtents()) * ceilDiv(schedule.rows, schedule.blockRows);
}

Point RowBlock::locateRow(SymInt row) const {
  int64_t heads = problem->sharingHeads;
  SymInt query = emitter->let(floorDiv(rows.first + row, heads), problem->queries - 1);
  return problem->getMember(batch.with(problem->queryVariable, query),
                            emitter->let(rows.first + row - query * heads, heads - 1));
}

void RowBlock::forEachRow(llvm::function_ref<void(const Point &, SymInt)> visit) const {
  emitter->loop(rows.count, [&](SymInt row) { visit(locateRow(row), row); });
}

void RowBlock::copyQueries(const Matrix &queries) const {
  forEachRow([&](const Point &point, SymInt row) {
    emitMatrixCopy(*emitter, emitter->getBody(QueryBody), point, getWhole(0, 1),
                   problem->getDepth(), getSubmatrix(*emitter, queries, row), problem->lanes);
  });
}

/// One tile of rows meets the rows of `right`, each of which is multiplied by broadcasts.
static void addScaledRows(KernelEmitter &emitter, const Point &batch, int64_t lanes,
                          TileShape shape, const Span &steps, const Matrix &left,
                          mlir::Block &right, const Span &columns, const Matrix &result,
                          SymBool accumulates, Interleaved interleaved) {
  DType dtype = left.dtype;
  Lanes wide{emitter.chooseWidth(right, columns.variable, shape.columns, lanes)};
  forEachVector(emitter, columns, wide.width, [&](SymInt column, Lanes some) {
    auto getPosition = [&](int64_t row) {
      return row * result.rowStride + column + wide.getLane();
    };
    auto addStep = [&](SymInt step, Values totals) {
      if (interleaved)
        interleaved(step, 1);
      Point at = batch.with(steps.variable, steps.first + step)
                     .along(columns.variable, columns.first + column, some);
      mlir::Value other = emitter.splat(emitter.run(right, at), wide.width);
      for (auto [row, total] : llvm::enumerate(totals)) {
        mlir::Value factor = emitter.load(left.pointer, dtype, row * left.rowStride + step);
        total = emitMultiplyAdd(emitter, dtype, emitter.splat(factor, wide.width), other, total);
      }
      return totals;
    };
    mlir::Value zeros = emitter.splat(emitIdentity(emitter, Combiner::Sum, dtype), wide.width);
    Values totals = emitter.loop(steps.count, Values(shape.rows, zeros), addStep);
    totals = emitter.loop(accumulates.asInt(), totals, [&](SymInt, Values own) {
      for (auto [row, total] : llvm::enumerate(own))
        total = emitCombine(emitter, Combiner::Sum, dtype, total,
                            emitter.load(result.pointer, dtype, getPosition(row), wide));
      return own;
    });
    for (auto [row, total] : llvm::enumerate(totals))
      emitter.store(total, result.pointer, dtype, getPosition(row), wide);
  });
}

void RowBlock::multiplyInPlace(TileShape shape, const Span &steps, const Matrix &left,
                               AttentionBody body, const Point &point, const Span &columns,
                               const Matrix &result, SymBool accumulates,
                               Interleaved interleaved) const {
  mlir::Block &right = emitter->getBody(body);
  int64_t lanes = problem->lanes;
  bool usesDotProducts = suitsDotProducts(*emitter, right, steps.variable, columns.variable, lanes);
  emitter->loop(floorDiv(rows.count, shape.rows), [&](SymInt tile) {
    Matrix factors = getSubmatrix(*emitter, left, tile * shape.rows);
    Matrix own = getSubmatrix(*emitter, result, tile * shape.rows);
    if (usesDotProducts)
      emitDotProducts(*emitter, factors, shape.rows, right, point, steps, columns, own, accumulates,
                      lanes, interleaved);
    else
      addScaledRows(*emitter, point, lanes, shape, steps, factors, right, columns, own, accumulates,
                    interleaved);
  });
}
