/// The ranks on which each value may be computed, as `place` notes them for `split`.
#pragma once

#include "rushlight/Core/Control.h"

#include "llvm/ADT/SmallBitVector.h"

namespace rushlight::core {

using RankSet = llvm::SmallBitVector;

/// On an op: the ranks that the program puts it on. Without it, any rank may compute it.
constexpr llvm::StringLiteral homesAttrName = "core.homes";

/// The rank that holds an argument, or the homes of an op.
RankSet getHomes(mlir::Value value, int rankCount);

/// `wanting` itself if it is one of the homes.
inline int findSource(const RankSet &homes, int wanting) {
  return homes[wanting] ? wanting : homes.find_first();
}

} // namespace rushlight::core
