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
  bool isReduced = false;
  std::optional<Softmax> softmax;
};

/// What it takes to compute an element from scratch.
struct Recipe {
  int64_t steps = 0;
  /// The size of the largest tensor that it reads.
  double readElements = 0;
  bool readsOnlyWeights = true;
};
} // namespace

static bool isAttention(const Origin &origin, MatmulOp second) {
  MatmulOp first = origin.matmul;
  TensorType scores = first.getType(), weights = second.getLhs().getType();
  SymInt keys = scores.getSizes().back();
  // The template for attention has no dot products of bytes.
  if (getByteSize(first.getLhs().getType().getDType()) == 1 || getByteSize(weights.getDType()) == 1)
    return false;
  // Two linear layers around a norm would match too, but have no batch of right operands.
  return origin.isReduced && (origin.softmax || weights.getRank() > 2) && !first.isPacked() &&
         !second.isPacked() && scores.getDType() == second.getType().getDType() && keys != 1 &&
         keys == weights.getSizes().back() && scores.getElementCount() == weights.getElementCount();
}

AttentionCandidates core::findAttentionCandidates(mlir::Block &body) {
  AttentionCandidates candidates;
  llvm::DenseMap<Value, Origin> origins;
  for (Operation &op : body) {
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op)) {
      if (Origin origin = origins.lookup(matmul.getLhs());
          origin.matmul && isAttention(origin, matmul))
        candidates[matmul] = origin.softmax;
      origins[matmul] = {matmul};
    } else if (mlir::isa<MapOp, CastOp, ReduceOp, ReshapeOp, BroadcastOp>(op)) {
      Origin own;
      for (Value operand : op.getOperands()) {
        Origin other = origins.lookup(operand);
        if (other.matmul && (!own.matmul || own.matmul->isBeforeInBlock(other.matmul)))
          own = other;
        if (other.matmul == own.matmul)
          own = {own.matmul, own.isReduced || other.isReduced,
                 own.softmax ? own.softmax : other.softmax};
      }
      if (auto reduce = mlir::dyn_cast<ReduceOp>(op); reduce && own.matmul) {
        own.isReduced = true;
        if (std::optional<Softmax> softmax = Softmax::match(reduce))
          own.softmax = softmax;
      }
      origins[op.getResult(0)] = own;
    }
  }
  return candidates;
}

/// Takes each symbol to be large. A reshape must not change the estimate, or it would seem to
/// spread a little data over a large result.
static double estimateElements(Value value) {
  constexpr int64_t largeSize = 1024;
  auto guess = [&](SymInt symbol) {
    Range range = symbol.getRange();
    return std::clamp(largeSize, range.min, range.max);
  };
  double elements = 1;
  for (SymInt size : getTensorType(value).getSizes())
    elements *= size.isConstant() ? size.getConstantTerm()
                                  : std::max<int64_t>(size.substitute(guess).getConstantTerm(), 1);
  return elements;
}

static Recipe read(Value tensor) {
  auto global = skipAliases(tensor).getDefiningOp<LoadGlobalOp>();
  return {0, estimateElements(tensor), global && !global.getIsState()};
}

/// Whether `op` only scales a batch of transposed right operands, as PyTorch's exporters scale the
/// keys of attention. The matmul can do that as it reads them, and a store would transpose them.
static bool scalesKeys(MapOp op) {
  auto matmul = op->hasOneUse() ? mlir::dyn_cast<MatmulOp>(*op->user_begin()) : nullptr;
  return matmul && matmul.getRhs() == op && op.getKind() == MapKind::Mul &&
         op.getType().getRank() > 2 && op.getOperand(0).getDefiningOp<PermuteOp>() &&
         getTensorType(skipViews(op.getOperand(1))).getElementCount() == 1;
}

OpSet core::findCheapToRecompute(mlir::Block &body, const Limits::Fusion &limits) {
  OpSet cheap;
  llvm::DenseMap<Value, Recipe> recipes;
  for (Operation &op : body) {
    auto map = mlir::dyn_cast<MapOp>(op);
    if (op.hasAttr(recomputedAttrName) || (map && scalesKeys(map))) {
      cheap.insert(&op);
      continue;
    }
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
      bool grows =
          own.readsOnlyWeights || elements >= own.readElements * limits.minRecomputedGrowth;
      if (own.steps > limits.maxRecomputedSteps || elements < limits.minRecomputedElements ||
          !grows)
        continue;
      cheap.insert(&op);
    }
    recipes[op.getResult(0)] = own;
  }
  return cheap;
}

/// Whether an element costs little more to compute than to fetch. A lookup is so if it spreads a
/// far smaller table, as a bias by distance does.
static bool isCheapStep(Operation *op, const Limits::Fusion &limits) {
  if (auto map = mlir::dyn_cast<MapOp>(op))
    return !isCostly(map.getKind()) &&
           !llvm::is_contained({MapKind::Div, MapKind::Rem}, map.getKind());
  if (auto gather = mlir::dyn_cast<GatherOp>(op))
    return estimateElements(gather) >=
           std::max<double>(estimateElements(gather.getInput()) * limits.minRecomputedGrowth,
                            limits.minRecomputedElements);
  if (auto guard = mlir::dyn_cast<GuardOp>(op))
    return guard.getType().getDType() == DType::I64 &&
           llvm::count_if(guard.getType().getSizes(), [](SymInt size) { return size != 1; }) > 1 &&
           estimateElements(guard) >= limits.minRecomputedElements;
  return isFree(op) || mlir::isa<CastOp>(op);
}

