/// Whether the loops of a group can compute a further op, and how they change when it joins.
#pragma once

#include "Demand.h"

namespace rushlight::core {

/// An op that might join the group which demands it.
struct Applicant {
  mlir::Operation *op;
  const Demand &demand;
  /// Whether the group would also have to leave the result in memory, for later readers.
  bool isStored;
  /// The reduction, if any, that the op follows by elementwise steps.
  ReduceOp precedingReduction;
};

/// Changes nothing.
bool fitsLoops(const Applicant &applicant);

/// Makes an op that fits a member of the group, and rearranges the loops for it.
void addToGroup(const Applicant &applicant);

/// A group of `root` alone. Its loops run over the elements that `update.writer` computes.
std::unique_ptr<Group> createGroup(mlir::Operation *root, Update update);

/// The part of an attention kernel that computes the left operand of its second matmul, `op`.
std::unique_ptr<Group> createRowsGroup(mlir::Operation *root, MatmulOp op);

/// The element at `indices`, if `value` is a view of an iota.
std::optional<SymInt> findIotaElement(mlir::Value value, Indices indices);

} // namespace rushlight::core
