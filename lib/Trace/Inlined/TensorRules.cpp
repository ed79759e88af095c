/// The ops of the `tensor` dialect.
#include "Slices.h"

#include <mlir/Dialect/Tensor/IR/Tensor.h>

namespace rushlight::trace {

using namespace mlir::tensor;

static SymInt getDimension(Interpreter &interpreter, DimOp op) {
  auto tensor = as<Tensor>(interpreter.get(op.getSource()));
  auto axis = as<int64_t>(interpreter.get(op.getIndex()));
  if (axis < 0 || axis >= tensor.getRank())
    fail("{} has no dimension {}", tensor, axis);
  return tensor.getSizes()[axis];
}

static Node extractSlice(Interpreter &interpreter, ExtractSliceOp op) {
  Slice slice = getSlice(interpreter, op);
  llvm::SmallBitVector isDropped = op.getDroppedDims();
  Shape kept;
  for (auto [axis, size] : llvm::enumerate(slice.sizes))
    if (!isDropped[axis])
      kept.push_back(size);
  CoreGraph &graph = interpreter.graph;
  return graph.reshape(readSlice(graph, readBuiltin(interpreter, op.getSource()), slice), kept);
}

static Node collapseShape(Interpreter &interpreter, CollapseShapeOp op) {
  Node input = readBuiltin(interpreter, op.getSrc());
  Shape from = interpreter.graph.getSizes(input), sizes;
  for (const mlir::ReassociationIndices &group : op.getReassociationIndices())
    sizes.push_back(product({from.begin() + group.front(), from.begin() + group.back() + 1}));
  return reshapeChecked(interpreter.graph, input, sizes);
}

static Node concatenate(CoreGraph &graph, const Nodes &parts, size_t axis) {
  Shape sizes = graph.getSizes(parts.front()), starts(sizes.size(), 0);
  sizes[axis] = 0;
  for (Node part : parts)
    sizes[axis] = sizes[axis] + graph.getSizes(part)[axis];
  Node result = graph.undefined(graph.getDType(parts.front()), sizes);
  for (Node part : parts) {
    sizes[axis] = graph.getSizes(part)[axis];
    result = graph.insert(result, graph.conform(part, sizes), starts, Shape(sizes.size(), 1));
    starts[axis] = starts[axis] + sizes[axis];
  }
  return result;
}

static Node fromElements(Interpreter &interpreter, FromElementsOp op) {
  CoreGraph &graph = interpreter.graph;
  Shape sizes = readSizes(interpreter, op.getType(), {});
  Nodes elements = readAll(interpreter, op.getElements());
  for (Node &element : elements)
    element = reshapeChecked(graph, element, {1});
  return elements.empty() ? makeEmpty(graph, op.getType(), sizes)
                          : graph.reshape(concatenate(graph, elements, 0), sizes);
}

/// The region sees the index of every element at once.
static Node generate(Interpreter &interpreter, mlir::Region &region, const Shape &sizes) {
  Values indices;
  for (auto [axis, size] : llvm::enumerate(sizes))
    indices.emplace_back(Tensor::fromNode(makeIota(interpreter.graph, size, axis, sizes.size())));
  interpreter.run(region.front(), indices);
  return interpreter.graph.expand(readBuiltin(interpreter, region.front().back().getOperand(0)),
                                  sizes);
}

static Node pad(Interpreter &interpreter, PadOp op) {
  Node input = readBuiltin(interpreter, op.getSource());
  Shape sizes = interpreter.graph.getSizes(input);
  Shape before = readMixedSizes(interpreter, op.getMixedLowPad());
  Shape after = readMixedSizes(interpreter, op.getMixedHighPad());
  for (auto [size, low, high] : llvm::zip(sizes, before, after))
    size = low + size + high;
  return interpreter.graph.insert(generate(interpreter, op.getRegion(), sizes), input, before,
                                  Shape(sizes.size(), 1));
}

static void addMakers(Rules &rules) {
  rules.addOp<EmptyOp>([](Interpreter &interpreter, EmptyOp op) {
    return makeEmpty(interpreter.graph, op.getType(),
                     readSizes(interpreter, op.getType(), op.getDynamicSizes()));
  });
  rules.addOp<SplatOp>([](Interpreter &interpreter, SplatOp op) {
    return interpreter.graph.expand(readBuiltin(interpreter, op.getInput()),
                                    readSizes(interpreter, op.getType(), op.getDynamicSizes()));
  });
  rules.addOp<GenerateOp>([](Interpreter &interpreter, GenerateOp op) {
    return generate(interpreter, op.getBody(),
                    readSizes(interpreter, op.getType(), op.getDynamicExtents()));
  });
  rules.addOp<FromElementsOp>(fromElements);
  rules.addOp<ConcatOp>([](Interpreter &interpreter, ConcatOp op) {
    return concatenate(interpreter.graph, readAll(interpreter, op.getInputs()), op.getDim());
  });
  rules.addOp<PadOp>(pad);
}

void addTensorRules(Rules &rules) {
  addMakers(rules);
  rules.addOp<DimOp>(getDimension);
  rules.addOp<CastOp>([](Interpreter &interpreter, CastOp op) {
    return castTensor(interpreter.graph, as<Tensor>(interpreter.get(op.getSource())), op.getType());
  });
  rules.addOp<CollapseShapeOp>(collapseShape);
  rules.addOp<ExpandShapeOp>([](Interpreter &interpreter, ExpandShapeOp op) {
    return reshapeChecked(interpreter.graph, readBuiltin(interpreter, op.getSrc()),
                          readMixedSizes(interpreter, op.getMixedOutputShape()));
  });
  rules.addOp<ExtractOp>([](Interpreter &interpreter, ExtractOp op) {
    return readElement(interpreter, op.getTensor(), op.getIndices());
  });
  rules.addOp<ExtractSliceOp>(extractSlice);
  rules.addOp<InsertOp>([](Interpreter &interpreter, InsertOp op) {
    Nodes nodes = readAll(interpreter, {op.getDest(), op.getScalar()});
    return writeSlice(interpreter.graph, nodes[0], nodes[1],
                      Slice::at(interpreter.get(op.getIndices())));
  });
  rules.addOp<InsertSliceOp>([](Interpreter &interpreter, InsertSliceOp op) {
    Nodes nodes = readAll(interpreter, {op.getDest(), op.getSource()});
    return writeSlice(interpreter.graph, nodes[0], nodes[1], getSlice(interpreter, op));
  });
}

} // namespace rushlight::trace
