#include "Fusion/Softmax.h"
#include "Positions.h"
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "llvm/ADT/TypeSwitch.h"

#include <unordered_set>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static bool isWholeSlice(llvm::ArrayRef<SymInt> starts, llvm::ArrayRef<SymInt> steps) {
  return llvm::all_of(starts, [](SymInt start) { return start == 0; }) &&
         llvm::all_of(steps, [](SymInt step) { return step == 1; });
}

/// The starts and steps of the slice that `second` picks from the one that `first` picks.
template <typename Op>
static std::pair<Shape, Shape> compose(Op first, Op second) {
  Shape starts, steps;
  for (auto [start, step, secondStart, secondStep] :
       llvm::zip(first.getStarts(), first.getSteps(), second.getStarts(), second.getSteps())) {
    starts.push_back(start + step * secondStart);
    steps.push_back(step * secondStep);
  }
  return {starts, steps};
}

/// The half-precision value that `value` widens, or null. Widening loses nothing.
static Value getWidenedHalf(Value value) {
  auto cast = value.getDefiningOp<CastOp>();
  return cast && cast.getType().getDType() == DType::F32 &&
                 isHalf(cast.getInput().getType().getDType())
             ? cast.getInput()
             : Value();
}

namespace {
/// Visits ops in order, so each sees operands that are already in their simplest form.
class Simplifier {
public:
  Simplifier(mlir::MLIRContext *context, const Limits::NarrowMatmuls &narrow)
      : builder(context), narrow(narrow) {}

  void run(mlir::Block &body) {
    std::unordered_set<SymInt> checked = {1};
    for (Operation &op : llvm::make_early_inc_range(body)) {
      if (auto check = mlir::dyn_cast<CheckOp>(op)) {
        if (!checked.insert(check.getCondition()).second)
          check.erase();
      } else if (op.getNumResults() == 1) {
        visit(&op);
      }
    }
    dropDeadOps(body);
  }

private:
  /// Returns what stands for the result of `op` from now on.
  Value visit(Operation *op) {
    mlir::OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPoint(op);
    Value result =
        llvm::TypeSwitch<Operation *, Value>(op)
            .Case<ReshapeOp, BroadcastOp, PermuteOp, SliceOp, BitcastOp, CastOp, InsertOp, ReduceOp,
                  MatmulOp, MapOp, GuardOp>([&](auto typed) { return fold(typed); })
            .Default(Value());
    if (!result && isView(op))
      result = widenAfterView(op);
    if (!result)
      result = unique.findOrAdd(op)->getResult(0);
    if (result != op->getResult(0)) {
      op->getResult(0).replaceAllUsesWith(result);
      op->erase();
    }
    return result;
  }

  template <typename Op, typename... Arguments>
  Value make(Operation *source, const Arguments &...arguments) {
    return visit(Op::create(builder, source->getLoc(), arguments...));
  }

  template <typename Op>
  static Value foldIdentity(Op op) {
    return op.getInput().getType() == op.getType() ? op.getInput() : Value();
  }

  template <typename Op>
  Value foldRepeat(Op op) {
    if (auto inner = op.getInput().template getDefiningOp<Op>())
      return make<Op>(op, op.getType(), inner.getInput());
    return foldIdentity(op);
  }

  Value fold(ReshapeOp op) { return foldRepeat(op); }
  Value fold(BroadcastOp op) { return foldRepeat(op); }

  Value fold(BitcastOp op) {
    if (op.getInput().getType().getDType() == op.getType().getDType())
      return make<ReshapeOp>(op, op.getType(), op.getInput());
    Value source = skipAliases(op.getInput());
    return source == op.getInput() ? Value() : make<BitcastOp>(op, op.getType(), source);
  }

  Value fold(PermuteOp op) {
    llvm::SmallVector<int64_t> order(op.getOrder());
    if (auto inner = op.getInput().getDefiningOp<PermuteOp>()) {
      for (int64_t &axis : order)
        axis = inner.getOrder()[axis];
      return make<PermuteOp>(op, inner.getInput(), order);
    }
    llvm::erase_if(order,
                   [&](int64_t axis) { return op.getInput().getType().getSizes()[axis] == 1; });
    return llvm::is_sorted(order) ? make<ReshapeOp>(op, op.getType(), op.getInput()) : Value();
  }

  Value fold(SliceOp op) {
    if (auto inner = op.getInput().getDefiningOp<SliceOp>()) {
      auto [starts, steps] = compose(inner, op);
      return make<SliceOp>(op, op.getType(), inner.getInput(), starts, steps);
    }
    if (Value part = findSlicedPart(op))
      return make<ReshapeOp>(op, op.getType(), part);
    return isWholeSlice(op.getStarts(), op.getSteps()) ? foldIdentity(op) : Value();
  }

  static Value fold(GuardOp op) {
    return decideCondition(op.getValid()).value_or(false) ? op.getInput() : Value();
  }

  Value fold(MapOp op) {
    Value first = op.getOperand(0);
    if (op.getKind() == MapKind::Select)
      if (std::optional<bool> condition = decideCondition(first))
        return op.getOperand(*condition ? 1 : 2);
    // PyTorch's exporters test each probability of attention for NaN. A test of the row leaves a
    // softmax that can run block by block.
    if (op.getKind() == MapKind::Equal && first == op.getOperand(1))
      if (Value factor = findSoftmaxFactor(first))
        return make<MapOp>(op, MapKind::Equal, mlir::ValueRange{factor, factor});
    return {};
  }

