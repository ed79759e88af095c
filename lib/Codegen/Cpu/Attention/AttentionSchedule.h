/// Every choice of how attention runs, made before any code is emitted.
#pragma once

#include "AttentionProblem.h"
#include "Cpu/Matmul/TileKernel.h"

namespace rushlight::codegen {

enum class AttentionMethod {
  /// Queries lie in the lanes of vectors, and the softmax goes on from one block of keys to the
  /// next. It needs an `OnlineSoftmax`.
  Flash,
  /// The same softmax for a few queries, as in a decoding step. Keys and values are read where they
  /// lie.
  Streamed,
  /// These two keep whole rows of scores, and run any loop over them. The first lays the keys and
  /// values out in panels. The second is for a few queries, and reads them where they lie.
  RowTiles,
  FewRows,
};

/// `Streamed` takes the softmax on by blocks of keys, and reads those in tiles that pages seldom
/// cut.
constexpr int64_t streamedBlockKeys = 128, streamedTileKeys = 16;

struct AttentionSchedule {
  /// A launch takes the first of its kernel's schedules whose condition holds.
  SymBool condition = true;
  AttentionMethod method = AttentionMethod::Flash;
  /// The queries, with what the condition tells about them. But for `Flash`, those of all the heads
  /// that share keys count, with the heads varying fastest.
  SymInt rows;
  /// The tiles that give the scores and the result. Those of `Flash` are transposed.
  TileShape keyTile{}, valueTile{};
  /// The rows of a work item.
  int64_t blockRows = 0;
  /// How many keys stay in the first-level cache while the rows go past.
  int64_t blockKeys = 0;
  /// For `RowTiles`, whether a thread copies all keys and values once, for several blocks of rows.
  /// With one block, each copy is used once, so the next may take its place.
  bool keepsCopies = false;
  /// For `Flash`, the most items that share one copy of a block of keys.
  int64_t groupItems = 1;
  /// For `Streamed`, among how many items the keys are shared out.
  int64_t parts = 1;
};

/// One schedule, or two if the queries are symbolic and may be few. The last has no condition.
/// Only with `maySplit` can it have several parts.
std::vector<AttentionSchedule> chooseAttentionSchedules(const AttentionProblem &problem,
                                                        bool hasOnlineSoftmax, bool maySplit,
                                                        const Target &target);

/// One line, as docs/debugging.md describes it.
std::string toString(const AttentionSchedule &schedule, const AttentionProblem &problem);

} // namespace rushlight::codegen
