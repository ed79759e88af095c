/// Forward analyses that tell grouping, which works backwards, what lies ahead of it.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

using OpSet = llvm::DenseSet<mlir::Operation *>;

/// The matmuls whose left operand follows from another matmul by way of a reduction, as the
/// probabilities of attention do. Grouping finds out whether the two can share a kernel.
OpSet findAttentionCandidates(mlir::Block &body);

/// The elementwise ops that spread a little data over a large result in a few steps, as masks and
/// dequantisation do. Computing an element of one again costs less than fetching it.
OpSet findSpreadingOps(mlir::Block &body);

} // namespace rushlight::core
