#pragma once

#include "CodePanel.h"
#include "RoundedRows.h"

namespace rushlight::codegen {

/// A few rounded rows times some blocks of a panel. The integer sums of each run are scaled, and
/// added to `totals`. Those stay in registers too if they fit, and else in the first-level cache.
struct ByteTile {
  const RoundedRows &left;
  Matrix strip;
  /// Those of `strip` that are read, one for each row of `totals`.
  Shape rows;
  const CodePanel &panel;
  SymInt blocks;
  Matrix totals;
};

/// Calls a function of its own, which keeps the kernel's other values out of the registers.
void emitByteTile(KernelEmitter &emitter, const ByteFormat &format, const ByteTile &tile);

} // namespace rushlight::codegen
