/// Computes only the part of a value that a slice or a gather goes on to use.
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/Builders.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// These bound the work of the analysis, and the depth of the recursion that rewrites.
static constexpr size_t maxParts = 4;
static constexpr int maxDepth = 1000;

namespace {
/// `count` indices along the middle axis of a tensor that is seen as [outer, extent, inner]. In
/// this form a part passes through any reshape unchanged.
struct Part {
  SymInt outer, extent, inner, count;
  /// The indices go from `start` by `step`, unless `indices` holds them.
  SymInt start, step;
  Value indices;
  bool operator==(const Part &) const = default;
};

/// Where a part lies in a shape: within `axis`, which shrinks to `size`.
struct Place {
  size_t axis;
  /// The same part, with `outer` and `inner` counting only within that axis.
  Part within;
  SymInt size;
};

/// The part of an operand that an op needs, and its sizes. None stands for the whole operand.
using OperandPart = std::optional<std::pair<Part, Shape>>;

/// What the readers of a value need of it.
struct Needs {
  bool isWhole = false;
  llvm::SmallVector<Part, 1> parts;
  int depth = 0;
};
} // namespace

/// Turns a part of one axis into a part of the whole tensor.
static Part spread(Part part, Value tensor, size_t axis) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(tensor).getSizes();
  part.outer = part.outer * product(sizes.take_front(axis));
  part.inner = part.inner * product(sizes.drop_front(axis + 1));
  return part;
}

/// Right if `divisor` is a factor of `size`. Unlike `floorDiv`, it also cancels a size that is read
/// from data, which only a check has shown not to be negative.
static SymInt cancel(SymInt size, SymInt divisor) {
  if (divisor.getRange().min >= 0)
    return floorDiv(size, divisor);
  Shape symbols = size.getSymbols();
  llvm::append_range(symbols, divisor.getSymbols());
  Shape standIns = getVariables(".s", Shape(symbols.size(), maxSize));
  auto replace = [](SymInt value, const Shape &from, const Shape &to) {
    return value.substitute(
        [&](SymInt symbol) { return to[llvm::find(from, symbol) - from.begin()]; });
  };
  return replace(floorDiv(replace(size, symbols, standIns), replace(divisor, symbols, standIns)),
                 standIns, symbols);
}

/// The inverse of `spread`. Gives nothing if the part lies across several axes.
static std::optional<Place> locate(const Part &part, Value tensor) {
  llvm::ArrayRef<SymInt> sizes = getTensorType(tensor).getSizes();
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    Part within = part;
    within.outer = cancel(part.outer, product(sizes.take_front(axis)));
    within.inner = cancel(part.inner, product(sizes.drop_front(axis + 1)));
    if (spread(within, tensor, axis) == part &&
        within.outer * part.extent * within.inner == sizes[axis])
      return Place{axis, within, within.outer * part.count * within.inner};
  }
  return std::nullopt;
}

/// The part of its first operand that `op` takes, if it is a slice of one axis or a gather.
static std::optional<Part> getTakenPart(Operation *op) {
  if (auto gather = mlir::dyn_cast<GatherOp>(op); gather && gather.getIndices().size() == 1) {
    Value indices = gather.getIndices()[0];
    return spread({1, gather.getInput().getType().getSizes()[0], 1,
                   getTensorType(indices).getElementCount(), 0, 0, indices},
                  gather.getInput(), 0);
  }
  auto slice = mlir::dyn_cast<SliceOp>(op);
  if (!slice)
    return std::nullopt;
  llvm::SmallVector<Part> parts;
  for (auto [axis, extent, count, start, step] :
       llvm::enumerate(slice.getInput().getType().getSizes(), slice.getType().getSizes(),
                       slice.getStarts(), slice.getSteps()))
    if (count != extent || start != 0 || step != 1)
      parts.push_back(spread({1, extent, 1, count, start, step}, slice.getInput(), axis));
  return parts.size() == 1 ? std::optional(parts[0]) : std::nullopt;
}

/// Whether a gather takes few enough rows to repay computing each of them, repeats included. If
/// both counts vary, their declared limits decide: the tokens whose logits are wanted have no
/// higher one than the tokens, while the edges of a graph do than its nodes.
static bool takesFew(const Part &part) {
  int64_t most = part.count.getRange().max;
  return (part.count * 2 <= part.extent).isTrue() ||
         (!part.count.isConstant() && most < maxSize && most <= part.extent.getRange().max &&
          part.extent.getRange().max < maxSize);
}

static Shape getNarrowedSizes(Value tensor, size_t axis, SymInt size) {
  Shape sizes = getTensorType(tensor).getShape();
  sizes[axis] = size;
  return sizes;
}

