/// Forward analyses that tell grouping, which works backwards, what lies ahead of it.
#pragma once

#include "Softmax.h"
#include "rushlight/Core/Limits.h"

namespace rushlight::core {

using OpSet = llvm::DenseSet<mlir::Operation *>;

/// With the softmax that leads to each, if there is one.
using AttentionCandidates = llvm::DenseMap<mlir::Operation *, std::optional<Softmax>>;

/// The matmuls whose left operand follows from another matmul by way of a reduction, as the
/// probabilities of attention do. Grouping finds out whether the two can share a kernel.
AttentionCandidates findAttentionCandidates(mlir::Block &body);

/// The elementwise ops that spread a little data over a large result in a few steps, as masks do,
/// and those that are marked as recomputed. Computing an element again costs less than fetching it.
OpSet findCheapToRecompute(mlir::Block &body, const Limits::Fusion &limits);

/// The ops that make the masks of attention from positions, and those that blank its keys or values
/// by their positions. A kernel that computes them itself can decide them for whole blocks of keys.
OpSet findPositionalMasks(mlir::Block &body, const AttentionCandidates &attentions,
                          const Limits::Fusion &limits);

/// The large elementwise ops that are a few cheap steps from one tensor of their size, which is an
/// argument or has other readers. The centering and scaling in a norm are such.
OpSet findNearMemory(mlir::Block &body, const Limits::Fusion &limits);

/// The ops that follow by elementwise steps from a product that nothing else reads.
OpSet findEpilogues(mlir::Block &body);

} // namespace rushlight::core
