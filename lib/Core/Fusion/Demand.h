/// Which elements of a value a group reads. Demands travel from a group's root to its inputs.
#pragma once

#include "Group.h"

namespace rushlight::core {

/// How the points of a group map to the elements of a value, counting only the loop variables that
/// appear in the indices.
enum class Cover {
  /// Each element belongs to exactly one point.
  Exact,
  /// Each element belongs to at most one point.
  Partial,
  /// Any other way, so the value cannot be computed there.
  Other,
  /// At indices that are themselves data.
  Gathered,
};

/// A group's need for a value.
struct Demand {
  Group *group;
  Cover cover;
  /// The element that a point of the group reads. If the demand is not computable, these serve only
  /// to measure how complex the views have made the index arithmetic.
  Indices indices;
  /// The ops on the way from the root that change the sizes or the order of the axes.
  llvm::SmallVector<mlir::Operation *, 4> path;
  /// The number of ops on the longest way from the root.
  int depth = 0;

  /// Whether the group could compute the value, in place of loading it.
  bool isComputable() const { return cover == Cover::Exact || cover == Cover::Partial; }
  bool isSameAs(const Demand &other) const {
    return group == other.group && cover == other.cover &&
           (!isComputable() || indices == other.indices);
  }
};

/// The demand on the operand of `view`, given that on its result.
Demand passThroughView(mlir::Operation *view, Demand demand);

/// The demand on the index tensors of a gather or scatter, which have the first `rank` axes of what
/// `demand` asks for.
Demand passToIndices(mlir::Operation *op, size_t rank, const Demand &demand);

/// The demand on the input of a reduction that runs over the inner axes of the group.
Demand passThroughReduction(ReduceOp op, Demand demand);

} // namespace rushlight::core
