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

  /// Which reductions become two steps. One runs along rows if it includes the axis that is last in
  /// memory, and otherwise down columns.
  struct SplitReductions {
    /// Fewer elements than this do not repay a second kernel.
    int64_t minElements;
    /// With no more results than these, one step leaves most of the device idle.
    int64_t maxRowResults, maxColumnResults;
    /// Longer columns are split however many they are.
    int64_t maxColumnLength;
    /// Rows of up to this length count as columns in the first step, if an earlier axis is reduced
    /// too.
    int64_t maxShortRow;
    /// How many elements the first step should combine into one, and the fewest worth combining.
    int64_t rowPartLength, columnPartLength, minRowPartLength, minColumnPartLength;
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

  /// Which launches of one kernel run as one; see Siblings.h. By default none do.
  struct Siblings {
    int64_t maxCount = 1;
    /// The pointers and integers of them all.
    int64_t maxArguments = 0;
    /// A launch that runs early holds its results for longer. These bound the bytes of them all,
    /// and the launches that one may overtake.
    int64_t maxResultBytes = 0, maxDistance = 0;
  } siblings;
};

} // namespace rushlight::core
