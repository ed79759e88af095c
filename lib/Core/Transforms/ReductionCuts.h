/// Which reductions are split, and into what parts.
#pragma once

#include "MemoryOrder.h"
#include "rushlight/Core/Limits.h"

namespace rushlight::core {

/// A reduction, with the axes of its input in the order of memory.
struct Reduction {
  Reduction(ReduceOp op, const Limits::SplitReductions &limits);

  SymInt multiplySizes(llvm::ArrayRef<int64_t> some) const {
    SymInt count = 1;
    for (int64_t axis : some)
      count = count * sizes[axis];
    return count;
  }

  ReduceOp op;
  AxisList order;
  Shape sizes;
  AxisList axes;
  /// The reduced axes that a part may span. None has size 1.
  AxisList spanned;
  /// Whether a part goes down columns, and so keeps the axes that follow it in memory.
  bool hasColumns = false;
  /// Whether some of those are left to the second step, as are the channels in a group norm.
  bool hasShortRows = false;
};

/// A part has `length` indices of `axis`, and all of each later axis that it may span.
struct Cut {
  int64_t axis;
  SymInt length;
};

bool isWorthSplitting(Reduction &reduction, const Limits::SplitReductions &limits);

/// Nothing if no parts divide the axes, and what they would leave over is not worth a kernel.
std::optional<Cut> chooseCut(Reduction &reduction, const Limits::SplitReductions &limits);

} // namespace rushlight::core
