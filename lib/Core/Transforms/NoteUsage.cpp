/// Notes how arguments and weights are used, so that random values can be made to suit them: an
/// integer that serves as an index gets a bound, and the right operand of a matmul its fan-in.
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static bool keepsValues(Operation *op) { return isView(op) || llvm::isa_and_present<CastOp>(op); }

static Value skipViewsAndCasts(Value value) {
  while (keepsValues(value.getDefiningOp()))
    value = value.getDefiningOp()->getOperand(0);
  return value;
}

/// The greatest element of an integer tensor that no input affects, where that is plain to see.
static std::optional<SymInt> getGreatestElement(Value value) {
  value = skipViewsAndCasts(value);
  if (auto constant = value.getDefiningOp<ConstantOp>())
    return int64_t(constant.getBits());
  if (auto size = value.getDefiningOp<SizeOp>())
    return size.getValue();
  if (auto iota = value.getDefiningOp<IotaOp>())
    return iota.getType().getSizes()[0] - 1;
  return std::nullopt;
}

/// The bound on an operand of `map` that keeps the result below `bound`.
static SymInt getOperandBound(MapOp map, size_t operand, SymInt bound) {
  if (map.getKind() != MapKind::Add && map.getKind() != MapKind::Mul)
    return bound;
  std::optional<SymInt> other = getGreatestElement(map.getInputs()[1 - operand]);
  // A negative index is wrapped by adding the size, which valid indices do not need.
  if (map.getKind() == MapKind::Add)
    return !other ? ceilDiv(bound, 2) : *other == bound ? bound : bound - max(*other, 0);
  return other ? floorDiv(bound, max(*other, 1)) : min(bound, 2);
}

namespace {
struct Usages {
  llvm::DenseMap<Value, SymInt> indexBounds, fanIns;

  explicit Usages(mlir::Block &body) {
    for (Operation &op : llvm::reverse(body)) {
      if (auto gather = mlir::dyn_cast<GatherOp>(op))
        limitIndices(gather.getIndices(), gather.getInput());
      else if (auto scatter = mlir::dyn_cast<ScatterOp>(op))
        limitIndices(scatter.getIndices(), scatter.getTarget());
      else if (auto matmul = mlir::dyn_cast<MatmulOp>(op))
        fanIns[skipViewsAndCasts(matmul.getRhs())] = matmul.getLhs().getType().getSizes().back();
      else if (auto convolution = mlir::dyn_cast<ConvolutionOp>(op))
        fanIns[skipViewsAndCasts(convolution.getWeight())] = convolution.getDepth();
      if (isControl(&op))
        inherit(&op);
      else if (op.getNumResults() == 1 && indexBounds.contains(op.getResult(0)))
        limitOperands(&op, indexBounds[op.getResult(0)]);
    }
  }

  void inherit(Operation *control) {
    for (mlir::func::FuncOp body : getBodies(control)) {
      Usages inner(body.front());
      for (auto [input, argument] : llvm::zip(control->getOperands(), body.getArguments())) {
        if (inner.indexBounds.contains(argument))
          limit(input, inner.indexBounds[argument]);
        if (inner.fanIns.contains(argument))
          fanIns[skipViewsAndCasts(input)] = inner.fanIns[argument];
      }
    }
  }

  void limitIndices(mlir::ValueRange indices, Value indexed) {
    for (auto [index, size] : llvm::zip(indices, getTensorType(indexed).getSizes()))
      limit(index, size);
  }

  void limitOperands(Operation *op, SymInt bound) {
    auto map = mlir::dyn_cast<MapOp>(op);
    // The indices of a gather or scatter come last, and do not flow into its result.
    size_t count = mlir::isa<GatherOp>(op)    ? 1
                   : mlir::isa<ScatterOp>(op) ? 2
                                              : op->getNumOperands();
    for (size_t operand = 0; operand < count; ++operand)
      limit(op->getOperand(operand), map ? getOperandBound(map, operand, bound) : bound);
  }

  void limit(Value value, SymInt bound) {
    if (!isInteger(getTensorType(value).getDType()))
      return;
    auto [entry, isNew] = indexBounds.try_emplace(value, bound);
    entry->second = min(entry->second, bound);
  }

  template <typename SetAttr>
  void note(Value value, SetAttr setAttr) {
    // A bound that is known only during the call is replaced by its least possible value.
    if (indexBounds.contains(value) && usesDefinedSymbol(indexBounds[value]))
      indexBounds[value] = indexBounds[value].getRange().min;
    if (indexBounds.contains(value))
      setAttr(indexBoundAttrName, SizeAttr::get(value.getContext(), max(indexBounds[value], 1)));
    if (fanIns.contains(value) && !usesDefinedSymbol(fanIns[value]))
      setAttr(fanInAttrName, SizeAttr::get(value.getContext(), fanIns[value]));
  }
};
} // namespace

static void noteUsage(mlir::ModuleOp module) {
  // All mentions of a weight get the same notes, so that they stay equal.
  llvm::DenseMap<mlir::StringAttr, mlir::NamedAttrList> weightNotes;
  for (auto function : module.getOps<mlir::func::FuncOp>()) {
    Usages usages(function.front());
    for (mlir::BlockArgument argument : function.getArguments())
      usages.note(argument, [&](llvm::StringRef name, SizeAttr value) {
        function.setArgAttr(argument.getArgNumber(), name, value);
      });
    for (WeightOp weight : function.getOps<WeightOp>())
      usages.note(weight, [&](llvm::StringRef name, SizeAttr value) {
        if (value.getValue().isConstant())
          weightNotes[weight.getKeyAttr()].set(name, value);
      });
  }
  module.walk([&](WeightOp weight) {
    for (mlir::NamedAttribute note : weightNotes[weight.getKeyAttr()])
      weight->setDiscardableAttr(note.getName(), note.getValue());
  });
}

std::unique_ptr<mlir::Pass> core::createNoteUsagePass() {
  return makePass("rushlight-note-usage", "Note which random values suit arguments and weights",
                  noteUsage);
}
