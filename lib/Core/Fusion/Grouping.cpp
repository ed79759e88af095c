#include "Grouping.h"

#include "GroupLoops.h"
#include "Hazards.h"
#include "Transforms/Guards.h"
#include "Transforms/MemoryOrder.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// This bounds the depth of the recursion that builds a kernel.
static constexpr int maxDepth = 400;

static constexpr int64_t never = std::numeric_limits<int64_t>::max();

namespace {
/// What is known before grouping starts. It is all empty if ops are not to be merged.
struct Findings {
  bool merge = false;
  Limits::Fusion limits;
  llvm::DenseMap<Operation *, Update> updates;
  /// The matmuls that may be the second of an attention kernel.
  AttentionCandidates attentions;
  OpSet cheapToRecompute, nearMemory, epilogues;
  /// The reduction, if any, that each value follows by elementwise steps.
  llvm::DenseMap<Value, ReduceOp> precedingReductions;
};

/// What the readers of a value ask of it.
struct Needs {
  std::vector<Demand> demands;
  /// The position of the first op that needs the whole value in memory.
  int64_t inMemoryAt = never;
};

class Grouper {
public:
  Grouper(mlir::Block &body, const Findings &findings)
      : body(body), findings(findings), hazards(body) {}

  Grouping run() && {
    for (Operation &op : llvm::reverse(body))
      place(&op);
    std::ranges::reverse(grouping.groups);
    return std::move(grouping);
  }

private:
  // Questions, which change nothing.
  int64_t getPosition(const Group &group) const { return hazards.getPosition(group.root); }
  bool canRecompute(Operation *op, const Needs &own) const;
  bool canReadInPlace(GatherOp op, const Needs &own) const;
  bool isBetterRecomputed(Operation *op, const Needs &own) const;
  ReduceOp findFreeReduction(Operation *op, const Group &group) const;
  std::optional<Applicant> findGroupToJoin(Operation *op, const Needs &own) const;
  bool canBeSibling(Operation *op, const Needs &own, const Group &group) const;

  // Changes to the groups, and to what is needed of the ops that are yet to be placed.
  void place(Operation *op);
  void recompute(Operation *op, const Needs &own);
  void readInPlace(GatherOp op, const Needs &own);
  bool joinAsSibling(Operation *op, const Needs &own);
  void startGroup(Operation *op);
  void demandOperands(Operation *op, Demand demand);
  void addDemand(Value value, Demand demand);
  void needInMemory(Value value, int64_t position);

  mlir::Block &body;
  const Findings &findings;
  const Hazards hazards;
  llvm::DenseMap<Value, Needs> needs;
  Grouping grouping;
};
} // namespace

/// Whether every reader of a cheap op can compute it for itself.
bool Grouper::canRecompute(Operation *op, const Needs &own) const {
  // A reshape is in memory as soon as its operand is.
  if (own.inMemoryAt != never && !mlir::isa<ReshapeOp>(op))
    return false;
  return llvm::all_of(own.demands, [&](const Demand &demand) {
    if (demand.depth > maxDepth)
      return false;
    if (isView(op) && isTangled(demand.indices, getTensorType(op->getResult(0)).getSizes()))
      return false;
    if (mlir::isa<IotaOp>(op))
      return demand.cover != Cover::Gathered;
    // A slice of a value that is about to be overwritten is cheaper to save than the value.
    return !mlir::isa<SliceOp>(op) || hazards.operandsSurviveUntil(op, demand.group->root);
  });
}

/// Whether only attention needs the gathered rows. It can read them where they lie, as in a paged
/// cache.
bool Grouper::canReadInPlace(GatherOp op, const Needs &own) const {
  llvm::ArrayRef<SymInt> row =
      op.getInput().getType().getSizes().drop_front(op.getIndices().size());
  auto isOperandOfAttention = [&](const Demand &demand) {
    return (demand.group->rows || demand.group->isRows) && demand.cover == Cover::Other &&
           hazards.operandsSurviveUntil(op, demand.group->root);
  };
  return own.inMemoryAt == never &&
         (product(row) >= findings.limits.minPagedRowElements).isTrue() &&
         llvm::all_of(own.demands, isOperandOfAttention);
}

