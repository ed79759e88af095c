/// Batches of products in which indices choose the matrices, as in a mixture of experts.
///
/// The rows that have the same index are a group. With the rows in the order of their indices, a
/// loop runs one ordinary matmul for each group that is not empty. So no matrix is copied, each is
/// read once, and those that no row chose are not read at all.
#include "RowGroups.h"
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Indexing.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// A trip of the loop costs about as much as copying this many elements.
static constexpr int64_t elementsPerTrip = 4096;

/// Whether the loop is likely to cost less than copying a matrix of `stack` for each index.
static bool repaysLoop(Value stack, Value indices) {
  // Symbolic indices may turn out to be few, and then so are the trips.
  constexpr int64_t fewMatrices = 256;
  Shape sizes = getSizes(stack);
  SymInt matrices = sizes[0], elements = product(Shape(sizes.begin() + 1, sizes.end()));
  SymInt count = getTensorType(indices).getElementCount();
  if (count == 0 || matrices == 0 || elements == 0)
    return false;
  return !(elements < elementsPerTrip).isTrue() ||
         ((matrices <= fewMatrices).isTrue() &&
          !(count * elements < matrices * elementsPerTrip).isTrue());
}

namespace {
/// A value that has the matrices of another in the same order, perhaps each transposed.
struct MatrixView {
  Value source;
  bool isTransposed;
};

/// An operand of a matmul that takes a matrix from `stack` for each of `indices`.
struct Choice {
  Value stack, indices;
  /// Whether the stack holds the transposes of the operand's matrices.
  bool isTransposed;
};
} // namespace

static std::optional<MatrixView> findMatrixView(Value matrices) {
  Shape sizes = getSizes(matrices);
  if (sizes.size() < 2)
    return std::nullopt;
  Indices indices = getVariables(".i", sizes);
  auto [source, position] = findElement(matrices, indices);
  if (getTensorType(source).getElementCount() != product(sizes))
    return std::nullopt;
  for (bool isTransposed : {false, true}) {
    if (position == linearize(indices, sizes))
      return MatrixView{source, isTransposed};
    std::swap(indices.back(), indices.end()[-2]);
    std::swap(sizes.back(), sizes.end()[-2]);
  }
  return std::nullopt;
}

static std::optional<Choice> findChoice(Value operand) {
  std::optional<MatrixView> view = findMatrixView(operand);
  auto gather = view ? view->source.getDefiningOp<GatherOp>() : nullptr;
  if (!gather || gather.getIndices().size() != 1)
    return std::nullopt;
  Choice choice{gather.getInput(), gather.getIndices()[0], view->isTransposed};
  bool isVector = llvm::is_contained(getTensorType(operand).getSizes().take_back(2), 1);
  if (isVector || getTensorType(choice.indices).getElementCount() != countMatrices(operand) ||
      !repaysLoop(choice.stack, choice.indices))
    return std::nullopt;
  return choice;
}

namespace {
/// The elementwise steps that alone use a matmul's result. They go into the loop with it, where
/// they fuse into its kernel.
class Epilogue {
public:
  /// Without `mayTakeOperands`, it ends before a step that needs any other value.
  Epilogue(Value products, bool mayTakeOperands) : products(products) {
    for (Value value = products; value.hasOneUse();) {
      Operation *step = *value.user_begin();
      if (!mlir::isa<ReshapeOp, CastOp, MapOp>(step) ||
          (step->getNumOperands() > 1 && !mayTakeOperands) ||
          isComplex(getTensorType(step->getResult(0)).getDType()))
        break;
      steps.push_back(step);
      value = step->getResult(0);
    }
    while (!steps.empty() && isFree(steps.back()))
      steps.pop_back();
  }

  Value getResult() const { return steps.empty() ? products : steps.back()->getResult(0); }

  /// Repeats the steps on a part of the products. `getPart` gives that part of another operand.
  Value apply(BatchBuilder &builder, Value part, llvm::function_ref<Value(Value)> getPart) const {
    Value whole = products;
    for (Operation *step : steps) {
      if (!mlir::isa<ReshapeOp>(step)) {
        auto operands = llvm::map_to_vector(step->getOperands(), [&](Value operand) {
          return operand == whole ? part : getPart(operand);
        });
        Operation *copy = builder.clone(*step);
        copy->setOperands(operands);
        copy->getResult(0).setType(getTensorType(step->getResult(0)).with(getSizes(part)));
        part = copy->getResult(0);
      }
      whole = step->getResult(0);
    }
    return part;
  }

private:
  Value products;
  llvm::SmallVector<Operation *> steps;
};

} // namespace

