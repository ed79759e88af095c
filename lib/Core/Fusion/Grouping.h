/// Decides which primitives share a kernel.
#pragma once

#include "Candidates.h"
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
  /// Axes of extent 1 are left out.
  std::vector<Axis> parallel, inner;
  /// The ops that it computes. Those in `Grouping::recomputed` are not listed.
  llvm::SmallPtrSet<mlir::Operation *, 8> members;
  /// The members, other than the root, that it also leaves in memory.
  llvm::SmallVector<mlir::Operation *> stored;

  /// The matmul whose template it fills, if any, and the views that lead from there to the root.
  MatmulOp matmul;
  llvm::SmallVector<mlir::Operation *> viewsToRoot;

  /// In attention, the part of the kernel that computes the rows of the matmul's left operand. It
  /// has the same root, and its own matmul is the one that gives the scores.
  std::unique_ptr<Group> rows;
  bool isRows = false;
};

struct Grouping {
  /// In the order in which they run.
  std::vector<std::unique_ptr<Group>> groups;
  /// The ops that every group computes where it needs them.
  OpSet recomputed;
};

/// Works from the last op to the first. An op joins the first group that reads it if that group
/// needs each of its elements at most once; other readers then get it from memory.
Grouping groupOps(mlir::Block &body, bool merge);

} // namespace rushlight::core
