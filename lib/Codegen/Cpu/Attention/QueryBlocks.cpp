#include "QueryBlocks.h"

#include "Cpu/Prefetch.h"
#include "KeyOperands.h"

using namespace rushlight;
using namespace rushlight::codegen;

QueryBlocks::QueryBlocks(KernelEmitter &emitter, const AttentionProblem &problem,
                         const AttentionSchedule &schedule)
    : sharingItems(ceilDiv(problem.queries, schedule.blockRows) * problem.sharingHeads),
      maxGroupItems(min(sharingItems, schedule.groupItems)), emitter(emitter), problem(problem),
      schedule(schedule) {}

void QueryBlocks::forEachGroup(llvm::function_ref<void(const QueryGroup &)> visit) {
  SymInt sharing = emitter.let(sharingItems), heads = product(problem.getKeyBatchExtents());
  SymInt firstHead = emitter.let(floorDiv(emitter.begin, sharing));
  emitter.loop(ceilDiv(emitter.end, sharing) - firstHead, [&](SymInt offset) {
    SymInt number = emitter.let(firstHead + offset);
    SymInt first = emitter.let(max(emitter.begin - number * sharing, 0));
    SymInt count = emitter.let(min(emitter.end - number * sharing, sharing) - first);
    SymInt groups = emitter.let(ceilDiv(count, schedule.groupItems));
    emitter.loop(groups, [&](SymInt group) {
      auto getStart = [&](SymInt each) {
        return emitter.let(first + floorDiv(count * each, groups));
      };
      SymInt start = getStart(group), end = getStart(group + 1);
      SymInt endsHead = emitter.let((end >= sharing).asInt(), 1);
      next.number = emitter.let(min(number + endsHead, heads - 1));
      next.batch = problem.locateKeys(emitter, next.number);
      next.first = emitter.let(end - endsHead * sharing);
      visit({number, problem.locateKeys(emitter, number), start,
             emitter.let(end - start, schedule.groupItems)});
    });
  });
}

QueryBlock QueryBlocks::locate(const QueryGroup &group, SymInt item) {
  int64_t heads = problem.sharingHeads, lanes = problem.lanes;
  SymInt number = emitter.let(floorDiv(group.first + item, heads),
                              ceilDiv(problem.queries, schedule.blockRows) - 1);
  QueryBlock block{
      problem.getMember(group.batch, emitter.let(group.first + item - number * heads, heads - 1)),
      getBlock(emitter, problem.queryVariable, problem.queries, number, schedule.blockRows)};
  const Span &queries = block.queries;
  if (!(floorMod(problem.queries - 1, schedule.blockRows) < lanes).isFalse())
    block.isNarrow = queries.count <= lanes;
  auto add = [&](SymInt offset, SymInt count) {
    block.vectors.push_back(block.head.along(queries.variable, queries.first + offset,
                                             {lanes, emitter.let(count, lanes)}));
  };
  add(0, where(block.isNarrow, queries.count, lanes));
  // An empty second vector lies on the first, as loads that all lanes share are not masked.
  if (!block.isNarrow.isTrue())
    add(emitter.let((!block.isNarrow).asInt(), 1) * lanes,
        where(block.isNarrow, 0, queries.count - lanes));
  return block;
}

Span QueryBlocks::getQueries(const QueryGroup &group) {
  SymInt first = emitter.let(floorDiv(group.first, problem.sharingHeads) * schedule.blockRows);
  SymInt end = ceilDiv(group.first + group.count, problem.sharingHeads) * schedule.blockRows;
  return {problem.queryVariable, first, emitter.let(min(end, problem.queries) - first)};
}

void QueryBlocks::planPrefetches(const QueryGroup &group, SymInt item, const QueryBlock &block,
                                 const Span &keys) {
  upcoming.clear();
  SymInt tiles = emitter.let(ceilDiv(keys.count, schedule.keyTile.rows));
  auto add = [&](AttentionBody body, const Point &point, Span rows, SymBool isWanted) {
    rows.first = emitter.let(rows.first);
    rows.count = emitter.let(max(rows.count, 0) * isWanted.asInt());
    upcoming.push_back({body, point, rows, emitter.let(ceilDiv(rows.count, tiles))});
  };
  SymBool isFirst = eq(keys.first, 0), isLast = keys.first + keys.count >= problem.keys;
  add(ResultBody, block.head, block.queries, isFirst);
  QueryBlock later = locate(next, emitter.let(min(item, sharingItems - 1 - next.first)));
  add(QueryBody, later.head, later.queries, isFirst);

  SymInt number = emitter.let(where(isLast, next.number, group.number));
  Point batch = problem.locateKeys(emitter, number);
  SymInt first = emitter.let((!isLast).asInt() * (keys.first + keys.count));
  SymInt count = emitter.let(min(problem.keys - first, schedule.blockKeys));
  SymInt share = emitter.let(ceilDiv(count, group.count));
  for (AttentionBody body : {KeyBody, ValueBody})
    add(body, batch, {keys.variable, first + item * share, min(count - item * share, share)}, true);
}

void QueryBlocks::prefetchShare(SymInt tile) {
  for (const auto &[body, point, rows, share] : upcoming) {
    SymInt done = tile * share;
    Span own{rows.variable, rows.first + done, emitter.let(max(min(rows.count - done, share), 0))};
    if (body == KeyBody || body == ValueBody)
      prefetchKeys(emitter, problem, body, point, own, /*level=*/2);
    else
      emitMatrixPrefetch(emitter, emitter.getBody(body), point, own,
                         body == QueryBody ? problem.getDepth() : problem.getColumns());
  }
}
