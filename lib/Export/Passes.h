/// The steps of the export pipelines.
#pragma once

#include "rushlight/Export/Export.h"

namespace rushlight::exporter {

/// Whether the trace should record the op of this name.
Keeping chooseKeeping(const ExportOptions &options, std::string_view name);

/// In:  A trace with the records of rushlight/Trace/WholeOps.h.
/// Out: Each record is either gone, or has only the op's own operands and stands in for the
///      primitives. Convolutions and pools that were not asked for are `aten.convolution` and
///      `aten.max_pool2d`, with a constant for each parameter of each axis; sorts are `aten.sort`.
std::unique_ptr<mlir::Pass> createKeepOpsPass(const ExportOptions &options);

/// Whether a dialect takes a primitive as it is.
using NativeTest = bool (*)(mlir::Operation *);

/// Replaces the primitives that the dialect has no op for with others. Afterwards, and apart from
/// the ops that `isNative` picks:
///   - there is no `guard` or `strided`, and steps are positive;
///   - a `bitcast` is between real dtypes of one size, other than bool;
///   - a `scatter` has one index, of rank 1, and no `gather` has indices of rank 0;
///   - no divisor of integers is 0 or -1, and no shift is too far;
///   - a state starts as a weight, a literal or a repeated constant.
std::unique_ptr<mlir::Pass> createExpandPass(Dialect dialect, NativeTest isNative = nullptr);

std::unique_ptr<mlir::Pass> createLowerToTorchPass(bool appendsWeights);
std::unique_ptr<mlir::Pass> createLowerToLinalgPass(bool appendsWeights);

/// The whole lowering pipelines. Their input has no record of an op, and keeps its convolutions.
void addStableHLOPasses(mlir::OpPassManager &passes, const ExportOptions &options);
void addTosaPasses(mlir::OpPassManager &passes, const ExportOptions &options);

} // namespace rushlight::exporter
