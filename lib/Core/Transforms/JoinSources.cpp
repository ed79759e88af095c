#include "rushlight/Core/Analysis.h"
#include "rushlight/Core/Concatenation.h"
#include "rushlight/Core/Expansion.h"

#include <map>

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

static Shape prepend(SymInt first, llvm::ArrayRef<SymInt> rest) {
  Shape all = {first};
  llvm::append_range(all, rest);
  return all;
}

/// Whether one op could give all `values` from stacks of their operands.
static bool areAlike(llvm::ArrayRef<Value> values) {
  using Equivalence = mlir::OperationEquivalence;
  Operation *first = values[0].getDefiningOp();
  if (!isView(first) && !isLookup(first) &&
      !llvm::isa_and_present<MapOp, CastOp, BitcastOp, InsertOp>(first))
    return false;
  return llvm::all_of(values, [&](Value value) {
    Operation *op = value.getDefiningOp();
    return op && llvm::equal(op->getOperandTypes(), first->getOperandTypes()) &&
           Equivalence::isEquivalentTo(op, first, Equivalence::ignoreValueEquivalence, nullptr,
                                       Equivalence::IgnoreLocations) &&
           (!isLookup(first) || op->getOperand(0) == first->getOperand(0));
  });
}

namespace {
class Stacker {
public:
  explicit Stacker(mlir::ImplicitLocOpBuilder &builder) : builder(builder) {}

  /// Values of one type, along a new first axis.
  Value stack(llvm::ArrayRef<Value> values) {
    std::vector<void *> key;
    for (Value value : values)
      key.push_back(value.getAsOpaquePointer());
    Value &known = stacks[key];
    if (!known)
      known = makeStack(values);
    return known;
  }

private:
  Value makeStack(llvm::ArrayRef<Value> values) {
    TensorType one = getTensorType(values[0]);
    TensorType type = one.with(prepend(int64_t(values.size()), one.getSizes()));
    auto unsqueeze = [&](Value value) -> Value {
      return ReshapeOp::create(builder, one.with(prepend(1, one.getSizes())), value);
    };
    if (values[0].getDefiningOp<UndefinedOp>() && llvm::all_equal(values))
      return UndefinedOp::create(builder, type);
    if (llvm::all_equal(values))
      return BroadcastOp::create(builder, type, unsqueeze(values[0]));
    // This bounds the recursion.
    constexpr int maxDepth = 256;
    if (depth == maxDepth || !areAlike(values))
      return Concatenation{0, llvm::map_to_vector(values, unsqueeze)}.join(builder);

    Operation *first = values[0].getDefiningOp();
    llvm::SmallVector<Value> operands(first->getOperands());
    ++depth;
    for (size_t number = isLookup(first) ? 1 : 0; number < operands.size(); ++number)
      operands[number] = stack(llvm::map_to_vector(
          values, [&](Value value) { return value.getDefiningOp()->getOperand(number); }));
    --depth;
    return repeat(first, type, operands);
  }

  Value repeat(Operation *op, TensorType type, mlir::ValueRange operands) {
    if (auto slice = mlir::dyn_cast<SliceOp>(op))
      return SliceOp::create(builder, type, operands[0], prepend(0, slice.getStarts()),
                             prepend(1, slice.getSteps()));
    if (auto insert = mlir::dyn_cast<InsertOp>(op))
      return InsertOp::create(builder, type, operands[0], operands[1],
                              prepend(0, insert.getStarts()), prepend(1, insert.getSteps()));
    if (auto strided = mlir::dyn_cast<StridedOp>(op))
      return StridedOp::create(
          builder, type, operands[0], strided.getOffset(),
          prepend(strided.getInput().getType().getElementCount(), strided.getStrides()));
    if (auto permute = mlir::dyn_cast<PermuteOp>(op)) {
      llvm::SmallVector<int64_t> order = {0};
      for (int64_t axis : permute.getOrder())
        order.push_back(axis + 1);
      return PermuteOp::create(builder, operands[0], order);
    }
    Operation *copy = builder.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(type);
    return copy->getResult(0);
  }

  mlir::ImplicitLocOpBuilder &builder;
  std::map<std::vector<void *>, Value> stacks;
  int depth = 0;
};
} // namespace

Value core::joinSources(mlir::ImplicitLocOpBuilder &builder, const Concatenation &whole) {
  // Views alone are no work, and a stack of them is what there is already.
  auto sources = llvm::map_to_vector(whole.parts, skipViews);
  if (!areAlike(whole.parts) || !areAlike(sources) || llvm::all_equal(sources))
    return {};
  TensorType type = getTensorType(whole.parts[0]);
  Shape sizes = type.getShape();
  sizes[whole.axis] = sizes[whole.axis] * int64_t(whole.parts.size());
  auto order = llvm::to_vector(llvm::seq<int64_t>(1, type.getRank() + 1));
  order.insert(order.begin() + whole.axis, 0);
  Value stack = Stacker(builder).stack(whole.parts);
  if (whole.axis != 0)
    stack = PermuteOp::create(builder, stack, order);
  return ReshapeOp::create(builder, type.with(sizes), stack);
}
