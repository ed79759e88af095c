#include "Slices.h"

#include <mlir/IR/TypeUtilities.h>

namespace rushlight::trace {

Slice Slice::at(Values indices) {
  Shape ones(indices.size(), 1);
  return {std::move(indices), ones, ones};
}

static Values readMixed(Interpreter &interpreter, llvm::ArrayRef<mlir::OpFoldResult> items) {
  Values values;
  for (mlir::OpFoldResult item : items) {
    auto value = mlir::dyn_cast<mlir::Value>(item);
    values.push_back(value ? interpreter.get(value) : SymInt(*mlir::getConstantIntValue(item)));
  }
  return values;
}

static Shape readMixedInts(Interpreter &interpreter, llvm::ArrayRef<mlir::OpFoldResult> items) {
  Shape integers;
  for (const Value &value : readMixed(interpreter, items))
    integers.push_back(toSymbolic(value));
  return integers;
}

Shape readMixedSizes(Interpreter &interpreter, llvm::ArrayRef<mlir::OpFoldResult> items) {
  Shape sizes = readMixedInts(interpreter, items);
  for (SymInt size : sizes)
    interpreter.graph.check(size >= 0, {"expected a size, got {}", {size}});
  return sizes;
}

Slice getSlice(Interpreter &interpreter, mlir::OffsetSizeAndStrideOpInterface op) {
  return {readMixed(interpreter, op.getMixedOffsets()),
          readMixedSizes(interpreter, op.getMixedSizes()),
          readMixedInts(interpreter, op.getMixedStrides())};
}

namespace {
/// A slice in two stages: indices for the axes up to the last start that depends on data, then a
/// plain slice of what they gather.
struct Selection {
  Nodes indices;
  Shape starts, steps;
};
} // namespace

static void checkBounds(CoreGraph &graph, SymInt start, SymInt count, SymInt step, SymInt size) {
  SymInt last = start + (count - 1) * step;
  graph.check(ne(step, 0), {"a stride of 0 is not supported"});
  SymBool isInside = where(step > 0, start, last) >= 0 && where(step > 0, last, start) < size;
  graph.check(
      isInside || eq(count, 0),
      {"indices {} to {} are out of range for a dimension of size {}", {start, last, size}});
}

/// The guarded indices that a slice has along one axis. They lie along `place` of `rank` axes.
static Node listIndices(CoreGraph &graph, Node first, SymInt count, SymInt step, SymInt size,
                        size_t place, size_t rank) {
  Node offsets =
      apply(graph, MapKind::Mul, {makeIota(graph, count, place, rank), makeInteger(graph, step)});
  return guardIndex(graph, apply(graph, MapKind::Add, {first, offsets}), size);
}

static Selection makeSelection(CoreGraph &graph, Node whole, const Slice &slice) {
  Shape sizes = graph.getSizes(whole);
  size_t gathered = sizes.size();
  while (gathered > 0 && holds<SymInt>(slice.starts[gathered - 1]))
    --gathered;
  Selection selection{{}, Shape(gathered, 0), Shape(gathered, 1)};
  for (auto [axis, start, count, step] : llvm::enumerate(slice.starts, slice.sizes, slice.steps)) {
    if (axis >= gathered) {
      checkBounds(graph, as<SymInt>(start), count, step, sizes[axis]);
      selection.starts.push_back(as<SymInt>(start));
      selection.steps.push_back(step);
      continue;
    }
    Node first = graph.cast(toTensor(start).read(), DType::I64);
    if (!graph.getSizes(first).empty())
      fail("a slice that varies within a kernel is not supported");
    selection.indices.push_back(
        listIndices(graph, first, count, step, sizes[axis], axis, gathered));
  }
  selection.indices = broadcastTogether(graph, selection.indices);
  return selection;
}

Node readSlice(CoreGraph &graph, Node input, const Slice &slice) {
  Selection selection = makeSelection(graph, input, slice);
  if (!selection.indices.empty())
    input = graph.gather(input, selection.indices);
  return graph.slice(input, selection.starts, slice.sizes, selection.steps);
}

Node writeSlice(CoreGraph &graph, Node target, Node update, const Slice &slice) {
  Selection selection = makeSelection(graph, target, slice);
  update = reshapeChecked(graph, update, slice.sizes);
  if (selection.indices.empty())
    return graph.insert(target, update, selection.starts, selection.steps);
  Node rows = graph.gather(target, selection.indices);
  if (graph.getSizes(rows) != slice.sizes || selection.steps != Shape(slice.sizes.size(), 1))
    update = graph.insert(rows, update, selection.starts, selection.steps);
  return graph.scatter(Combiner::Replace, target, update, selection.indices);
}

Nodes locateSlices(CoreGraph &graph, Node whole, const Slice &slice, SymInt trips) {
  Shape sizes = graph.getSizes(whole);
  auto isWhole = [&](size_t axis) {
    return isSame(slice.starts[axis], SymInt(0)) && slice.sizes[axis] == sizes[axis] &&
           slice.steps[axis] == 1;
  };
  size_t gathered = sizes.size();
  while (gathered > 1 && isWhole(gathered - 1))
    --gathered;
  Shape column(gathered + 1, 1);
  column[0] = trips;
  Nodes indices;
  for (size_t axis = 0; axis < gathered; ++axis) {
    Node starts =
        graph.expand(graph.cast(toTensor(slice.starts[axis]).read(), DType::I64), {trips});
    indices.push_back(listIndices(graph, graph.reshape(starts, column), slice.sizes[axis],
                                  slice.steps[axis], sizes[axis], axis + 1, gathered + 1));
  }
  return broadcastTogether(graph, indices);
}

Value readElement(Interpreter &interpreter, mlir::Value tensor, mlir::ValueRange indices) {
  CoreGraph &graph = interpreter.graph;
  Node input = readBuiltin(interpreter, tensor);
  if (indices.empty() && mlir::getElementTypeOrSelf(tensor).isInteger(64))
    return callAten("aten.item",
                    {interpreter.get(tensor)}); // It may be known, and serve as a size.
  if (Values known = interpreter.get(indices); llvm::all_of(known, holds<SymInt>))
    return Tensor::fromNode(graph.reshape(readSlice(graph, input, Slice::at(known)), {}));
  Nodes guarded;
  for (auto [index, size] : llvm::zip(indices, graph.getSizes(input)))
    guarded.push_back(guardIndex(graph, readBuiltin(interpreter, index), size));
  return Tensor::fromNode(graph.gather(input, broadcastTogether(graph, guarded)));
}

SymInt toSymbolic(const Value &value) {
  const auto *tensor = std::get_if<Tensor>(&value);
  if (tensor && tensor->getRank() > 0)
    fail("a size that varies within a kernel is not supported");
  return as<SymInt>(tensor ? callAten("aten.item", {value}) : value);
}

Shape readSizes(Interpreter &interpreter, mlir::ValueRange values) {
  Shape sizes;
  for (const Value &value : interpreter.get(values)) {
    SymInt size = sizes.emplace_back(toSymbolic(value));
    interpreter.graph.check(size >= 0 && size <= maxSize, {"{} is not a valid size", {size}});
  }
  return sizes;
}

Shape readSizes(Interpreter &interpreter, mlir::Type type, mlir::ValueRange dynamicSizes) {
  Shape dynamic = readSizes(interpreter, dynamicSizes), sizes;
  auto next = dynamic.begin();
  HostType knownPart;
  for (int64_t size : mlir::cast<mlir::RankedTensorType>(type).getShape()) {
    sizes.push_back(mlir::ShapedType::isDynamic(size) ? *next++ : size);
    knownPart.sizes.push_back(sizes.back().getConstant().value_or(1));
  }
  (void)knownPart.getElementCount(); // Rejects sizes that are too large.
  return sizes;
}

Node reshapeChecked(CoreGraph &graph, Node input, const Shape &sizes) {
  SymInt count = graph.getType(input).getElementCount();
  graph.check(eq(count, product(sizes)), {"expected {} elements, got {}", {product(sizes), count}});
  return graph.reshape(input, sizes);
}

Node makeEmpty(CoreGraph &graph, mlir::Type type, const Shape &sizes) {
  DType dtype = getStorageType(type);
  Node zero = graph.constant(getComponentType(dtype), 0);
  return graph.expand(isComplex(dtype) ? graph.map(MapKind::Complex, {zero, zero}) : zero, sizes);
}

Tensor castTensor(CoreGraph &graph, const Tensor &tensor, mlir::Type type) {
  std::optional<DType> dtype;
  Shape sizes = tensor.getSizes();
  if (auto declared = mlir::dyn_cast<torch::TensorType>(type)) {
    // Like any Torch type this is only a hint, but it alone says what sign the bytes have.
    if (tensor.getDType() == DType::I8 && declared.getDType() == DType::U8)
      dtype = DType::U8;
  } else {
    dtype = getStorageType(type);
    auto ranked = mlir::dyn_cast<mlir::RankedTensorType>(type);
    bool isSignDropped = tensor.getDType() == DType::U8 && dtype == DType::I8;
    if ((dtype != tensor.getDType() && !isSignDropped) ||
        (ranked && ranked.getRank() != tensor.getRank()))
      fail("{} is not a {}", tensor, print(type));
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (ranked && !ranked.isDynamicDim(axis))
        size = ranked.getDimSize(axis);
  }
  if (dtype.value_or(tensor.getDType()) == tensor.getDType() && sizes == tensor.getSizes())
    return tensor;
  return Tensor::fromNode(graph.bitcast(graph.conform(tensor.read(), sizes), *dtype, sizes));
}

} // namespace rushlight::trace