/// Whether several kernels would compute `op` in passing from a tensor that is in memory anyway.
/// Storing it would add a pass over memory.
bool Grouper::isBetterRecomputed(Operation *op, const Needs &own) const {
  auto isInPassing = [&](const Demand &demand) {
    return demand.isComputable() && !demand.group->isRows &&
           hazards.operandsSurviveUntil(op, demand.group->root);
  };
  return own.demands.size() > 1 && findings.nearMemory.contains(op) &&
         llvm::all_of(own.demands, isInPassing) && canRecompute(op, own);
}

/// The reduction that `op` follows, unless a group before `group` is already known to need it.
ReduceOp Grouper::findFreeReduction(Operation *op, const Group &group) const {
  ReduceOp reduce = findings.precedingReductions.lookup(op->getResult(0));
  auto follows = [&](Value value) { return findings.precedingReductions.lookup(value) == reduce; };
  auto isEarlier = [&](const Demand &demand) {
    return getPosition(*demand.group) < getPosition(group);
  };
  // A norm's statistics are a few steps from their sums.
  constexpr int maxSteps = 8;
  for (int step = 0; reduce && op != reduce && step < maxSteps; ++step) {
    Value operand = *llvm::find_if(op->getOperands(), follows);
    if (auto known = needs.find(operand);
        known != needs.end() && llvm::any_of(known->second.demands, isEarlier))
      return nullptr;
    op = operand.getDefiningOp();
  }
  return reduce;
}

/// Only the first group that reads `op` comes into question, as the others run after it.
std::optional<Applicant> Grouper::findGroupToJoin(Operation *op, const Needs &own) const {
  if (!findings.merge || own.demands.empty() ||
      !mlir::isa<MapOp, CastOp, GuardOp, GatherOp, ReduceOp, MatmulOp, ConvolutionOp>(op))
    return std::nullopt;
  const Demand &first = *llvm::min_element(own.demands, [&](auto &lhs, auto &rhs) {
    return getPosition(*lhs.group) < getPosition(*rhs.group);
  });
  const Group &group = *first.group;

  bool isReadInTwoWays = llvm::any_of(own.demands, [&](const Demand &other) {
    return other.group->root == group.root && !other.isSameAs(first);
  });
  bool isFull = group.members.size() >= findings.limits.maxKernelOps || first.depth > maxDepth;
  bool runsTooLate =
      own.inMemoryAt <= getPosition(group) || !hazards.operandsSurviveUntil(op, group.root);
  if (!first.isComputable() || isReadInTwoWays || isFull || runsTooLate)
    return std::nullopt;

  // A guard must see all its elements. A kernel goes on after a fault, so the guard's must end
  // before any write that the caller would see.
  if (mlir::isa<GuardOp>(op) &&
      (first.cover != Cover::Exact || hazards.hasLastingWriteBetween(op, group.root)))
    return std::nullopt;

  Applicant applicant{.op = op,
                      .demand = first,
                      .isStored = own.demands.size() > 1 || own.inMemoryAt != never,
                      .precedingReduction = findFreeReduction(op, group)};
  // The matmul must store something, so it may as well be this, which the reduction then only
  // reads.
  if (applicant.isStored && findings.epilogues.contains(op) && !group.inner.empty() &&
      findings.precedingReductions.contains(group.root->getResult(0)))
    return std::nullopt;
  return fitsLoops(applicant) ? std::optional(applicant) : std::nullopt;
}

/// Whether `op` and the root of a later group follow from reductions that run in the same way, as
/// the sums in a norm's gradient do. They mostly read the same tensors, so one pass serves both.
bool Grouper::canBeSibling(Operation *op, const Needs &own, const Group &group) const {
  constexpr size_t maxSiblings = 3;
  ReduceOp ours = findings.precedingReductions.lookup(op->getResult(0));
  ReduceOp theirs = findings.precedingReductions.lookup(group.root->getResult(0));
  if (!ours || !theirs || isView(op) || isView(group.root) || group.hasProduct() ||
      group.siblings.size() >= maxSiblings || group.members.size() >= findings.limits.maxKernelOps)
    return false;
  auto readsLater = [&](const Demand &demand) {
    return getPosition(*demand.group) > getPosition(group);
  };
  auto getLongSizes = [](Operation *each) {
    return llvm::filter_to_vector(getTensorType(each->getResult(0)).getSizes(),
                                  [](SymInt size) { return size != 1; });
  };
  return own.inMemoryAt > getPosition(group) && llvm::all_of(own.demands, readsLater) &&
         hazards.operandsSurviveUntil(op, group.root) &&
         getLongSizes(op) == getLongSizes(group.root) &&
         getUnusedAxes(group.inner, group.rootIndices) == group.inner &&
         ours.getInput().getType().getSizes() == theirs.getInput().getType().getSizes() &&
         ours.getAxes() == theirs.getAxes() &&
         findMemoryOrder(ours.getInput()) == findMemoryOrder(theirs.getInput());
}