/// What `part` of the result depends on. The list is empty if `op` cannot compute that part alone.
static llvm::SmallVector<OperandPart> getOperandParts(Operation *op, const Part &part) {
  if (mlir::isa<ReshapeOp>(op))
    return {std::pair(part, Shape())};
  std::optional<Place> place = locate(part, op->getResult(0));
  if (!place || op->getNumOperands() == 0)
    return {};
  size_t axis = place->axis, rank = getTensorType(op->getResult(0)).getRank();
  auto along = [&](size_t operand, size_t operandAxis) -> OperandPart {
    Value tensor = op->getOperand(operand);
    return std::pair(spread(place->within, tensor, operandAxis),
                     getNarrowedSizes(tensor, operandAxis, place->size));
  };
  if (mlir::isa<MapOp, CastOp>(op))
    return llvm::SmallVector<OperandPart>(op->getNumOperands(), along(0, axis));
  if (auto permute = mlir::dyn_cast<PermuteOp>(op))
    return {along(0, permute.getOrder()[axis])};
  if (auto broadcast = mlir::dyn_cast<BroadcastOp>(op)) {
    SymInt size = broadcast.getInput().getType().getSizes()[axis];
    if (size == 1 || size == broadcast.getType().getSizes()[axis])
      return {size == 1 ? std::nullopt : along(0, axis)};
  }
  if (auto slice = mlir::dyn_cast<SliceOp>(op);
      slice && part.indices && slice.getStarts()[axis] == 0 && slice.getSteps()[axis] == 1 &&
      slice.getInput().getType().getSizes()[axis] == slice.getType().getSizes()[axis])
    return {along(0, axis)};
  if (auto reduce = mlir::dyn_cast<ReduceOp>(op)) {
    for (int64_t reduced : reduce.getAxes())
      axis += reduced <= axis;
    return {along(0, axis)};
  }
  if (auto matmul = mlir::dyn_cast<MatmulOp>(op); matmul && !matmul.isPacked())
    return {axis == rank - 1 ? std::nullopt : along(0, axis),
            axis == rank - 2 ? std::nullopt : along(1, axis)};
  return {};
}

namespace {
class Narrower {
public:
  explicit Narrower(mlir::Block &body)
      : builder(body.getParent()->getContext()), loadTimeValues(findLoadTimeValues(body)) {
    for (Operation &op : body) {
      auto isTable = [&](Value value) {
        return loadTimeValues.contains(value) || tables.contains(value);
      };
      if (op.getNumResults() == 1 &&
          (isFree(&op) || mlir::isa<MapOp, CastOp, MatmulOp>(op) || isLookup(&op)) &&
          llvm::all_of(op.getOperands(), isTable))
        tables.insert(op.getResult(0));
      if (mlir::isa<InsertOp, ScatterOp>(op))
        updated.insert(skipViews(op.getOperand(0)));
    }
    for (Operation &op : llvm::reverse(body))
      passNeedsOn(&op);
    for (Operation &op : llvm::make_early_inc_range(body))
      if (std::optional<Part> part = getTakenPart(&op);
          part && savesWork(op.getOperand(0), *part)) {
        builder.setInsertionPoint(&op);
        replacements.emplace_back(
            op.getResult(0),
            reshape(getPart(op.getOperand(0), *part), getTensorType(op.getResult(0)).getSizes()));
      }
    // Replacing comes last, since a part is identified by the value that holds its indices.
    for (auto [old, narrowed] : replacements)
      old.replaceAllUsesWith(narrowed);
    dropDeadOps(body);
  }

private:
  bool canNarrow(Operation *op, const Needs &own) {
    Value result = op->getResult(0);
    auto isUpdated = [&](Value operand) { return updated.contains(skipViews(operand)); };
    auto isWorthComputing = [&](const Part &part) {
      return !getOperandParts(op, part).empty() &&
             (!part.indices || tables.contains(result) || takesFew(part));
    };
    // The work moves down to where the part is taken, so it must not pass an in-place update.
    return !loadTimeValues.contains(result) && !isExpansionStep(op) && own.depth < maxDepth &&
           llvm::none_of(op->getOperands(), isUpdated) &&
           llvm::all_of(own.parts, isWorthComputing) &&
           (isFree(op) || (!own.isWhole && (own.parts.size() == 1 || tables.contains(result))));
  }

  void passNeedsOn(Operation *op) {
    Needs own = op->getNumResults() == 1 ? needs.lookup(op->getResult(0)) : Needs();
    if (!own.parts.empty() && canNarrow(op, own)) {
      narrowable[op] = own.parts;
      for (const Part &part : own.parts)
        for (auto [operand, needed] : llvm::zip(op->getOperands(), getOperandParts(op, part)))
          add(operand, needed ? std::optional(needed->first) : std::nullopt, own.depth + 1);
      if (!own.isWhole)
        return;
    }
    for (mlir::OpOperand &use : op->getOpOperands()) {
      bool takesPart = use.getOperandNumber() == 0 && !picksWeights(op);
      add(use.get(), takesPart ? getTakenPart(op) : std::nullopt, 0);
    }
  }

