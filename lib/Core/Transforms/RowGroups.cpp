#include "RowGroups.h"

#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Expansion.h"

#include "mlir/IR/IRMapping.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;
using mlir::func::FuncOp;

SymInt core::countMatrices(Value matrices) {
  return product(getTensorType(matrices).getSizes().drop_back(2));
}

bool core::isAscending(Value indices) {
  auto scan = skipAliases(indices).getDefiningOp<ScanOp>();
  return scan && scan.getCombiner() == Combiner::Max && scan.getType().getRank() == 1;
}

Value BatchBuilder::reshape(Value value, const Shape &sizes) {
  TensorType type = getTensorType(value).with(sizes);
  return type == value.getType() ? value : ReshapeOp::create(*this, type, value);
}

Value BatchBuilder::cast(Value value, DType dtype) {
  TensorType type = getTensorType(value).with(dtype);
  return type == value.getType() ? value : CastOp::create(*this, type, value);
}

Value BatchBuilder::fill(TensorType type, uint64_t bits) {
  Value one = ConstantOp::create(*this, type.with(Shape()), bits);
  return BroadcastOp::create(*this, type, reshape(one, Shape(type.getRank(), 1)));
}

/// An undefined tensor would be cleared first, and be merged with others of its type and then
/// copied. One that has a corner of `source` inserted is neither.
Value BatchBuilder::allocate(TensorType type, Value source) {
  Shape corner, starts(type.getRank(), 0);
  for (auto [size, available] : llvm::zip(type.getSizes(), getSizes(source)))
    corner.push_back(min(min(size, available), 1));
  Value part = SliceOp::create(*this, getTensorType(source).with(corner), source, starts,
                               Shape(starts.size(), 1));
  return replace(UndefinedOp::create(*this, type), 0, cast(part, type.getDType()));
}

Value BatchBuilder::transpose(Value matrices) {
  return PermuteOp::create(*this, matrices, llvm::ArrayRef<int64_t>{0, 2, 1});
}

Value BatchBuilder::mergeBatch(Value matrices) {
  Shape sizes = getSizes(matrices);
  return reshape(matrices, {countMatrices(matrices), sizes.end()[-2], sizes.back()});
}

Value BatchBuilder::slice(Value value, SymInt start, SymInt count) {
  Shape sizes = getSizes(value), starts(sizes.size(), 0);
  sizes[0] = count;
  starts[0] = start;
  return SliceOp::create(*this, getTensorType(value).with(sizes), value, starts,
                         Shape(sizes.size(), 1));
}

Value BatchBuilder::replace(Value target, SymInt start, Value update) {
  Shape starts(getTensorType(target).getRank(), 0);
  starts[0] = start;
  return InsertOp::create(*this, target.getType(), target, update, starts, Shape(starts.size(), 1));
}

Value BatchBuilder::gather(Value value, Value order) {
  return GatherOp::create(*this, getTensorType(value), value, order);
}

Value BatchBuilder::multiply(MatmulOp like, Value lhs, Value rhs) {
  return MatmulOp::create(*this, like.getType().with({1, getSizes(lhs)[1], getSizes(rhs)[2]}), lhs,
                          rhs, mlir::Attribute(), like.getExcessPrecision());
}

RowGroups::RowGroups(BatchBuilder &builder, Value indices, SymInt groupCount)
    : builder(builder),
      type(getTensorType(indices).with(getTensorType(indices).getElementCount())) {
  sorted = builder.reshape(indices, type.getShape());
  if (!isAscending(indices)) {
    order = SortOp::create(builder, type, sorted);
    sorted = builder.gather(sorted, order);
  }
  Value zeros = builder.fill(type.with(groupCount), 0);
  sizes = ScatterOp::create(builder, zeros.getType(), Combiner::Sum, zeros, builder.fill(type, 1),
                            sorted);
}

Value RowGroups::sort(Value items) { return order ? builder.gather(items, order) : items; }

Value RowGroups::unsort(Value items) {
  if (!order)
    return items;
  Value places = builder.fill(type, 0);
  return builder.gather(items, ScatterOp::create(builder, type, Combiner::Replace, places,
                                                 IotaOp::create(builder, type), order));
}

RowGroupLoops::RowGroupLoops(mlir::ModuleOp module) : functions(module) {
  module.walk([&](Operation *op) {
    for (SymInt symbol : getDefinedSymbols(op))
      while (usesDefinedSymbol(symbol, symbolCount))
        ++symbolCount;
  });
}

void RowGroupLoops::enter(FuncOp function) {
  caller = function;
  constants.clear();
  llvm::DenseSet<Value> loadTimeValues = findLoadTimeValues(function.front());
  for (Operation &op : function.front())
    if (op.getNumResults() == 1 && !mlir::isa<GuardOp>(op) &&
        (loadTimeValues.contains(op.getResult(0)) || isFree(&op) || mlir::isa<MapOp, CastOp>(op) ||
         isLookup(&op)) &&
        llvm::all_of(op.getOperands(), [&](Value value) { return constants.contains(value); }))
      constants.insert(op.getResult(0));
}

Value RowGroupLoops::create(BatchBuilder &builder, const RowGroups &groups, Value initial,
                            Body emitTrip) {
  auto body = FuncOp::create(builder.getLoc(), "rushlight.group", builder.getFunctionType({}, {}));
  body.setPrivate();
  functions.insert(body, std::next(caller->getIterator()));
  mlir::Block *block = body.addEntryBlock();
  BatchBuilder inside(builder.getLoc(), block, block->end());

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
  Trip trip{.start = makeDefinedSymbol(symbolCount++, {0, mostItems}), .bringIn = bringIn};
  trip.group = read(groups.sorted, trip.start, {0, getSizes(groups.sizes)[0].getRange().max - 1});
  trip.count = read(groups.sizes, trip.group, {1, mostItems});
  mlir::func::ReturnOp::create(inside, emitTrip(inside, trip, carried));
  body.setType(builder.getFunctionType(block->getArgumentTypes(), initial.getType()));
  setIntegers(body, trip.start + trip.count);
  return LoopOp::create(builder, initial.getType(), (trip.start < items).asInt(), body.getSymName(),
                        inputs, Shape{trip.start}, Shape{0})
      .getResult(0);
}
