#include "Elementwise.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Utils/IndexingUtils.h>
#include <mlir/IR/TypeUtilities.h>

namespace rushlight::trace {

DType getStorageType(mlir::Type type) {
  mlir::Type element = mlir::getElementTypeOrSelf(type);
  return element.isInteger(4) ? DType::I8 : convertDType(element);
}

Node makeInteger(CoreGraph &graph, SymInt value, DType dtype) {
  return value.isConstant() ? graph.constant(dtype, value.getConstantTerm())
                            : graph.cast(graph.size(value), dtype);
}

Node makeFloat(CoreGraph &graph, double value, DType dtype) {
  return graph.constant(dtype, encodeFloat(value, dtype));
}

Node readBuiltin(Interpreter &interpreter, mlir::Value value) {
  CoreGraph &graph = interpreter.graph;
  Value held = interpreter.get(value);
  DType dtype = getStorageType(value.getType());
  if (holds<double>(held) && isFloat(dtype))
    return makeFloat(graph, std::get<double>(held), dtype);
  if ((holds<SymInt>(held) || holds<SymBool>(held)) && isIntegerOrBool(dtype))
    return makeInteger(graph, as<SymInt>(held), dtype);
  Node node = toTensor(held).read();
  if (holds<RuntimeNumber>(held))
    return graph.cast(node, dtype);
  auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(value.getType());
  if (graph.getDType(node) != dtype ||
      (tensor && tensor.getRank() != graph.getType(node).getRank()))
    fail("an operand is declared {}, but is {}", print(value.getType()), held);
  return node;
}

Nodes readAll(Interpreter &interpreter, mlir::ValueRange values) {
  Nodes nodes;
  for (mlir::Value value : values)
    nodes.push_back(readBuiltin(interpreter, value));
  return nodes;
}

Nodes broadcastTogether(CoreGraph &graph, Nodes nodes) {
  Shape common;
  for (Node node : nodes) {
    Shape sizes = graph.getSizes(node);
    if (common.empty())
      common = sizes;
    if (!sizes.empty() && sizes.size() != common.size())
      fail("sizes {} and {} differ in rank", common, sizes);
    for (auto [size, other] : llvm::zip(common, sizes))
      size = size == 1 ? other : size;
  }
  for (Node &node : nodes) {
    Shape sizes = graph.getSizes(node);
    for (auto [size, wanted] : llvm::zip(sizes, common))
      size = size == 1 ? size : wanted;
    node = graph.expand(graph.conform(node, sizes), common);
  }
  return nodes;
}

Node apply(CoreGraph &graph, MapKind kind, Nodes operands) {
  DType dtype = graph.getDType(operands.back());
  DType computeType = kind == MapKind::Select ? dtype : getComputeType(dtype);
  std::optional<DType> resultType = getResultType(kind, computeType);
  if (!resultType)
    fail("{} is not supported on {}", kind, dtype);
  if (computeType != dtype)
    for (Node &operand : operands)
      operand = graph.cast(operand, computeType);
  Node result = graph.map(kind, broadcastTogether(graph, std::move(operands)));
  return resultType == computeType ? graph.cast(result, dtype) : result;
}

std::optional<Combiner> getCombiner(Operation *op) {
  using namespace mlir::arith;
  if (!op || op->getNumResults() != 1 || op->getResult(0).getType().isInteger(4))
    return std::nullopt;
  bool isBool = op->getResult(0).getType().isInteger(1);
  if (isBool ? mlir::isa<OrIOp>(op) : mlir::isa<MaximumFOp, MaxNumFOp, MaxSIOp, MaxUIOp>(op))
    return Combiner::Max;
  if (isBool ? mlir::isa<AndIOp>(op) : mlir::isa<MinimumFOp, MinNumFOp, MinSIOp, MinUIOp>(op))
    return Combiner::Min;
  if (mlir::isa<AddFOp, AddIOp>(op))
    return Combiner::Sum;
  if (mlir::isa<MulFOp, MulIOp>(op))
    return Combiner::Product;
  return std::nullopt;
}

Node flipIfUnsigned(CoreGraph &graph, Operation *op, Node value) {
  if (!mlir::isa_and_present<mlir::arith::MaxUIOp, mlir::arith::MinUIOp>(op))
    return value;
  DType dtype = graph.getDType(value);
  return apply(graph, MapKind::Xor,
               {value, makeInteger(graph, llvm::minIntN(8 * getByteSize(dtype)), dtype)});
}

Node makeIota(CoreGraph &graph, SymInt count, size_t axis, size_t rank) {
  Shape sizes(rank, 1);
  sizes[axis] = count;
  return graph.reshape(graph.iota(count), sizes);
}

Node guardIndex(CoreGraph &graph, Node index, SymInt size) {
  if (!isInteger(graph.getDType(index)))
    fail("expected integer indices, got {}", graph.getDType(index));
  // A guard that fails gives 0, which must itself be in range.
  graph.check(size > 0 || eq(graph.getType(index).getElementCount(), 0),
              {"a dimension of size 0 cannot be indexed"});
  index = graph.cast(index, DType::I64);
  Node isValid = apply(graph, MapKind::And,
                       {apply(graph, MapKind::LessEqual, {makeInteger(graph, 0), index}),
                        apply(graph, MapKind::Less, {index, makeInteger(graph, size)})});
  return graph.guard(index, isValid, {"a dimension of size {} has no index {}", {size}});
}

Node unpermute(CoreGraph &graph, Node input, const ops::Axes &from) {
  llvm::SmallVector<int64_t> order = mlir::invertPermutationVector(from);
  return graph.permute(input, {order.begin(), order.end()});
}

} // namespace rushlight::trace
