/// The work items of flash attention: how they are grouped, where each one is, and what it fetches
/// for those after it.
#pragma once

#include "AttentionSchedule.h"

namespace rushlight::codegen {

/// One head's queries in the lanes of one or two vectors.
struct QueryBlock {
  Point head;
  Span queries;
  /// Whether they fit one vector.
  SymBool isNarrow;
  /// Where each vector is.
  std::vector<Point> vectors;
};

/// Neighbouring items that have the same keys and values, and go through them together.
struct QueryGroup {
  /// The number of those keys and values, and the first of the heads that share them.
  SymInt number;
  Point batch;
  /// Among the items that share them.
  SymInt first, count;
};

class QueryBlocks {
public:
  QueryBlocks(KernelEmitter &emitter, const AttentionProblem &problem,
              const AttentionSchedule &schedule);

  /// How many neighbouring items have the same keys and values. Their heads vary fastest.
  const SymInt sharingItems;
  const SymInt maxGroupItems;

  /// Visits the thread's items.
  void forEachGroup(llvm::function_ref<void(const QueryGroup &)> visit);
  QueryBlock locate(const QueryGroup &group, SymInt item);
  /// A span that covers the queries of all its items.
  Span getQueries(const QueryGroup &group);

  /// The copies would wait for memory for a good part of the time. So each tile of scores fetches
  /// its share of the next keys, or values; and at the start, of its results and the next queries.
  void planPrefetches(const QueryGroup &group, SymInt item, const QueryBlock &block,
                      const Span &keys);
  void prefetchShare(SymInt tile);

private:
  /// Rows that will soon be read or written, of which each tile fetches `share`.
  struct Upcoming {
    AttentionBody body;
    Point point;
    Span rows;
    SymInt share;
  };

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const AttentionSchedule &schedule;
  /// Where the group after the one being visited begins. After the last, that is its own head.
  QueryGroup next;
  std::vector<Upcoming> upcoming;
};

} // namespace rushlight::codegen
