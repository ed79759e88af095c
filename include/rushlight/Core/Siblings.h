/// Siblings are adjacent, independent launches of one kernel that a device runs as one. They agree
/// in all integers but those that `core.parameter` reads, so their iteration spaces are equal.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// On a launch that runs together with the one before it.
constexpr llvm::StringLiteral siblingAttrName = "core.sibling";
/// On a kernel that has siblings: the most that run together. All its launches then have equally
/// many integers.
constexpr llvm::StringLiteral mostSiblingsAttrName = "core.most_siblings";

/// Null is allowed.
inline bool joinsPreviousLaunch(mlir::Operation *op) { return op && op->hasAttr(siblingAttrName); }

/// `first`, and the launches that run together with it.
inline llvm::SmallVector<LaunchOp> getSiblings(LaunchOp first) {
  llvm::SmallVector<LaunchOp> siblings = {first};
  while (joinsPreviousLaunch(siblings.back()->getNextNode()))
    siblings.push_back(mlir::cast<LaunchOp>(siblings.back()->getNextNode()));
  return siblings;
}

inline int64_t getMostSiblings(KernelOp kernel) {
  auto count = kernel->getAttrOfType<mlir::IntegerAttr>(mostSiblingsAttrName);
  return count ? count.getInt() : 1;
}

/// In an emitted kernel's items and configuration: how many siblings the launch stands for.
inline SymInt getSiblingCountSymbol() { return SymInt::symbol("siblings", 1, 65535); }

} // namespace rushlight::core
