/// Decides which primitives share a kernel.
#pragma once

#include "Candidates.h"
#include "Group.h"

namespace rushlight::core {

struct Grouping {
  /// In the order in which they run.
  std::vector<std::unique_ptr<Group>> groups;
  /// The ops that every group computes where it needs them.
  OpSet recomputed;
};

/// Works from the last op to the first. An op joins the first group that reads it if that group
/// needs each of its elements at most once; other readers then get it from memory. Without `merge`,
/// no op joins a group.
Grouping groupOps(mlir::Block &body, const Limits::Fusion &limits, bool merge);

} // namespace rushlight::core