  /// Whether `op` picks a matmul's right operand from a constant stack, as for one expert. If the
  /// stack is quantised, it must stay whole to be packed.
  bool picksWeights(Operation *op) const {
    auto slice = mlir::dyn_cast<SliceOp>(op);
    auto isRightOperand = [](mlir::OpOperand &use) {
      return mlir::isa<MatmulOp>(use.getOwner()) && use.getOperandNumber() == 1;
    };
    return slice && llvm::all_of(op->getUses(), isRightOperand) && isBatchView(op) &&
           tables.contains(slice.getInput()) && !slice.getStarts()[0].isConstant();
  }

  void add(Value value, const std::optional<Part> &part, int depth) {
    Needs &own = needs[value];
    own.depth = std::max(own.depth, depth);
    if (part && llvm::is_contained(own.parts, *part))
      return;
    if (part && own.parts.size() < maxParts)
      own.parts.push_back(*part);
    else
      own.isWhole = true;
  }

  bool savesWork(Value value, const Part &part) {
    Operation *op = value.getDefiningOp();
    if (isIotaAt(value, part))
      return true;
    if (!llvm::is_contained(narrowable.lookup(op), part))
      return false;
    OperandPart first = getOperandParts(op, part)[0];
    // A free op saves work only through its operand, and a broadcast may need all of that. Even
    // so it spares a gather.
    return !isFree(op) ||
           (first ? savesWork(op->getOperand(0), first->first) : part.indices != nullptr);
  }

  /// Whether the part's elements are its own indices.
  static bool isIotaAt(Value value, const Part &part) {
    return value.getDefiningOp<IotaOp>() && part.indices && part.outer == 1 && part.inner == 1;
  }

  Value reshape(Value value, llvm::ArrayRef<SymInt> sizes) {
    return ReshapeOp::create(builder, value.getLoc(), getTensorType(value).with(sizes), value);
  }

  /// The elements of the part, in any shape.
  Value getPart(Value value, const Part &part) {
    for (auto &[known, result] : built[value])
      if (known == part)
        return result;
    Value result =
        savesWork(value, part) ? compute(value.getDefiningOp(), part) : take(value, part);
    built[value].emplace_back(part, result);
    return result;
  }

  Value compute(Operation *op, const Part &part) {
    if (mlir::isa<IotaOp>(op))
      return part.indices;
    if (mlir::isa<ReshapeOp>(op))
      return getPart(op->getOperand(0), part);
    llvm::SmallVector<Value> operands;
    for (auto [operand, needed] : llvm::zip(op->getOperands(), getOperandParts(op, part)))
      operands.push_back(needed ? reshape(getPart(operand, needed->first), needed->second)
                                : operand);
    Operation *narrowed = builder.clone(*op);
    narrowed->setOperands(operands);
    Value result = op->getResult(0);
    Place place = *locate(part, result);
    narrowed->getResult(0).setType(
        getTensorType(result).with(getNarrowedSizes(result, place.axis, place.size)));
    return narrowed->getResult(0);
  }

  Value take(Value value, const Part &part) {
    mlir::Location location = value.getLoc();
    TensorType type = getTensorType(value);
    Value whole = reshape(value, {part.outer, part.extent, part.inner});
    if (!part.indices)
      return SliceOp::create(builder, location, type.with({part.outer, part.count, part.inner}),
                             whole, Shape{0, part.start, 0}, Shape{1, part.step, 1});
    auto swap = [&](Value tensor) -> Value {
      return PermuteOp::create(builder, location, tensor, llvm::ArrayRef<int64_t>{1, 0, 2});
    };
    Value indices = reshape(part.indices, part.count), input = swap(whole);
    return swap(GatherOp::create(builder, location, type.with({part.count, part.outer, part.inner}),
                                 input, indices));
  }

  mlir::OpBuilder builder;
  llvm::DenseSet<Value> loadTimeValues;
  /// Values that are the same on every call, such as rotary tables. If one is too large to keep
  /// from load time, a gather from it computes just the rows that it takes.
  llvm::DenseSet<Value> tables;
  /// The values that an insert or a scatter may update in place.
  llvm::DenseSet<Value> updated;
  llvm::DenseMap<Value, Needs> needs;
  llvm::DenseMap<Operation *, llvm::SmallVector<Part, 1>> narrowable;
  llvm::DenseMap<Value, llvm::SmallVector<std::pair<Part, Value>, 1>> built;
  llvm::SmallVector<std::pair<Value, Value>> replacements;
};
} // namespace

std::unique_ptr<mlir::Pass> core::createNarrowPass() {
  return makePass("rushlight-narrow", "Compute only the parts of values that are used",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      Narrower{function.front()};
                  });
}
