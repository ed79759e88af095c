/// Ops that combine the values that lie between edges: histograms, and reductions of segments.
#include "Compose.h"
#include "Matrices.h"

using namespace rushlight;
using namespace rushlight::ops;

using Bounds = std::optional<std::vector<double>>;

/// How many of the sorted edges are not greater than each value.
static Tensor countEdgesUpTo(const Tensor &edges, const Tensor &values) {
  return callOp("aten.searchsorted.Tensor", {edges, values, SymBool(false), SymBool(true)});
}

/// Points [..., coordinates] as a matrix.
static Tensor listPoints(const Tensor &self) {
  requireFloat(self);
  require(self.getRank() >= 2, "expected at least 2 dimensions, got {}", self);
  return reshape(self, {product(getSizeRange(self, 0, self.getRank() - 1)), self.getSize(-1)});
}

/// Evenly spaced over the given range, or else over that of the values.
static Tensor spaceEdges(const Tensor &values, SymInt bins, const Bounds &bounds, size_t axis) {
  require(bins > 0, "expected at least one bin, got {}", bins);
  Tensor isEmpty = Operand(eq(values.getSize(0), 0));
  Tensor low = bounds ? Tensor::fromFloat((*bounds)[2 * axis])
                      : where(isEmpty, 0, reduce(Combiner::Min, values, {0})).to(DType::F64);
  Tensor high = bounds ? Tensor::fromFloat((*bounds)[2 * axis + 1])
                       : where(isEmpty, 1, amax(values, {0})).to(DType::F64);
  requireNoFault(~((low > -infinity) & (low <= high) & (high < infinity)),
                 "expected a finite range whose min is not greater than its max");
  Tensor margin = equal(low, high).to(DType::F64) * 0.5;
  DType dtype = values.getDType();
  Tensor first = (low - margin).to(dtype), last = (high + margin).to(dtype);
  // As `linspace` does, each half counts from its own end.
  Tensor step = ((last - first) / bins).to(DType::F64), index = iota(bins + 1).to(DType::F64);
  return where(index * 2 < bins, first + step * index, last - step * (bins - index)).to(dtype);
}

static Tensors findEdges(const Tensor &self, const Shape &bins, const Bounds &bounds,
                         const OptionalTensor & /*weights*/, bool /*givesDensity*/) {
  Tensor points = listPoints(self);
  require(eq(points.getSize(1), bins.size()) && (!bounds || bounds->size() == 2 * bins.size()),
          "expected bins, and a range if any, for each of {} coordinates", points.getSize(1));
  Tensors edges;
  for (size_t axis = 0; axis < bins.size(); ++axis)
    edges.push_back(spaceEdges(getRow(points, axis, 1), bins[axis], bounds, axis));
  return edges;
}

/// Each bin holds its lower edge, and the last its upper one too.
static Tensor countBetween(const Tensor &self, const Tensors &edges, const OptionalTensor &weights,
                           bool givesDensity) {
  Tensor points = listPoints(self), shares = full({}, 1, DType::F64), volumes = shares;
  require(!edges.empty() && eq(points.getSize(1), edges.size()),
          "expected edges for each of {} coordinates", points.getSize(1));
  if (weights) {
    requireSameDType(self, *weights);
    shares = flatten(matchSizes(*weights, getSizeRange(self, 0, self.getRank() - 1), "the weights"))
                 .to(DType::F64);
  }
  Shape sizes;
  Tensors places;
  for (const Tensor &own : edges) {
    requireSameDType(self, own);
    require(own.getRank() == 1 && own.getElementCount() > 1,
            "expected a vector of at least 2 edges, got {}", own);
    SymInt bins = own.getSize(0) - 1;
    Tensor values = getRow(points, places.size(), 1);
    shares = where((values >= getRow(own, 0)) & (values <= getRow(own, bins)), shares, 0);
    places.push_back(clamp(countEdgesUpTo(own, values) - 1, 0, bins - 1));
    volumes = unsqueeze(volumes, -1) * (slice(own, 0, 1, bins) - slice(own, 0, 0, bins));
    sizes.push_back(bins);
  }
  requireValidSizes(sizes);
  Tensor counts = scatter(Combiner::Sum, full(sizes, 0, DType::F64), shares, places);
  if (givesDensity)
    counts = counts / sum(counts, getAxisRange(counts.getRank())) / volumes;
  return counts.to(self.getDType());
}

static TensorPair histogramWithEdges(const Tensor &self, const Tensor &edges,
                                     const OptionalTensor &weights, bool givesDensity) {
  OptionalTensor flat;
  if (weights)
    flat = flatten(matchSizes(*weights, self.getSizes(), "the weights"));
  return {countBetween(unsqueeze(flatten(self), 1), {edges}, flat, givesDensity), edges};
}

