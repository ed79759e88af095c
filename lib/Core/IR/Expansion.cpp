#include "rushlight/Core/Expansion.h"

#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;

namespace {
struct ExpansionFinder {
  bool visit(mlir::OpOperand &use, const Indices &indices) {
    mlir::Operation *op = use.get().getDefiningOp();
    llvm::ArrayRef<SymInt> sizes = getTensorType(use.get()).getSizes();
    if (--opsLeft < 0 || !op || isTangled(indices, sizes))
      return false;
    if (isView(op))
      return visit(op->getOpOperand(0), getViewedIndices(op, indices));
    bool isStored = loadTimeValues.contains(use.get());
    if (mlir::isa<CastOp, MapOp>(op) && (isFree(op) || !isStored)) {
      found.steps.push_back(op);
      return llvm::all_of(op->getOpOperands(),
                          [&](mlir::OpOperand &own) { return visit(own, indices); });
    }
    found.reads.push_back({&use, linearize(indices, sizes)});
    return isStored;
  }

  const llvm::DenseSet<mlir::Value> &loadTimeValues;
  Expansion found{};
  /// More than the views and arithmetic of any block format.
  int opsLeft = 64;
};
} // namespace

std::optional<Expansion> core::findExpansion(mlir::OpOperand &use, const Indices &indices,
                                             const llvm::DenseSet<mlir::Value> &loadTimeValues) {
  ExpansionFinder finder{loadTimeValues};
  return finder.visit(use, indices) ? std::optional(std::move(finder.found)) : std::nullopt;
}
