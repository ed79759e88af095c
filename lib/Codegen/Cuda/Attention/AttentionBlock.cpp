#include "AttentionBlock.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

AttentionBlock::AttentionBlock(CudaEmitter &emitter, const AttentionProblem &problem,
                               const AttentionSchedule &schedule)
    : products(emitter, problem, schedule), emitter(emitter), problem(problem), schedule(schedule) {
  SymInt rowBlocks = schedule.countRowBlocks(problem);
  Shape extents = {problem.keySets, rowBlocks, schedule.countColumnBlocks(problem),
                   schedule.countParts(problem)};
  Shape axes = core::getVariables("block", extents);
  Point place = emitter.locate(emitter.block, axes, extents);
  keySet = emitter.place(axes[0], place);
  heads = problem.locateKeys(emitter, keySet);
  // Under a causal mask the last rows take longest, so they start first.
  rowBlock = emitter.let(rowBlocks - 1 - emitter.place(axes[1], place), rowBlocks - 1);
  columnBlock = emitter.place(axes[2], place);
  part = emitter.place(axes[3], place);
  for (int64_t number = 0; number < products.rowCount; ++number)
    rows.push_back(problem.locateRow(emitter, heads, getFirstRow() + products.getRow(number)));
  if (schedule.holdsQueries)
    copy(problem.queryMatrix, products.tiles.queries, getFirstRow(), 0);
}

TileRange AttentionBlock::getTiles() {
  SymInt tiles = schedule.countTiles(problem);
  return {part, emitter.let(ceilDiv(tiles - part, schedule.parts), tiles), schedule.parts};
}

void AttentionBlock::copy(const BodyMatrix &matrix, const SharedTile &tile, SymInt row,
                          SymInt column) {
  TileCopy(emitter, matrix, {heads, row, column}, tile, attentionThreads).finish();
}

Values AttentionBlock::makeZeros(int64_t countForRow) {
  Values zeros(products.rowCount * countForRow, emitter.constant(emitter.getF32Type(), 0));
  return zeros;
}

static void awaitTiles(CudaEmitter &emitter) {
  commitCopies(emitter);
  awaitCopies(emitter);
  emitter.synchronize();
}

Values AttentionBlock::computeProducts(SymInt firstKey) {
  Values zeros = makeZeros(products.keyCount);
  if (schedule.holdsQueries)
    return products.addScores(zeros);
  return emitter.loop(ceilDiv(problem.depth, schedule.tileDepth), zeros,
                      [&](SymInt number, const Values &before) {
                        SymInt depth = number * schedule.tileDepth;
                        copy(problem.queryMatrix, products.tiles.queries, getFirstRow(), depth);
                        copy(problem.keyMatrix, products.tiles.keys, firstKey, depth);
                        awaitTiles(emitter);
                        Values after = products.addScores(before);
                        emitter.synchronize();
                        return after;
                      });
}

AttentionBlock::Scores AttentionBlock::locateScores(SymInt firstKey, const Values &elements) {
  Scores scores{.keys = {products.keyCount}};
  if (floorMod(problem.keys, schedule.getTileKeys()) != 0)
    scores.keys.count = products.countKeysBefore(problem.keys - firstKey);
  Value product = *emitter.getBody(SoftmaxBody).getOps<core::ProductOp>().begin();
  for (auto [number, row] : llvm::enumerate(rows)) {
    Point point = row.with(problem.keyVariable, firstKey + products.getKey(scores.keys.getLane()));
    point.lanes = {products.keyCount, row.lanes.count * scores.keys.count};
    point.values[product] =
        emitter.pack(llvm::ArrayRef(elements).slice(number * products.keyCount, products.keyCount));
    scores.points.push_back(std::move(point));
  }
  return scores;
}

/// A tile's values arrive while its keys are multiplied, and the next keys while those are.
Values AttentionBlock::sweep(const TileRange &range, bool needsValues, const Values &initial,
                             Step step) {
  auto getFirstKey = [&](SymInt number) {
    return emitter.let(range.first + number * range.stride, schedule.countTiles(problem) - 1) *
           schedule.getTileKeys();
  };
  auto copyKeys = [&](SymInt number) {
    emitter.when(schedule.holdsQueries && number < range.count,
                 [&] { copy(problem.keyMatrix, products.tiles.keys, getFirstKey(number), 0); });
  };
  copyKeys(0);
  Values carried = emitter.loop(range.count, initial, [&](SymInt number, const Values &before) {
    SymInt firstKey = getFirstKey(number);
    awaitTiles(emitter);
    if (needsValues)
      copy(problem.valueMatrix, products.tiles.values, firstKey, getFirstColumn());
    Values elements = computeProducts(firstKey);
    awaitTiles(emitter);
    copyKeys(number + 1);
    Scores scores = locateScores(firstKey, elements);
    return step(scores, before);
  });
  // Without keys, nothing has committed the copy of the queries.
  commitCopies(emitter);
  return carried;
}

Values AttentionBlock::unpack(Value vector, const Scores &scores, Value otherwise) {
  vector = emitter.splat(vector, products.keyCount);
  if (!scores.keys.isFull())
    vector = emitter.select(emitter.getMask(scores.keys), vector, otherwise);
  return emitter.unpack(vector);
}

void AttentionBlock::forEachVector(llvm::function_ref<void(SymInt, SymInt, int64_t)> visit) {
  constexpr int64_t width = maxAccessBytes / sizeof(float);
  // All the tile's columns count, so that a warp's loads have no bank conflict.
  int64_t across = products.tiles.sums.columns / width, total = schedule.getBlockRows() * across;
  emitter.synchronize();
  emitter.loop(ceilDiv(total, attentionThreads), [&](SymInt pass) {
    SymInt item = pass * attentionThreads + emitter.thread;
    SymInt row = floorDiv(item, across), vector = floorMod(item, across);
    emitter.when(item < total && vector * width < schedule.tileColumns, [&] {
      visit(emitter.let(row, schedule.getBlockRows() - 1),
            emitter.let(vector, schedule.tileColumns / width - 1) * width, width);
    });
  });
}

void ptx::emitResults(CudaEmitter &emitter, Point point, Value sums) {
  mlir::Block &body = emitter.getBody(ResultBody);
  for (core::ProductOp product : body.getOps<core::ProductOp>())
    point.values[product] = sums;
  emitter.run(body, point);
}
