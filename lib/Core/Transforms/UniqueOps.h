#pragma once

#include "Guards.h"
#include "rushlight/Core/Control.h"

#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseSet.h"

namespace rushlight::core {

/// Remembers pure ops without regions, to find the first of several that compute the same.
class UniqueOps {
public:
  /// An earlier op that equals `op`, or else `op`, whose operands must then stay as they are.
  mlir::Operation *findOrAdd(mlir::Operation *op) { return *ops.insert(op).first; }

private:
  using Equivalence = mlir::OperationEquivalence;

  struct Info : llvm::DenseMapInfo<mlir::Operation *> {
    static unsigned getHashValue(mlir::Operation *op) {
      return Equivalence::computeHash(op, Equivalence::directHashValue,
                                      Equivalence::ignoreHashValue, Equivalence::IgnoreLocations);
    }
    static bool isEqual(mlir::Operation *lhs, mlir::Operation *rhs) {
      auto isMarker = [](mlir::Operation *op) {
        return op == getEmptyKey() || op == getTombstoneKey();
      };
      return lhs == rhs || (!isMarker(lhs) && !isMarker(rhs) &&
                            Equivalence::isEquivalentTo(lhs, rhs, Equivalence::IgnoreLocations));
    }
  };

  llvm::DenseSet<mlir::Operation *, Info> ops;
};

/// Erases the pure ops of `body` that nothing uses, other than required guards.
inline void dropDeadOps(mlir::Block &body) {
  for (mlir::Operation &op : llvm::make_early_inc_range(llvm::reverse(body)))
    if (op.getNumResults() > 0 && op.use_empty() && !hasEffects(&op) && !isRequired(&op))
      op.erase();
}

} // namespace rushlight::core