/// The values that follow from iotas and from far smaller tensors in a few cheap steps.
static llvm::DenseSet<Value> findPositionalValues(mlir::Block &body, const Limits::Fusion &limits) {
  constexpr int64_t maxSteps = 24;
  llvm::DenseMap<Value, int64_t> steps;
  auto isSingle = [](Value operand) {
    return getTensorType(skipViews(operand)).getElementCount() == 1;
  };
  auto isSpread = [&](Value operand) {
    return !isSingle(operand) &&
           estimateElements(skipViews(operand)) * limits.minRecomputedGrowth <=
               estimateElements(operand);
  };
  auto isPositional = [&](Value operand) { return steps.contains(operand); };
  // What follows from few positions has been made a global already.
  auto isTable = [&](Value operand) {
    auto global = skipViews(operand).getDefiningOp<LoadGlobalOp>();
    return isSpread(operand) || (global && !global.getIsState() && !isSingle(operand));
  };
  auto fits = [&](Value each) { return isPositional(each) || isSingle(each) || isTable(each); };
  for (Operation &op : body) {
    auto operands = op.getOperands().drop_front(mlir::isa<GatherOp>(op) ? 1 : 0);
    if (!isCheapStep(&op, limits) || !llvm::all_of(operands, fits))
      continue;
    // Such a pair is what the queries and the keys each have, as their documents or blocks.
    bool joinsTables = llvm::count_if(operands, isTable) > 1 && llvm::any_of(operands, isSpread);
    if (!mlir::isa<IotaOp>(op) && !joinsTables && llvm::none_of(operands, isPositional))
      continue;
    // The steps to an index are shared by those that wrap it, and so must not count for each.
    int64_t own = !isFree(&op);
    if (!mlir::isa<GuardOp>(op))
      for (Value operand : operands)
        own += steps.lookup(operand);
    if (own <= maxSteps)
      steps[op.getResult(0)] = own;
  }
  return {llvm::from_range, llvm::make_first_range(steps)};
}

OpSet core::findPositionalMasks(mlir::Block &body, const AttentionCandidates &attentions,
                                const Limits::Fusion &limits) {
  OpSet found;
  if (attentions.empty())
    return found;
  llvm::DenseSet<Value> positional = findPositionalValues(body, limits), ofScores, ofOperands,
                        ofMasks;
  auto isConstant = [](Value value) { return skipViews(value).getDefiningOp<ConstantOp>(); };
  for (Operation &op : llvm::reverse(body)) {
    if (op.getNumResults() != 1)
      continue;
    Value result = op.getResult(0);
    auto map = mlir::dyn_cast<MapOp>(op);
    bool isScore = ofScores.contains(result), isOperand = ofOperands.contains(result);
    if (auto matmul = mlir::dyn_cast<MatmulOp>(op)) {
      if (attentions.contains(matmul))
        ofScores.insert(matmul.getLhs());
      if (attentions.contains(matmul) || isScore)
        ofOperands.insert(matmul.getRhs());
    } else if (positional.contains(result) && (isScore || ofMasks.contains(result))) {
      if (!isFree(&op))
        found.insert(&op);
      ofMasks.insert_range(op.getOperands().drop_front(mlir::isa<GatherOp>(op) ? 1 : 0));
    } else if (isScore && (isFree(&op) || mlir::isa<MapOp, CastOp, ReduceOp>(op))) {
      ofScores.insert_range(op.getOperands());
    } else if (isOperand && isFree(&op)) {
      ofOperands.insert_range(op.getOperands());
    } else if (isOperand && map && map.getKind() == MapKind::Select &&
               positional.contains(map.getOperand(0)) &&
               llvm::any_of(map.getInputs().drop_front(), isConstant)) {
      found.insert(map);
      ofMasks.insert(map.getOperand(0));
      ofOperands.insert_range(map.getInputs().drop_front());
    }
  }
  return found;
}

OpSet core::findNearMemory(mlir::Block &body, const Limits::Fusion &limits) {
  constexpr int maxSteps = 3;
  OpSet near;
  llvm::DenseMap<Value, int> steps;
  for (MapOp op : body.getOps<MapOp>()) {
    double elements = estimateElements(op);
    if (isCostly(op.getKind()) || elements < limits.minRecomputedElements)
      continue;
    llvm::SmallSetVector<Value, 2> large;
    bool isShared = false;
    for (Value source : op.getInputs()) {
      bool hasReaders = !source.hasOneUse();
      for (Operation *free = source.getDefiningOp(); isFree(free) && free->getNumOperands() > 0;
           free = source.getDefiningOp()) {
        source = free->getOperand(0);
        hasReaders |= !source.hasOneUse();
      }
      if (estimateElements(source) * limits.minRecomputedGrowth > elements) {
        large.insert(source);
        isShared = hasReaders || !source.getDefiningOp();
      }
    }
    int before = large.size() == 1 ? steps.lookup_or(large[0], isShared ? 0 : maxSteps) : maxSteps;
    if (before < maxSteps) {
      steps[op] = before + 1;
      near.insert(op);
    }
  }
  return near;
}

OpSet core::findEpilogues(mlir::Block &body) {
  OpSet epilogues;
  auto leadsOn = [&](Value operand) {
    Operation *source = operand.getDefiningOp();
    return operand.hasOneUse() &&
           (llvm::isa_and_present<MatmulOp, ConvolutionOp>(source) || epilogues.contains(source));
  };
  for (Operation &op : body)
    if (mlir::isa<MapOp, CastOp, ReshapeOp, PermuteOp>(op) &&
        llvm::any_of(op.getOperands(), leadsOn))
      epilogues.insert(&op);
  return epilogues;
}
