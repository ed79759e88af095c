/// Batches of products in which indices choose the matrices, as in a mixture of experts.
///
/// The rows that have the same index are a group. With the rows in the order of their indices, a
/// loop runs one ordinary matmul for each group that is not empty. So no matrix is copied, each is
/// read once, and those that no row chose are not read at all.
#include "UniqueOps.h"
#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Control.h"
#include "rushlight/Core/Indexing.h"
#include "rushlight/Core/PassSupport.h"
#include "rushlight/Core/Passes.h"

#include "mlir/IR/Builders.h"
#include "mlir/IR/IRMapping.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;

/// A trip of the loop costs about as much as copying this many elements.
static constexpr int64_t elementsPerTrip = 4096;

static Shape getSizes(Value tensor) { return getTensorType(tensor).getShape(); }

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

static SymInt countMatrices(Value matrices) {
  return product(getTensorType(matrices).getSizes().drop_back(2));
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
class Builder : public mlir::ImplicitLocOpBuilder {
public:
  using ImplicitLocOpBuilder::ImplicitLocOpBuilder;

  Value reshape(Value value, const Shape &sizes) {
    TensorType type = getTensorType(value).with(sizes);
    return type == value.getType() ? value : ReshapeOp::create(*this, type, value);
  }
  /// Of a tensor of rank 3.
  Value transpose(Value matrices) {
    return PermuteOp::create(*this, matrices, llvm::ArrayRef<int64_t>{0, 2, 1});
  }
  /// Gives [batch..., m, n] a single batch axis.
  Value mergeBatch(Value matrices) {
    Shape sizes = getSizes(matrices);
    return reshape(matrices, {countMatrices(matrices), sizes.end()[-2], sizes.back()});
  }
  /// A part of the first axis.
  Value slice(Value value, SymInt start, SymInt count) {
    Shape sizes = getSizes(value), starts(sizes.size(), 0);
    sizes[0] = count;
    starts[0] = start;
    return SliceOp::create(*this, getTensorType(value).with(sizes), value, starts,
                           Shape(sizes.size(), 1));
  }
  /// Replaces the part of the first axis that begins at `start`.
  Value replace(Value target, SymInt start, Value update) {
    Shape starts(getTensorType(target).getRank(), 0);
    starts[0] = start;
    return InsertOp::create(*this, target.getType(), target, update, starts,
                            Shape(starts.size(), 1));
  }
  Value gather(Value value, Value order) {
    return GatherOp::create(*this, getTensorType(value), value, order);
  }
  /// Of tensors of rank 3, with one matrix each.
  Value multiply(MatmulOp like, Value lhs, Value rhs) {
    return MatmulOp::create(*this, like.getType().with({1, getSizes(lhs)[1], getSizes(rhs)[2]}),
                            lhs, rhs, mlir::Attribute(), like.getExcessPrecision());
  }
};

/// The items of a batch, sorted by their indices.
class Groups {
public:
  Groups(Builder &builder, Value indices, SymInt groupCount)
      : builder(builder),
        type(getTensorType(indices).with(getTensorType(indices).getElementCount())) {
    sorted = builder.reshape(indices, type.getShape());
    if (!isAscending(indices)) {
      order = SortOp::create(builder, type, sorted);
      sorted = builder.gather(sorted, order);
    }
    sizes = ScatterOp::create(builder, type.with(groupCount), Combiner::Sum, fill(0, groupCount),
                              fill(1, type.getElementCount()), sorted);
  }

  Value sort(Value items) { return order ? builder.gather(items, order) : items; }
  Value unsort(Value items) {
    if (!order)
      return items;
    return builder.gather(items, ScatterOp::create(builder, type, Combiner::Replace,
                                                   UndefinedOp::create(builder, type),
                                                   IotaOp::create(builder, type), order));
  }

  /// The group of each item, and the number of items in each group.
  Value sorted, sizes;

private:
  static bool isAscending(Value indices) {
    auto scan = skipAliases(indices).getDefiningOp<ScanOp>();
    return scan && scan.getCombiner() == Combiner::Max && scan.getType().getRank() == 1;
  }

  Value fill(int64_t value, SymInt count) {
    Value one = builder.reshape(ConstantOp::create(builder, type.with(Shape()), value), {1});
    return BroadcastOp::create(builder, type.with(count), one);
  }

  Builder &builder;
  TensorType type;
  /// Null if the items were in order already.
  Value order;
};

/// One trip of the loop: the number of its group, and which of the sorted items are in it.
struct Trip {
  SymInt group, start, count;
};

class Grouper {
public:
  explicit Grouper(mlir::ModuleOp module) : functions(module) {
    module.walk([&](Operation *op) {
      for (SymInt symbol : getDefinedSymbols(op))
        while (usesDefinedSymbol(symbol, symbolCount))
          ++symbolCount;
    });
  }

  void run(FuncOp function) {
    findConstants(function.front());
    bool hasChanged = false;
    for (Operation &op : function.front()) {
      Builder builder(op.getLoc(), &op);
      Value grouped;
      if (auto matmul = mlir::dyn_cast<MatmulOp>(op))
        grouped = groupProducts(builder, matmul);
      else if (auto scatter = mlir::dyn_cast<ScatterOp>(op))
        grouped = groupSums(builder, scatter);
      if (grouped)
        op.getResult(0).replaceAllUsesWith(builder.reshape(grouped, getSizes(op.getResult(0))));
      hasChanged |= grouped != nullptr;
    }
    if (hasChanged)
      dropDeadOps(function.front());
  }

private:
  /// Finds the constants that a body should compute for itself: weights, so that they can be
  /// packed, and elementwise work on them, which then shrinks to the one matrix that a trip takes.
  void findConstants(mlir::Block &block) {
    llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(block);
    constants.clear();
    for (Operation &op : block)
      if (op.getNumResults() == 1 && !mlir::isa<GuardOp>(op) &&
          (loadTimeValues.contains(op.getResult(0)) || isFree(&op) ||
           mlir::isa<MapOp, CastOp>(op)) &&
          llvm::all_of(op.getOperands(), [&](Value value) { return constants.contains(value); }))
        constants.insert(op.getResult(0));
  }

  /// `rows @ stack[indices]`, or `stack[indices] @ column`.
  Value groupProducts(Builder &builder, MatmulOp op) {
    if (op.isPacked() || op.getType().getElementCount() == 0)
      return {};
    if (std::optional<Choice> choice = findChoice(op.getRhs()))
      return multiplyGroups(builder, op, builder.mergeBatch(op.getLhs()), *choice,
                            op.getType().getSizes().back());
    std::optional<Choice> choice = findChoice(op.getLhs());
    if (!choice || op.getType().getSizes().back() != 1)
      return {};
    choice->isTransposed = !choice->isTransposed;
    return multiplyGroups(builder, op, builder.transpose(builder.mergeBatch(op.getRhs())), *choice,
                          op.getType().getSizes().end()[-2]);
  }

  Value multiplyGroups(Builder &builder, MatmulOp op, Value items, const Choice &choice,
                       SymInt columns) {
    SymInt matrices = getSizes(choice.stack)[0], rows = getSizes(items)[1],
           depth = getSizes(items)[2];
    Groups groups(builder, choice.indices, matrices);
    auto multiply = [&](Builder &inside, const Trip &trip, Value result, mlir::ValueRange inputs) {
      Value stack = choice.isTransposed
                        ? inside.transpose(inside.reshape(inputs[1], {matrices, columns, depth}))
                        : inside.reshape(inputs[1], {matrices, depth, columns});
      Value own = inside.reshape(inside.slice(inputs[0], trip.start, trip.count),
                                 {1, trip.count * rows, depth});
      Value products = inside.multiply(op, own, inside.slice(stack, trip.group, 1));
      return inside.replace(result, trip.start,
                            inside.reshape(products, {trip.count, rows, columns}));
    };
    Value result =
        UndefinedOp::create(builder, op.getType().with({getSizes(items)[0], rows, columns}));
    return groups.unsort(
        loopOverGroups(builder, groups, result, {groups.sort(items), choice.stack}, multiply));
  }

  /// `zeros[indices] += lhs @ rhs`, which is the gradient of the stack. The items of a group lie
  /// end to end along the depth of one matmul.
  Value groupSums(Builder &builder, ScatterOp op) {
    auto background = skipViews(op.getTarget()).getDefiningOp<ConstantOp>();
    if (op.getCombiner() != Combiner::Sum || op.getIndices().size() != 1 || !background ||
        background.getBits() != 0)
      return {};
    Value indices = op.getIndices()[0];
    std::optional<MatrixView> view = findMatrixView(op.getUpdate());
    auto matmul = view ? view->source.getDefiningOp<MatmulOp>() : nullptr;
    if (!matmul || matmul.isPacked() || op.getType().getRank() != 3 ||
        countMatrices(matmul) != getTensorType(indices).getElementCount() ||
        !repaysLoop(op.getTarget(), indices))
      return {};
    Shape sizes = getSizes(op);
    if (matmul.getType().getSizes().back() != sizes[view->isTransposed ? 1 : 2])
      return {};

    Groups groups(builder, indices, sizes[0]);
    Value first = groups.sort(builder.transpose(builder.mergeBatch(matmul.getLhs())));
    Value second = groups.sort(builder.mergeBatch(matmul.getRhs()));
    if (view->isTransposed)
      std::swap(first, second);
    auto sum = [&](Builder &inside, const Trip &trip, Value result, mlir::ValueRange inputs) {
      auto join = [&](Value items) {
        return inside.reshape(inside.slice(items, trip.start, trip.count),
                              {1, trip.count * getSizes(items)[1], getSizes(items)[2]});
      };
      Value lhs = inside.transpose(join(inputs[0]));
      return inside.replace(result, trip.group, inside.multiply(matmul, lhs, join(inputs[1])));
    };
    return loopOverGroups(builder, groups, op.getTarget(), {first, second}, sum);
  }

  /// Each trip gives the next value of the result, from the last one and from `operands`.
  Value loopOverGroups(
      Builder &builder, const Groups &groups, Value initial, llvm::ArrayRef<Value> operands,
      llvm::function_ref<Value(Builder &, const Trip &, Value, mlir::ValueRange)> emitTrip) {
    auto body =
        FuncOp::create(builder.getLoc(), "rushlight.group", builder.getFunctionType({}, {}));
    body.setPrivate();
    functions.insert(body, std::next(builder.getInsertionBlock()->getParentOp()->getIterator()));
    mlir::Block *block = body.addEntryBlock();
    Builder inside(builder.getLoc(), block, block->end());

    llvm::SmallVector<Value> inputs;
    auto addInput = [&](Value value) {
      inputs.push_back(value);
      return block->addArgument(value.getType(), value.getLoc());
    };
    Value carried = addInput(initial);
    // A view that was passed in would have to be copied first.
    mlir::IRMapping copies;
    std::function<Value(Value)> bringIn = [&](Value value) {
      Operation *op = value.getDefiningOp();
      if (!copies.contains(value) && (isFree(op) || constants.contains(value))) {
        llvm::for_each(op->getOperands(), bringIn);
        inside.clone(*op, copies);
      } else if (!copies.contains(value)) {
        copies.map(value, addInput(value));
      }
      return copies.lookup(value);
    };
    auto read = [&](Value table, SymInt index, Range range) {
      SymInt symbol = makeDefinedSymbol(symbolCount++, range);
      ReadOp::create(inside, symbol, inside.reshape(inside.slice(bringIn(table), index, 1), {}));
      return symbol;
    };

    SymInt items = getSizes(groups.sorted)[0];
    int64_t mostItems = std::max<int64_t>(items.getRange().max, 1);
    Trip trip{.start = makeDefinedSymbol(symbolCount++, {0, mostItems})};
    trip.group = read(groups.sorted, trip.start, {0, getSizes(groups.sizes)[0].getRange().max - 1});
    trip.count = read(groups.sizes, trip.group, {1, mostItems});
    mlir::func::ReturnOp::create(
        inside, emitTrip(inside, trip, carried, llvm::map_to_vector(operands, bringIn)));
    body.setType(builder.getFunctionType(block->getArgumentTypes(), initial.getType()));
    setIntegers(body, trip.start + trip.count);
    return LoopOp::create(builder, initial.getType(), (trip.start < items).asInt(),
                          body.getSymName(), inputs, Shape{trip.start}, Shape{0})
        .getResult(0);
  }

  mlir::SymbolTable functions;
  /// The number of the next symbol to be defined.
  size_t symbolCount = 0;
  llvm::DenseSet<Value> constants;
};
} // namespace

std::unique_ptr<mlir::Pass> core::createGroupMatmulsPass() {
  return makePass("rushlight-group-matmuls", "Run one matmul for each matrix that indices choose",
                  [](mlir::ModuleOp module) {
                    Grouper grouper(module);
                    for (FuncOp function : llvm::to_vector(module.getOps<FuncOp>()))
                      grouper.run(function);
                  });
}
