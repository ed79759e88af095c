/// The passes from traced primitives to planned launches. They know no device but by its `Limits`.
#pragma once

#include "rushlight/Core/Limits.h"
#include "rushlight/Support/Placement.h"

#include "mlir/Pass/Pass.h"

namespace rushlight::core {

/// Erases the transfers of a program that is placed on devices. For one rank that is all, and CSE
/// then merges the work that each device repeats. For several, it notes the ranks of each op.
/// Fails: If there are more ranks than devices.
std::unique_ptr<mlir::Pass> createPlacePass(const Placement &placement = {});

/// In:  What the place pass leaves.
/// Out: The ops that this rank runs, and exchanges for what crosses ranks.
std::unique_ptr<mlir::Pass> createSplitPass(const Placement &placement);

/// Folds chains of views and casts, merges equal ops and checks, and drops dead work. No value
/// changes by a bit.
std::unique_ptr<mlir::Pass> createSimplifyPass(const Limits &limits = {});
/// The same for one function, for a pass that has added ops to it.
void simplify(mlir::Block &body, const Limits &limits);

/// Where a matmul's operand is a concatenation of widened or decoded weights, multiplies by each
/// part, or else joins the stored tensors and widens or decodes those.
std::unique_ptr<mlir::Pass> createUnjoinWeightsPass(const Limits &limits);

/// Has a gather from a quantised weight compute the elements that it takes, and no others.
std::unique_ptr<mlir::Pass> createGatherQuantizedPass();

/// Where indices choose the matrices of a batched matmul, as in a mixture of experts, makes a loop
/// that multiplies each chosen matrix once, by all the rows that chose it. The same goes for the
/// gradient of those matrices.
std::unique_ptr<mlir::Pass> createGroupMatmulsPass();

/// Finds the matmuls and convolutions whose operands are both dequantised bytes, however a program
/// spells that, and multiplies the bytes. Zero points and scales are then applied to the sums.
std::unique_ptr<mlir::Pass> createIntegerProductsPass();

/// Keeps quantised activations in bytes through padding, concatenation and max pooling, drops the
/// quantisations that only undo a dequantisation, and makes the rest cheap.
std::unique_ptr<mlir::Pass> createSimplifyQuantizationPass(const Limits &limits);

/// Spells out each convolution in other primitives, in the plainest way.
std::unique_ptr<mlir::Pass> createExpandConvolutionsPass();

/// Finds the right operands of matmuls that are computed from smaller weights, however a program
/// spells that, and makes each a `core.dequantize`. With `roundsActivations`, it also marks the
/// matmuls that may round their left operand to int8.
std::unique_ptr<mlir::Pass> createRecognizeQuantizedPass(bool roundsActivations = false);

/// Spells the half turn of a rotary embedding as a view, and an attention sink as a further term of
/// a softmax's maximum and total. Programs write both as concatenations, which would be stored.
std::unique_ptr<mlir::Pass> createAvoidConcatenationsPass();

/// Where only a slice or a gather of a value is used, computes just that part: the last token's row
/// of a classifier, or this call's rows of a rotary table. It leaves views for Simplify to fold.
std::unique_ptr<mlir::Pass> createNarrowPass();

/// Makes two steps of a long reduction with too few results to keep the device busy. The parts
/// depend on the sizes alone, so the bits do not depend on the number of threads.
std::unique_ptr<mlir::Pass> createSplitReductionsPass(const Limits &limits);

/// Writes only the borders of a padded tensor, where the whole was filled before the insert.
std::unique_ptr<mlir::Pass> createFillBordersPass();

/// Marks the guards that must run even if nothing uses them, which later passes treat as checks.
std::unique_ptr<mlir::Pass> createRequireGuardsPass();

/// Drops the ops that no result, write or check depends on.
std::unique_ptr<mlir::Pass> createDropDeadOpsPass();

/// Drops the reads, branches and loops that nothing depends on, and the unused inputs of the rest.
std::unique_ptr<mlir::Pass> createPruneControlPass();

/// Notes on arguments and weights how they are used, so that random values for them can keep
/// indices in range and products near 1.
std::unique_ptr<mlir::Pass> createNoteUsagePass();

/// Adds the load function, which leaves weights, literals and states in globals that all functions
/// share. With `withWork` it also takes over work that depends on no argument, if the result is no
/// larger than the weights it replaces or is a small table.
std::unique_ptr<mlir::Pass> createHoistWeightsPass(bool withWork = true);

/// In:  Functions of primitives.
/// Out: Functions of launches, reshapes and bitcasts, and one kernel for each launch. Without
///      `merge`, every primitive that computes has a kernel to itself.
std::unique_ptr<mlir::Pass> createFusePass(const Limits &limits, bool merge = true);

/// Adds the copies that make in-place launches safe, give each result memory of its own, and leave
/// new values in written arguments. Afterwards no `overwrite` remains.
std::unique_ptr<mlir::Pass> createInsertCopiesPass();

/// Keeps one of each set of equal kernels.
std::unique_ptr<mlir::Pass> createShareKernelsPass();

/// Moves independent launches of one kernel together, and marks them as siblings.
std::unique_ptr<mlir::Pass> createMergeSiblingsPass(const Limits &limits);

/// Merges adjacent axes of a loop kernel that all its accesses treat as one, for longer rows.
std::unique_ptr<mlir::Pass> createMergeAxesPass();

/// Places the temporaries of each call in one arena, reusing the space of dead ones. Without
/// `usesArena`, each has a buffer of its own.
std::unique_ptr<mlir::Pass> createPlanMemoryPass(const Limits &limits, bool usesArena = true);

} // namespace rushlight::core
