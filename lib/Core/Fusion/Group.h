/// A kernel in the making: its ops, and the loops that compute them.
#pragma once

#include "Softmax.h"
#include "Updates.h"
#include "rushlight/Core/Indexing.h"

namespace rushlight::core {

/// A loop of a group: its variable, and how many times it runs.
struct Axis {
  SymInt variable, extent;
  bool operator==(const Axis &) const = default;
};

/// The primitives of one kernel. It runs where its root, the last of them, stood.
struct Group {
  mlir::Operation *root;
  /// The root itself, unless that ends a write through views.
  Update update = {root};
  /// The element of the root that a point of the axes computes; for an insert or scatter, the
  /// element of its update.
  Indices rootIndices;
  /// The points of the parallel axes are independent. For each, the inner axes run in order over a
  /// row, as a reduction or a scan needs. Axes of extent 1 are left out.
  std::vector<Axis> parallel, inner;
  /// The ops that it computes. Those in `Grouping::recomputed` are not listed.
  llvm::SmallPtrSet<mlir::Operation *, 8> members;
  /// The members, other than the root, that it also leaves in memory.
  llvm::SmallVector<mlir::Operation *> stored;
  /// Those of `stored` that the root does not depend on. They have its sizes, but for axes of 1.
  llvm::SmallVector<mlir::Operation *> siblings;

  /// The matmul whose template it fills, if any, and the views that lead from there to the root.
  MatmulOp matmul;
  llvm::SmallVector<mlir::Operation *> viewsToRoot;
  /// A convolution that the back end has kept whole takes the place of the matmul.
  ConvolutionOp convolution;
  bool hasProduct() const { return matmul || convolution; }

  /// In attention, the part of the kernel that computes the rows of the matmul's left operand. It
  /// has the same root, and its own matmul is the one that gives the scores.
  std::unique_ptr<Group> rows;
  bool isRows = false;
  /// In attention, the softmax that the left operand follows from, if any.
  std::optional<Softmax> softmax;
};

/// The element of a sibling that is computed together with the root's at `indices`.
Indices getSiblingIndices(const Group &group, mlir::Operation *sibling, const Indices &indices);

/// Whether any of `indices` depends on the loop variable.
bool uses(const Indices &indices, SymInt variable);

/// Those of `axes` on which none of `indices` depends.
std::vector<Axis> getUnusedAxes(llvm::ArrayRef<Axis> axes, const Indices &indices);

/// Appends a loop for each extent other than 1. Returns an index for every extent: the loop's
/// variable, whose name starts with `prefix`, or else 0.
Indices addAxes(std::vector<Axis> &axes, llvm::StringRef prefix, llvm::ArrayRef<SymInt> extents);

} // namespace rushlight::core