/// `rows @ stack[indices]`, or `stack[indices] @ column`.
static void groupProducts(MatmulOp op, RowGroupLoops &loops) {
  if (op.isPacked() || op.getType().getElementCount() == 0)
    return;
  std::optional<Choice> choice = findChoice(op.getRhs());
  bool isSwapped = !choice && op.getType().getSizes().back() == 1;
  if (isSwapped)
    choice = findChoice(op.getLhs());
  if (!choice)
    return;
  Epilogue epilogue(op, isAscending(choice->indices));
  Value replaced = epilogue.getResult();
  BatchBuilder builder(op.getLoc(), replaced.getDefiningOp());
  Value items = isSwapped ? builder.transpose(builder.mergeBatch(op.getRhs()))
                          : builder.mergeBatch(op.getLhs());
  SymInt matrices = getSizes(choice->stack)[0], rows = getSizes(items)[1];
  SymInt depth = getSizes(items)[2], columns = op.getType().getSizes().end()[isSwapped ? -2 : -1];
  TensorType type = getTensorType(replaced).with({getSizes(items)[0], rows, columns});
  RowGroups groups(builder, choice->indices, matrices);
  items = groups.sort(items);

  auto multiply = [&](BatchBuilder &inside, const Trip &trip, Value result) {
    auto getPart = [&](Value whole, SymInt width) {
      Value all = inside.reshape(trip.bringIn(whole), {type.getSizes()[0], rows, width});
      return inside.reshape(inside.slice(all, trip.start, trip.count),
                            {1, trip.count * rows, width});
    };
    Value stack = trip.bringIn(choice->stack);
    stack = choice->isTransposed != isSwapped
                ? inside.transpose(inside.reshape(stack, {matrices, columns, depth}))
                : inside.reshape(stack, {matrices, depth, columns});
    Value own = getPart(items, depth);
    own = epilogue.apply(inside, inside.multiply(op, own, inside.slice(stack, trip.group, 1)),
                         [&](Value other) { return getPart(other, columns); });
    return inside.replace(result, trip.start, inside.reshape(own, {trip.count, rows, columns}));
  };
  Value result = loops.create(builder, groups, builder.allocate(type, items), multiply);
  replaced.replaceAllUsesWith(builder.reshape(groups.unsort(result), getSizes(replaced)));
}

/// `zeros[indices] += lhs @ rhs`, which is the gradient of the stack. The items of a group lie
/// end to end along the depth of one matmul.
static void groupSums(ScatterOp op, RowGroupLoops &loops) {
  auto background = skipViews(op.getTarget()).getDefiningOp<ConstantOp>();
  if (op.getCombiner() != Combiner::Sum || op.getIndices().size() != 1 || !background ||
      background.getBits() != 0)
    return;
  Value indices = op.getIndices()[0];
  std::optional<MatrixView> view = findMatrixView(op.getUpdate());
  auto matmul = view ? view->source.getDefiningOp<MatmulOp>() : nullptr;
  if (!matmul || matmul.isPacked() || op.getType().getRank() != 3 ||
      countMatrices(matmul) != getTensorType(indices).getElementCount() ||
      !repaysLoop(op.getTarget(), indices))
    return;
  Shape sizes = getSizes(op);
  if (matmul.getType().getSizes().back() != sizes[view->isTransposed ? 1 : 2])
    return;

  // Only a rounding is known to leave the zeros of the empty groups as they are.
  auto rounding = op->hasOneUse() ? mlir::dyn_cast<CastOp>(*op->user_begin()) : nullptr;
  Value replaced = rounding && isHalf(rounding.getType().getDType()) ? Value(rounding) : op;
  TensorType type = getTensorType(replaced);
  BatchBuilder builder(op.getLoc(), op);
  RowGroups groups(builder, indices, sizes[0]);
  Value first = groups.sort(builder.transpose(builder.mergeBatch(matmul.getLhs())));
  Value second = groups.sort(builder.mergeBatch(matmul.getRhs()));
  if (view->isTransposed)
    std::swap(first, second);
  auto sum = [&](BatchBuilder &inside, const Trip &trip, Value result) {
    auto join = [&](Value items) {
      return inside.reshape(inside.slice(trip.bringIn(items), trip.start, trip.count),
                            {1, trip.count * getSizes(items)[1], getSizes(items)[2]});
    };
    Value lhs = inside.transpose(join(first)), own = inside.multiply(matmul, lhs, join(second));
    return inside.replace(result, trip.group, inside.cast(own, type.getDType()));
  };
  replaced.replaceAllUsesWith(loops.create(builder, groups, builder.fill(type, 0), sum));
}

static void groupMatmuls(mlir::ModuleOp module) {
  RowGroupLoops loops(module);
  for (auto function : llvm::to_vector(module.getOps<mlir::func::FuncOp>())) {
    loops.enter(function);
    for (Operation &op : function.front())
      if (auto matmul = mlir::dyn_cast<MatmulOp>(op))
        groupProducts(matmul, loops);
      else if (auto scatter = mlir::dyn_cast<ScatterOp>(op))
        groupSums(scatter, loops);
    dropDeadOps(function.front());
  }
}

std::unique_ptr<mlir::Pass> core::createGroupMatmulsPass() {
  return makePass("rushlight-group-matmuls", "Run one matmul for each matrix that indices choose",
                  groupMatmuls);
}
