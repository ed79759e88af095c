#include "Candidates.h"

#include "rushlight/Core/Analysis.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

namespace {
/// The last matmul that a value follows from, and what happens on the way.
struct Origin {
  MatmulOp matmul;
  bool isReduced = false, isExponential = false;
};

/// What it takes to compute an element from scratch.
struct Recipe {
  int64_t steps = 0;
  /// The size of the largest tensor that it reads.
  double readElements = 0;
  bool readsOnlyWeights = true;
};
} // namespace

static bool isAttention(Origin origin, MatmulOp second) {
  TensorType scores = origin.matmul.getType(), weights = second.getLhs().getType();
  SymInt keys = scores.getSizes().back();
  // Two linear layers around a norm would match too, but have no batch of right operands.
  return origin.isReduced && (origin.isExponential || weights.getRank() > 2) &&
         !origin.matmul.getPacked() && !second.getPacked() &&
         scores.getDType() == second.getType().getDType() && keys != 1 &&
         keys == weights.getSizes().back() && scores.getElementCount() == weights.getElementCount();
}

OpSet core::findAttentionCandidates(mlir::Block &body) {
  OpSet candidates;
  llvm::DenseMap<Value, Origin> origins;
  for (Operation &op : body) {
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op)) {
      if (Origin origin = origins.lookup(matmul.getLhs());
          origin.matmul && isAttention(origin, matmul))
        candidates.insert(matmul);
      origins[matmul] = {matmul};
    } else if (mlir::isa<MapOp, CastOp, ReduceOp, ReshapeOp, BroadcastOp>(op)) {
      Origin own;
      for (Value operand : op.getOperands()) {
        Origin other = origins.lookup(operand);
        if (other.matmul && (!own.matmul || own.matmul->isBeforeInBlock(other.matmul)))
          own = other;
        if (other.matmul == own.matmul)
          own = {own.matmul, own.isReduced || other.isReduced,
                 own.isExponential || other.isExponential};
      }
      auto map = mlir::dyn_cast<MapOp>(op);
      own.isReduced |= mlir::isa<ReduceOp>(op);
      own.isExponential |= map && map.getKind() == MapKind::Exp;
      origins[op.getResult(0)] = own;
    }
  }
  return candidates;
}

/// Takes a size that is only known at run time to be large.
static double estimateElements(Value value) {
  constexpr int64_t largeSize = 1024;
  double elements = 1;
  for (SymInt size : getTensorType(value).getSizes())
    elements *= size.getConstant().value_or(std::min(size.getRange().max, largeSize));
  return elements;
}

static Recipe read(Value tensor) {
  auto global = skipAliases(tensor).getDefiningOp<LoadGlobalOp>();
  return {0, estimateElements(tensor), global && !global.getIsState()};
}

OpSet core::findSpreadingOps(mlir::Block &body) {
  constexpr int64_t maxSteps = 10, minElements = 1 << 16, minGrowth = 16;
  OpSet spreading;
  llvm::DenseMap<Value, Recipe> recipes;
  for (Operation &op : body) {
    if (op.hasAttr(recomputedAttrName)) {
      spreading.insert(&op);
      continue;
    }
    auto map = mlir::dyn_cast<MapOp>(op);
    if (map ? isCostly(map.getKind()) : !isFree(&op) && !mlir::isa<CastOp>(op))
      continue;
    Recipe own{.steps = !isFree(&op)};
    for (Value operand : op.getOperands()) {
      Recipe other = recipes.lookup_or(operand, read(operand));
      own = {own.steps + other.steps, std::max(own.readElements, other.readElements),
             own.readsOnlyWeights && other.readsOnlyWeights};
    }
    if (!isFree(&op)) {
      double elements = estimateElements(op.getResult(0));
      // Work on weights alone was left in the call because its result is larger than they are.
      bool grows = own.readsOnlyWeights || elements >= own.readElements * minGrowth;
      if (own.steps > maxSteps || elements < minElements || !grows)
        continue;
      spreading.insert(&op);
    }
    recipes[op.getResult(0)] = own;
  }
  return spreading;
}
