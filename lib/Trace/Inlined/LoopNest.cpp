#include "LoopNest.h"

#include "Affine.h"

#include <numeric>

namespace rushlight::trace {

using ops::Axes;

static std::optional<int64_t> getLoop(mlir::AffineExpr expression) {
  auto dimension = mlir::dyn_cast<mlir::AffineDimExpr>(expression);
  return dimension ? std::optional<int64_t>(dimension.getPosition()) : std::nullopt;
}

static Shape pick(const Shape &sizes, const Axes &axes) {
  Shape picked;
  for (int64_t axis : axes)
    picked.push_back(sizes[axis]);
  return picked;
}

LoopNest::LoopNest(CoreGraph &graph, llvm::ArrayRef<mlir::AffineMap> maps, const Nodes &operands)
    : graph(graph) {
  if (maps.empty() || maps.size() != operands.size())
    fail("expected an indexing map for each operand");
  std::vector<std::optional<SymInt>> found(maps.front().getNumDims());
  for (auto [map, operand] : llvm::zip(maps, operands)) {
    Shape shape = graph.getSizes(operand);
    if (map.getNumDims() != found.size() || map.getNumResults() != shape.size())
      fail("the indexing map {} does not fit sizes {}", print(map), shape);
    for (auto [expression, size] : llvm::zip(map.getResults(), shape))
      if (auto loop = getLoop(expression); loop && (!found[*loop] || size.isConstant()))
        found[*loop] = size;
  }
  for (auto [loop, size] : llvm::enumerate(found)) {
    if (!size)
      fail("no operand gives the size of loop d{}", loop);
    sizes.push_back(*size);
  }
}

/// The loops in a map, and the sizes of what it indexes, if it holds only zeros and distinct loops.
static std::optional<std::pair<Axes, Shape>> matchProjection(mlir::AffineMap map,
                                                             const Shape &sizes) {
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;
  std::pair<Axes, Shape> projection;
  for (mlir::AffineExpr expression : map.getResults()) {
    std::optional<int64_t> loop = getLoop(expression);
    if (loop)
      projection.first.push_back(*loop);
    projection.second.push_back(loop ? sizes[*loop] : 1);
  }
  return projection;
}

/// The order that sorts `loops`.
static Axes getSortingOrder(const Axes &loops) {
  Axes order(loops.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int64_t position) { return loops[position]; });
  return order;
}

Node LoopNest::load(Node operand, mlir::AffineMap map) const {
  auto projection = matchProjection(map, sizes);
  Shape shape = graph.getSizes(operand);
  for (auto [expression, size] : llvm::zip(map.getResults(), shape))
    if (!getLoop(expression) && size != 1)
      projection.reset();
  if (!projection)
    return loadStrided(operand, map);
  const auto &[loops, expected] = *projection;
  Shape aligned(getDepth(), 1);
  for (int64_t loop : loops)
    aligned[loop] = sizes[loop];
  Node value = graph.reshape(graph.conform(operand, expected), pick(sizes, loops));
  return graph.reshape(graph.permute(value, getSortingOrder(loops)), aligned);
}

Node LoopNest::loadStrided(Node operand, mlir::AffineMap map) const {
  Shape shape = graph.getSizes(operand), variables, aligned(getDepth(), 1), strides(getDepth(), 0);
  for (size_t loop = 0; loop < getDepth(); ++loop)
    variables.push_back(SymInt::symbol(format("d{}", loop)));
  SymInt offset = 0;
  for (auto [expression, size, stride] :
       llvm::zip(map.getResults(), shape, getRowMajorStrides(shape))) {
    SymInt index = evaluateAffine(expression, variables, {});
    SymInt first = evaluateAffine(expression, Shape(getDepth(), 0), {}), least = first,
           most = first;
    for (auto [loop, variable] : llvm::enumerate(variables)) {
      std::optional<int64_t> slope = getSlope(index, variable);
      if (!slope)
        fail("the indexing map {} is not linear, which is not supported", print(map));
      SymInt &bound = *slope < 0 ? least : most;
      bound = bound + *slope * (sizes[loop] - 1);
      strides[loop] = strides[loop] + *slope * stride;
      aligned[loop] = *slope != 0 ? sizes[loop] : aligned[loop];
    }
    graph.check(
        eq(product(sizes), 0) || (least >= 0 && most < size),
        {"indices {} to {} are out of range for a dimension of size {}", {least, most, size}});
    offset = offset + first * stride;
  }
  return graph.strided(operand, offset, aligned, strides);
}

Node LoopNest::spread(Node value, const Axes &loops) const {
  Shape shape = graph.getSizes(value);
  shape.resize(getDepth(), 1);
  for (int64_t loop : loops)
    shape[loop] = sizes[loop];
  return graph.expand(value, shape);
}

Node LoopNest::store(Node value, mlir::AffineMap map, Node output) const {
  auto projection = matchProjection(map, sizes);
  if (!projection)
    fail("an output with the indexing map {} is not supported", print(map));
  const auto &[loops, expected] = *projection;
  graph.conform(output, expected);
  Axes order = getSortingOrder(loops), sorted = loops;
  std::ranges::sort(sorted);
  value = spread(value, loops);
  if (graph.getType(value).getElementCount() != product(expected))
    fail("several iterations write one element of an output, which is not supported");
  return graph.reshape(unpermute(graph, graph.reshape(value, pick(sizes, sorted)), order),
                       expected);
}

Node LoopNest::reduce(Combiner combiner, Node value, const Axes &loops) const {
  DType dtype = getComputeType(graph.getDType(value));
  if (!accepts(combiner, dtype))
    fail("a {} of {} is not supported", combiner, dtype);
  value = spread(graph.cast(value, dtype), loops);
  Shape kept = graph.getSizes(value);
  for (int64_t loop : loops)
    kept[loop] = 1;
  return loops.empty() ? value : graph.reshape(graph.reduce(combiner, value, loops), kept);
}

Node LoopNest::contract(Node lhs, Node rhs, const Axes &loops) const {
  lhs = spread(lhs, loops);
  rhs = spread(rhs, loops);
  Shape left = graph.getSizes(lhs), right = graph.getSizes(rhs);
  Axes batch, rows, columns;
  for (int64_t loop : llvm::seq<int64_t>(getDepth()))
    if (!llvm::is_contained(loops, loop))
      (right[loop] == 1 ? rows : left[loop] == 1 ? columns : batch).push_back(loop);

  auto chain = [](const auto &...groups) {
    auto all = llvm::concat<const int64_t>(groups...);
    return Axes(all.begin(), all.end());
  };
  auto toMatrix = [&](Node value, const Axes &outer, const Axes &inner, const Axes &absent) {
    Shape shape = graph.getSizes(value), matrix = pick(shape, batch);
    matrix.insert(matrix.end(), {product(pick(shape, outer)), product(pick(shape, inner))});
    return graph.reshape(graph.permute(value, chain(absent, batch, outer, inner)), matrix);
  };
  Node leftMatrix = toMatrix(lhs, rows, loops, columns);
  Node result = graph.matmul(leftMatrix, toMatrix(rhs, loops, columns, rows));
  // A kernel's author asks for the precision of its sums, and not for that of each step before.
  unwrap(result).getDefiningOp<core::MatmulOp>().setExcessPrecision(true);

  Shape shape = pick(left, chain(batch, rows));
  llvm::append_range(shape, pick(right, columns));
  shape.resize(getDepth(), 1);
  return unpermute(graph, graph.reshape(result, shape), chain(batch, rows, columns, loops));
}

} // namespace rushlight::trace
