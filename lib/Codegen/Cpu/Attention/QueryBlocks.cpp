#include "QueryBlocks.h"

#include "Cpu/Prefetch.h"

using namespace rushlight;
using namespace rushlight::codegen;

std::pair<Point, Span> QueryBlocks::locate(SymInt item) {
  SymInt batch = emitter.let(floorDiv(item, blocksPerBatch));
  SymInt number = emitter.let(item - batch * blocksPerBatch, blocksPerBatch - 1);
  return {emitter.locate(batch, problem.batchVariables, problem.batchExtents),
          getBlock(emitter, problem.queryVariable, problem.queries, number, schedule.blockRows)};
}

void QueryBlocks::planPrefetches(SymInt item) {
  if (schedule.prefetches.isFalse())
    return;
  SymInt tiles = emitter.let(ceilDiv(problem.keys, schedule.keyTile.rows));
  auto add = [&](AttentionBody body, Point point, Span rows, const Span &columns, SymInt items,
                 SymInt itemsBefore) {
    SymInt share = emitter.let(ceilDiv(rows.count, items * tiles));
    SymInt done = emitter.let(itemsBefore * tiles * share);
    rows.first = emitter.let(rows.first + done);
    rows.count = emitter.let(max(rows.count - done, 0) * schedule.prefetches.asInt());
    upcoming.push_back({body, std::move(point), rows, columns, share});
  };
  Span depth = getWhole(problem.depthVariable, problem.depth);
  Span columns = getWhole(problem.columnVariable, problem.columns);
  Span keys = getWhole(problem.keyVariable, problem.keys);
  auto [batch, block] = locate(item);
  add(ResultBody, batch, block, columns, 1, 0);
  // After the last item these lie past the operands, which a prefetch may do.
  auto [nextBatch, nextBlock] = locate(item + 1);
  add(QueryBody, nextBatch, nextBlock, depth, 1, 0);
  SymInt sharing = countSharing(), before = emitter.let(floorMod(item, sharing));
  Point nextHead = locate(item + sharing).first;
  add(KeyBody, nextHead, keys, depth, sharing, before);
  add(ValueBody, nextHead, keys, columns, sharing, before);
}

void QueryBlocks::prefetchShare(SymInt tile) {
  for (const auto &[body, point, rows, columns, share] : upcoming) {
    SymInt done = tile * share;
    Span own{rows.variable, rows.first + done, emitter.let(max(min(rows.count - done, share), 0))};
    emitMatrixPrefetch(emitter, emitter.getBody(body), point, own, columns);
  }
}
