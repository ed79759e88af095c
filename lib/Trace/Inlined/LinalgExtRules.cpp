/// The ops of `iree_linalg_ext`.
#include "LoopNest.h"

#include "rushlight/Torch/IREEDialects.h"

#include <cmath>

namespace rushlight::trace {

using enum MapKind;

/// With several indexed dimensions, the last axis of the indices lists them. With one it may.
static Nodes splitIndices(CoreGraph &graph, Node indices, size_t batchRank, size_t count) {
  Shape sizes = graph.getSizes(indices);
  if (sizes.size() == batchRank && count == 1)
    return {indices};
  if (sizes.size() != batchRank + 1 || sizes.back() != int64_t(count))
    fail("indices of sizes {} do not fit the dimension map and the output", sizes);
  Shape starts(sizes.size(), 0), steps(sizes.size(), 1), batch(sizes.begin(), sizes.end() - 1);
  sizes.back() = 1;
  Nodes parts;
  for (size_t part = 0; part < count; ++part) {
    starts.back() = part;
    parts.push_back(graph.reshape(graph.slice(indices, starts, sizes, steps), batch));
  }
  return parts;
}

static Node gather(Interpreter &interpreter, iree::GatherOp op) {
  if (op.getInputs().size() != 2 || op.getOutputs().size() != 1)
    fail("expected a source, indices and one output");
  CoreGraph &graph = interpreter.graph;
  Nodes operands = readAll(interpreter, op->getOperands());
  Shape source = graph.getSizes(operands[0]), output = graph.getSizes(operands[2]);
  llvm::ArrayRef<int64_t> dimensions = op.getDimensionMap();
  size_t count = dimensions.size();
  if (count == 0 || count > source.size() || output.size() + count < source.size() ||
      !std::ranges::is_permutation(dimensions, llvm::to_vector(llvm::seq<int64_t>(count))))
    fail("the dimension map must list the leading dimensions of the source");
  Nodes indices(count);
  for (auto [axis, index] :
       llvm::zip(dimensions,
                 splitIndices(graph, operands[1], output.size() + count - source.size(), count)))
    indices[axis] = guardIndex(graph, index, source[axis]);
  return graph.conform(graph.gather(operands[0], indices), output);
}

/// Rows that are masked out altogether give zeros, as in PyTorch.
static Node softmax(CoreGraph &graph, const LoopNest &nest, Node scores, const ops::Axes &loops,
                    bool isMasked) {
  DType dtype = graph.getDType(scores);
  auto replace = [&](Node value, double from, double to) {
    Node isEqual = apply(graph, Equal, {value, makeFloat(graph, from, dtype)});
    return isMasked ? apply(graph, Select, {isEqual, makeFloat(graph, to, dtype), value}) : value;
  };
  Node peak = replace(nest.reduce(Combiner::Max, scores, loops), -INFINITY, 0);
  Node weights = apply(graph, Exp, {apply(graph, Sub, {scores, peak})});
  return apply(graph, Div, {weights, replace(nest.reduce(Combiner::Sum, weights, loops), 0, 1)});
}

static Node applyMask(CoreGraph &graph, Node scores, Node mask) {
  DType dtype = graph.getDType(scores);
  if (isFloat(graph.getDType(mask)))
    return apply(graph, Add, {scores, graph.cast(mask, dtype)});
  return apply(graph, Select,
               {graph.cast(mask, DType::Bool), scores, makeFloat(graph, -INFINITY, dtype)});
}

static Node editScores(Interpreter &interpreter, mlir::Region &region, Node scores) {
  if (region.empty())
    return scores;
  mlir::Block &block = region.front();
  if (block.getNumArguments() != 1 || !mlir::isa<iree::YieldOp>(block.back()) ||
      block.back().getNumOperands() != 1)
    fail("the region must take one score and yield one");
  CoreGraph &graph = interpreter.graph;
  interpreter.run(block, {Tensor::fromNode(
                             graph.cast(scores, getStorageType(block.getArgument(0).getType())))});
  return graph.cast(readBuiltin(interpreter, block.back().getOperand(0)), graph.getDType(scores));
}

static Node attention(Interpreter &interpreter, iree::AttentionOp op) {
  enum { Query, Key, Values, Scale, Mask };
  bool isMasked = op.getInputs().size() == 5;
  if ((op.getInputs().size() != 4 && !isMasked) || op.getOutputs().size() != 1)
    fail("expected a query, key, value, scale, an optional mask and one output");
  CoreGraph &graph = interpreter.graph;
  auto maps = llvm::to_vector(op.getIndexingMaps().getAsValueRange<mlir::AffineMapAttr>());
  Nodes operands = readAll(interpreter, op->getOperands());
  DType dtype = getComputeType(graph.getDType(operands[Query]));
  for (Node operand : {operands[Key], operands[Values], operands.back()})
    if (!isFloat(dtype) || getComputeType(graph.getDType(operand)) != dtype)
      fail("the query, key, value and output must be floats of like precision");

  LoopNest nest(graph, maps, operands);
  ops::Axes depthLoops, keyLoops;
  for (int64_t loop : llvm::seq<int64_t>(nest.getDepth()))
    if (!maps.back().isFunctionOfDim(loop))
      (maps[Values].isFunctionOfDim(loop) ? keyLoops : depthLoops).push_back(loop);
  auto load = [&](int operand) { return nest.load(operands[operand], maps[operand]); };

  Node query = load(Query), products = nest.contract(query, load(Key), depthLoops);
  Node scores = editScores(interpreter, op.getRegion(),
                           apply(graph, Mul, {products, graph.cast(load(Scale), dtype)}));
  if (isMasked)
    scores = applyMask(graph, scores, load(Mask));
  Node weights = softmax(graph, nest, scores, keyLoops, isMasked);
  Node result =
      graph.cast(nest.contract(weights, load(Values), keyLoops), graph.getDType(operands.back()));
  return nest.store(result, maps.back(), operands.back());
}

void addLinalgExtRules(Rules &rules) {
  rules.addOp<iree::GatherOp>(gather);
  rules.addOp<iree::AttentionOp>(attention);
}

} // namespace rushlight::trace