/// All the readers of `op` have been placed, so its needs are known.
void Grouper::place(Operation *op) {
  if (op->getNumResults() == 0 || hasEffects(op)) {
    for (Value operand : op->getOperands())
      needInMemory(operand, hazards.getPosition(op));
    return;
  }
  Needs own = std::move(needs[op->getResult(0)]);
  needs.erase(op->getResult(0));
  bool isUsed = !own.demands.empty() || own.inMemoryAt != never || isRequired(op);
  if (!isUsed || mlir::isa<WeightOp, LiteralOp, LoadGlobalOp>(op))
    return;

  if (auto bitcast = mlir::dyn_cast<BitcastOp>(op)) {
    // A bitcast only renames memory, so its operand must be stored before the first reader runs.
    for (const Demand &demand : own.demands)
      needInMemory(bitcast.getInput(), getPosition(*demand.group));
    needInMemory(bitcast.getInput(), own.inMemoryAt);
  } else if (isFree(op) || findings.cheapToRecompute.contains(op)) {
    if (canRecompute(op, own))
      recompute(op, own);
    else
      startGroup(op);
  } else if (auto gather = mlir::dyn_cast<GatherOp>(op); gather && canReadInPlace(gather, own)) {
    readInPlace(gather, own);
  } else if (isBetterRecomputed(op, own)) {
    recompute(op, own);
  } else if (std::optional<Applicant> applicant = findGroupToJoin(op, own)) {
    addToGroup(*applicant);
    demandOperands(op, applicant->demand);
  } else if (!joinAsSibling(op, own)) {
    startGroup(op);
  }
}

void Grouper::recompute(Operation *op, const Needs &own) {
  grouping.recomputed.insert(op);
  if (auto reshape = mlir::dyn_cast<ReshapeOp>(op))
    needInMemory(reshape.getInput(), own.inMemoryAt);
  for (const Demand &demand : own.demands)
    demandOperands(op, demand);
}

void Grouper::readInPlace(GatherOp op, const Needs &own) {
  grouping.recomputed.insert(op);
  for (const Demand &demand : own.demands) {
    addDemand(op.getInput(), {demand.group, Cover::Gathered});
    for (Value indices : op.getIndices())
      needInMemory(indices, getPosition(*demand.group));
  }
}

bool Grouper::joinAsSibling(Operation *op, const Needs &own) {
  // The longer an op waits, the longer its operands live, and the colder they get.
  constexpr size_t searchedGroups = 4;
  for (const auto &group :
       llvm::reverse(llvm::ArrayRef(grouping.groups).take_back(searchedGroups))) {
    if (!canBeSibling(op, own, *group))
      continue;
    Demand demand{group.get(), Cover::Exact, getSiblingIndices(*group, op, group->rootIndices)};
    Applicant applicant{.op = op, .demand = demand, .isStored = true};
    if (!fitsLoops(applicant))
      continue;
    addToGroup(applicant);
    group->siblings.push_back(op);
    demandOperands(op, demand);
    return true;
  }
  return false;
}

void Grouper::startGroup(Operation *op) {
  Update update = findings.updates.lookup_or(op, Update{.writer = op});
  Group &group = *grouping.groups.emplace_back(createGroup(op, std::move(update)));
  if (Value updated = getUpdatedTensor(op); updated && !updated.getDefiningOp<UndefinedOp>())
    needInMemory(updated, getPosition(group));
  demandOperands(group.update.writer, {&group, Cover::Exact, group.rootIndices});
}

