#pragma once

#include "CodePanel.h"
#include "RoundedRows.h"

namespace rushlight::codegen {

/// A few rounded rows times some blocks of a panel. The integer sums of each run are scaled, and
/// added to `totals`. Those stay in registers too if they fit, and else in the first-level cache.
struct ByteTile {
  RoundedTile left;
  const CodePanel &panel;
  /// Those of `panel` that `left` meets.
  Span blocks;
  Matrix totals;
};

/// Calls a function of its own, which keeps the kernel's other values out of the registers.
void emitByteTile(KernelEmitter &emitter, const ByteFormat &format, const ByteTile &tile);

} // namespace rushlight::codegen