  Value fold(CastOp op) {
    if (Value half = getWidenedHalf(op.getInput()))
      return make<CastOp>(op, op.getType(), half);
    // Every dtype of more than a byte holds all integers of one byte.
    if (auto inner = op.getInput().getDefiningOp<CastOp>();
        inner && getByteSize(inner.getInput().getType().getDType()) == 1 &&
        !isMinifloat(inner.getInput().getType().getDType()) &&
        getByteSize(inner.getType().getDType()) > 1)
      return make<CastOp>(op, op.getType(), inner.getInput());
    return foldIdentity(op);
  }

  Value fold(InsertOp op) {
    // A slice that is put back with only a slice of its own changed.
    auto inner = op.getUpdate().getDefiningOp<InsertOp>();
    auto slice = inner ? inner.getTarget().getDefiningOp<SliceOp>() : nullptr;
    if (slice && inner->hasOneUse() && slice.getInput() == op.getTarget() &&
        slice.getStarts() == op.getStarts() && slice.getSteps() == op.getSteps()) {
      auto [starts, steps] = compose(op, inner);
      return make<InsertOp>(op, op.getType(), op.getTarget(), inner.getUpdate(), starts, steps);
    }
    if (op.getUpdate().getType().getElementCount() == 0)
      return op.getTarget();
    bool coversAll =
        op.getUpdate().getType() == op.getType() && isWholeSlice(op.getStarts(), op.getSteps());
    return coversAll ? op.getUpdate() : Value();
  }

  Value fold(ReduceOp op) {
    auto isUnit = [&](int64_t axis) { return op.getInput().getType().getSizes()[axis] == 1; };
    return llvm::all_of(op.getAxes(), isUnit) ? make<ReshapeOp>(op, op.getType(), op.getInput())
                                              : Value();
  }

  bool isTallAndNarrow(MatmulOp op) const {
    llvm::ArrayRef<SymInt> sizes = op.getType().getSizes();
    int64_t maxColumns = sizes.size() == 2 ? narrow.maxColumns : narrow.maxBatchedColumns;
    return !op.isPacked() && maxColumns > 0 && (sizes.back() <= maxColumns).isTrue() &&
           sizes.end()[-2].getRange().max >= narrow.minRows;
  }

  /// It would fill one place of a tile, and be one item of work. A reduction can be split.
  bool isLongDotProduct(MatmulOp op) const {
    constexpr int64_t minDepth = 1 << 12;
    return !op.isPacked() && narrow.maxColumns > 0 && op.getType().getElementCount() == 1 &&
           op.getLhs().getType().getSizes().back().getRange().max >= minDepth;
  }

  Value sumProducts(MatmulOp op) {
    TensorType type = op.getType().with({op.getLhs().getType().getSizes().back()});
    auto factors = llvm::map_to_vector(op->getOperands(), [&](Value operand) {
      Value flat = make<ReshapeOp>(op, type.with(getTensorType(operand).getDType()), operand);
      return make<CastOp>(op, type, flat);
    });
    Value sum = make<ReduceOp>(op, type.with(Shape()), Combiner::Sum,
                               make<MapOp>(op, MapKind::Mul, factors), llvm::ArrayRef<int64_t>{0});
    return make<ReshapeOp>(op, op.getType(), sum);
  }

  static Shape getTransposedSizes(Value matrices) {
    Shape sizes = getTensorType(matrices).getShape();
    std::swap(sizes.back(), sizes.end()[-2]);
    return sizes;
  }

  Value transpose(Operation *source, Value matrices) {
    auto order = llvm::to_vector(llvm::seq(getTensorType(matrices).getRank()));
    std::swap(order.back(), order.end()[-2]);
    return make<PermuteOp>(source, matrices, order);
  }

  /// A matmul widens its operands itself, which lets packed weights stay half-precision.
  Value fold(MatmulOp op) {
    if (isLongDotProduct(op))
      return sumProducts(op);
    if (isTallAndNarrow(op))
      return transpose(op, make<MatmulOp>(op, op.getType().with(getTransposedSizes(op)),
                                          transpose(op, op.getRhs()), transpose(op, op.getLhs()),
                                          mlir::Attribute(), op.getExcessPrecision()));
    Value lhs = getWidenedHalf(op.getLhs()), rhs = getWidenedHalf(op.getRhs());
    if (!lhs && !rhs)
      return {};
    auto narrower = mlir::cast<MatmulOp>(builder.clone(*op));
    narrower->setOperands({lhs ? lhs : op.getLhs(), rhs ? rhs : op.getRhs()});
    return visit(narrower);
  }

  /// Moves a widening cast behind a view, next to the op that it serves.
  Value widenAfterView(Operation *view) {
    Value half = getWidenedHalf(view->getOperand(0));
    if (!half)
      return {};
    TensorType type = getTensorType(view->getResult(0));
    Operation *ofHalf = builder.clone(*view);
    ofHalf->setOperand(0, half);
    ofHalf->getResult(0).setType(type.with(getTensorType(half).getDType()));
    return make<CastOp>(view, type, visit(ofHalf));
  }

  mlir::OpBuilder builder;
  Limits::NarrowMatmuls narrow;
  UniqueOps unique;
};
} // namespace

void core::simplify(mlir::Block &body, const Limits &limits) {
  Simplifier(body.getParent()->getContext(), limits.narrowMatmuls).run(body);
}

std::unique_ptr<mlir::Pass> core::createSimplifyPass(const Limits &limits) {
  return makePass("rushlight-simplify", "Fold views, merge equal ops and drop dead ones",
                  [=](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      simplify(function.front(), limits);
                  });
}

std::unique_ptr<mlir::Pass> core::createDropDeadOpsPass() {
  return makePass("rushlight-drop-dead-ops", "Drop the ops that nothing depends on",
                  [](mlir::ModuleOp module) {
                    for (auto function : module.getOps<mlir::func::FuncOp>())
                      dropDeadOps(function.front());
                  });
}