void Grouper::demandOperands(Operation *op, Demand demand) {
  ++demand.depth;
  Group &group = *demand.group;
  auto demandIndices = [&](mlir::ValueRange indices) {
    Demand leading = passToIndices(op, getTensorType(indices.front()).getRank(), demand);
    for (Value index : indices)
      addDemand(index, leading);
  };
  if (isView(op)) {
    addDemand(op->getOperand(0), passThroughView(op, demand));
  } else if (auto gather = mlir::dyn_cast<GatherOp>(op)) {
    addDemand(gather.getInput(),
              {.group = &group, .cover = Cover::Gathered, .depth = demand.depth});
    demandIndices(gather.getIndices());
  } else if (auto scatter = mlir::dyn_cast<ScatterOp>(op)) {
    addDemand(scatter.getUpdate(), demand);
    demandIndices(scatter.getIndices());
  } else if (auto insert = mlir::dyn_cast<InsertOp>(op)) {
    addDemand(insert.getUpdate(), demand);
  } else if (auto reduce = mlir::dyn_cast<ReduceOp>(op)) {
    addDemand(reduce.getInput(), passThroughReduction(reduce, demand));
  } else if (findings.attentions.contains(op) && !group.isRows) {
    auto matmul = mlir::cast<MatmulOp>(op);
    group.softmax = findings.attentions.lookup(op);
    group.rows = createRowsGroup(group.root, matmul);
    addDemand(matmul.getLhs(), {group.rows.get(), Cover::Exact, group.rows->rootIndices});
    addDemand(matmul.getRhs(), {&group, Cover::Other});
  } else {
    // A template reads its operands in an order of its own, and more than once.
    if (mlir::isa<MatmulOp, ConvolutionOp, PackOp>(op))
      demand = {&group, Cover::Other};
    for (Value operand : op->getOperands())
      addDemand(operand, demand);
  }
}

void Grouper::addDemand(Value value, Demand demand) {
  if (demand.indices.empty())
    demand.indices = getVariables(".i", getTensorType(value).getSizes());
  // Demands of one group mostly arrive together, and a repeat that is missed only costs fusion.
  constexpr size_t searchedForRepeats = 16;
  std::vector<Demand> &demands = needs[value].demands;
  for (Demand &known : llvm::MutableArrayRef(demands).take_back(searchedForRepeats))
    if (known.isSameAs(demand)) {
      if (demand.depth > known.depth) {
        known.depth = demand.depth;
        known.indices = std::move(demand.indices);
      }
      return;
    }
  demands.push_back(std::move(demand));
}

void Grouper::needInMemory(Value value, int64_t position) {
  int64_t &first = needs[value].inMemoryAt;
  first = std::min(first, position);
}

static llvm::DenseMap<Value, ReduceOp> findPrecedingReductions(mlir::Block &body) {
  llvm::DenseMap<Value, ReduceOp> reductions;
  for (Operation &op : body)
    if (auto reduce = mlir::dyn_cast<ReduceOp>(op))
      reductions[reduce] = reduce;
    else if (mlir::isa<MapOp, CastOp, ReshapeOp>(op))
      for (Value operand : op.getOperands())
        if (ReduceOp found = reductions.lookup(operand))
          reductions[op.getResult(0)] = found;
  return reductions;
}

/// Whether a group that was started as attention has failed to take in the matmul of its scores.
static bool lacksScores(Group &group) {
  if (!group.rows)
    return false;
  MatmulOp scores = group.rows->matmul;
  return !scores || scores.getType().getDType() != group.matmul.getType().getDType();
}

Grouping core::groupOps(mlir::Block &body, const Limits::Fusion &limits, bool merge) {
  Findings findings;
  findings.limits = limits;
  findings.merge = merge;
  if (merge) {
    // This rewrites the block, so it comes before the analyses.
    findings.updates = gatherUpdates(body);
    findings.attentions = findAttentionCandidates(body);
    findings.cheapToRecompute = findCheapToRecompute(body, limits);
    OpSet masks = findPositionalMasks(body, findings.attentions, limits);
    // Attention skips the keys that are hidden, so the indices of its lookups are checked apart.
    for (GuardOp guard : body.getOps<GuardOp>())
      if (masks.erase(guard))
        masks.insert_range(detachGuard(guard));
    findings.cheapToRecompute.insert_range(masks);
    findings.nearMemory = findNearMemory(body, limits);
    findings.epilogues = findEpilogues(body);
    findings.precedingReductions = findPrecedingReductions(body);
  }
  // A candidate whose scores turn out to be needed elsewhere first is an ordinary matmul. That
  // changes the groups before it, so grouping starts again.
  while (true) {
    Grouping grouping = Grouper(body, findings).run();
    size_t candidateCount = findings.attentions.size();
    for (const std::unique_ptr<Group> &group : grouping.groups)
      if (lacksScores(*group))
        findings.attentions.erase(group->matmul);
    if (findings.attentions.size() == candidateCount)
      return grouping;
  }
}
