/// The *homes* of a value are the ranks on which it may be computed. The `place` pass notes them,
/// and the `split` pass reads them.
#pragma once

#include "rushlight/Core/Control.h"

#include "llvm/ADT/SmallBitVector.h"

namespace rushlight::core {

using RankSet = llvm::SmallBitVector;

/// On an op: the ranks that the program puts it on. Without it, any rank may compute it.
constexpr llvm::StringLiteral homesAttrName = "core.homes";

/// The rank that holds an argument, or the homes of an op.
RankSet getHomes(mlir::Value value, int rankCount);

/// The rank from which `wanting` gets a value: itself if it is one of the homes, else the first.
inline int findSource(const RankSet &homes, int wanting) {
  return homes[wanting] ? wanting : homes.find_first();
}

} // namespace rushlight::core
