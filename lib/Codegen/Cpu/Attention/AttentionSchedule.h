#pragma once

#include "Cpu/Matmul/TileKernel.h"

namespace rushlight::codegen {

/// The bodies of an attention kernel, in their order.
enum AttentionBody : size_t { QueryBody, KeyBody, SoftmaxBody, ValueBody, ResultBody };

/// How an attention kernel runs, chosen before any code is emitted.
struct AttentionSchedule {
  /// How many neighbours along the last batch axis have the same keys and values.
  int64_t sharingHeads;
  /// The queries of all those heads, with the heads varying fastest.
  SymInt rows;
  /// The tiles that multiply queries by keys, and probabilities by values.
  TileShape keyTile, valueTile;
  /// The rows of a work item.
  int64_t blockRows;
  /// Whether a thread lays out all keys and values once for its blocks of rows. With one block,
  /// each panel is used once, so the next may take its place.
  bool keepsPanels;
  /// When the queries meet the keys as dot products, and not in tiles.
  SymBool usesDotProducts;
};

/// Looks at the bodies of the emitter's kernel, and emits nothing.
AttentionSchedule chooseAttentionSchedule(KernelEmitter &emitter);

/// One line, as docs/debugging.md describes it.
std::string toString(const AttentionSchedule &schedule);

} // namespace rushlight::codegen