static TensorPair histogramWithCount(const Tensor &self, SymInt bins, const Bounds &bounds,
                                     const OptionalTensor &weights, bool givesDensity) {
  Tensors edges = findEdges(unsqueeze(flatten(self), 1), {bins}, bounds, weights, givesDensity);
  return histogramWithEdges(self, edges[0], weights, givesDensity);
}

/// Where each segment along the last axis starts, and then where the last ends.
static Tensor getSegmentEdges(const OptionalTensor &lengths, const OptionalTensor &offsets,
                              SymInt count) {
  require(lengths || offsets, "expected lengths or offsets");
  const Tensor &given = offsets ? *offsets : *lengths;
  require(isInteger(given.getDType()) && given.getRank() > 0,
          "expected segments of integers, got {}", given);
  int64_t last = given.getRank() - 1;
  Tensor edges = given.to(DType::I64);
  Shape none(given.getRank(), 0);
  if (!offsets)
    edges = pad(scan(Combiner::Sum, edges, last), withSize(none, last, 1), none, 0);
  require(edges.getSize(last) > 0, "expected at least one offset");
  Tensor earlier =
      slice(pad(edges, withSize(none, last, 1), none, 0), last, 0, edges.getSize(last));
  return guard(
      edges, (edges >= earlier) & (edges <= count),
      makeMessage("segments must lie in order within {} elements, but one ends at {}", count));
}

static Tensor reduceSegments(const Tensor &data, const std::string &name,
                             const OptionalTensor &lengths, const OptionalTensor &indices,
                             const OptionalTensor &offsets, int64_t dim,
                             const std::optional<Operand> &initial) {
  require(!indices, "expected lengths or offsets in place of indices");
  bool isMax = name == "max" || name == "amax", isMin = name == "min" || name == "amin";
  require(isMax || isMin || name == "sum" || name == "mean" || name == "prod",
          "expected the reduction sum, mean, prod, min or max, got '{}'", name);
  int64_t axis = data.getAxis(dim);
  Tensor x = widenFloat(data), edges = getSegmentEdges(lengths, offsets, data.getSize(axis));
  SymInt count = edges.getSize(-1) - 1;
  edges = matchSizes(edges, concat(getSizeRange(x, 0, axis), {count + 1}), "the segments");
  Shape leading = getSizeRange(x, 0, axis + 1);
  Tensors places;
  for (int64_t outer = 0; outer < axis; ++outer)
    places.push_back(getIndexAlong(leading, outer));
  // What lies before the first segment, and after the last, goes to a spare one.
  places.push_back(countEdgesUpTo(edges, broadcastTo(iota(x.getSize(axis)), leading)));
  Combiner combiner = isMax            ? Combiner::Max
                      : isMin          ? Combiner::Min
                      : name == "prod" ? Combiner::Product
                                       : Combiner::Sum;
  Operand start = initial.value_or(isMax ? -infinity : isMin ? infinity : double(name == "prod"));
  Tensor all = scatter(combiner, full(withSize(x.getSizes(), axis, count + 2), start, x.getDType()),
                       x, places);
  Tensor result = slice(all, axis, 1, count),
         sizes = slice(edges, -1, 1, count) - slice(edges, -1, 0, count);
  if (name == "mean")
    result = result / reshape(initial ? maximum(sizes, 1) : sizes,
                              concat(sizes.getSizes(), Shape(x.getRank() - axis - 1, 1)));
  return result.to(data.getDType());
}

template <>
void ops::registerFamily<"Histogram">(OpRegistry &ops) {
  ops.add("aten::histogram.bin_ct(Tensor self, int bins=100, *, float[]? range=None, Tensor? "
          "weight=None, bool density=False) -> (Tensor hist, Tensor bin_edges)",
          histogramWithCount);
  ops.add("aten::histogram.bins_tensor(Tensor self, Tensor bins, *, Tensor? weight=None, bool "
          "density=False) -> (Tensor hist, Tensor bin_edges)",
          histogramWithEdges);
  ops.add("aten::_histogramdd_bin_edges(Tensor self, int[] bins, *, float[]? range=None, Tensor? "
          "weight=None, bool density=False) -> Tensor[]",
          findEdges);
  ops.add("aten::_histogramdd_from_bin_cts(Tensor self, int[] bins, *, float[]? range=None, "
          "Tensor? weight=None, bool density=False) -> Tensor",
          [](const Tensor &self, const Shape &bins, const Bounds &bounds,
             const OptionalTensor &weights, bool givesDensity) {
            return countBetween(self, findEdges(self, bins, bounds, weights, givesDensity), weights,
                                givesDensity);
          });
  ops.add("aten::_histogramdd_from_bin_tensors(Tensor self, Tensor[] bins, *, Tensor? weight=None, "
          "bool density=False) -> Tensor",
          countBetween);
  ops.add("aten::segment_reduce(Tensor data, str reduce, *, Tensor? lengths=None, Tensor? "
          "indices=None, Tensor? offsets=None, int axis=0, bool unsafe=False, Scalar? "
          "initial=None) -> Tensor",
          reduceSegments);
}
