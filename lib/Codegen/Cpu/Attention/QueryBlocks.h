/// The work items of flash attention: where each one is, and what it fetches for those after it.
#pragma once

#include "AttentionSchedule.h"

namespace rushlight::codegen {

class QueryBlocks {
public:
  QueryBlocks(KernelEmitter &emitter, const AttentionProblem &problem,
              const AttentionSchedule &schedule)
      : blocksPerBatch(ceilDiv(problem.queries, schedule.blockRows)), emitter(emitter),
        problem(problem), schedule(schedule) {}

  const SymInt blocksPerBatch;

  /// How many neighbouring items have the same keys and values.
  SymInt countSharing() const { return blocksPerBatch * problem.sharingHeads; }
  /// The batch of an item, and its queries.
  std::pair<Point, Span> locate(SymInt item);

  /// With short sequences, the copies would wait for memory for a good part of the time. So each
  /// tile of an item's scores fetches its share of what comes next.
  void planPrefetches(SymInt item);
  void prefetchShare(SymInt tile);

private:
  /// Rows that will soon be read or written, of which each tile fetches `share`.
  struct Upcoming {
    AttentionBody body;
    Point point;
    Span rows, columns;
    SymInt share;
  };

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  std::vector<Upcoming> upcoming;
};

} // namespace rushlight::codegen
