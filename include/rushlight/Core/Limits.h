#pragma once

#include <cstdint>

namespace rushlight::core {

/// What the passes of `Core` need to know about a device. Its back end gives the figures.
struct Limits {
  /// Which matmuls are computed as the transpose of the product of the transposed operands, as the
  /// device is slow on few columns. By default none is.
  struct NarrowMatmuls {
    int64_t maxColumns = 0;
    /// The same for a batch of matrices.
    int64_t maxBatchedColumns = 0;
    int64_t minRows = 0;
  } narrowMatmuls;

  /// Which reductions become two steps, as their results are too few to keep the device busy.
  struct SplitReductions {
    /// Fewer elements than this do not repay a second kernel.
    int64_t minElements;
    /// The most results of a reduction that includes the last axis, and of any other.
    int64_t maxRowResults, maxColumnResults;
    int64_t minParts, maxParts;
  } splitReductions;

  struct Fusion {
    /// The most ops that one kernel computes.
    int64_t maxKernelOps;
    /// The shortest rows that attention reads from a paged cache where they lie.
    int64_t minPagedRowElements;
    /// An elementwise result is computed again by each reader, and never stored, if that takes at
    /// most so many steps, and it has so many elements and is so many times as large as its inputs.
    int64_t maxRecomputedSteps, minRecomputedElements, minRecomputedGrowth;
  } fusion;

  /// Of each temporary, in bytes.
  int64_t alignment;
};

} // namespace rushlight::core
