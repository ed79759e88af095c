/// Ops that read or write the places that indices or masks name.
#include "Define.h"

namespace rushlight::ops::onnx {

/// As `wrapIndices`, but indices that are known are checked at compile time.
static Tensor getPlaces(const Tensor &indices, SymInt size, int64_t dim) {
  require(isInteger(indices.getDType()), "expected integer indices, got {}", indices);
  Tensor wide = indices.to(DType::I64);
  std::optional<Shape> known = findIntegers(wide);
  if (!known || known->empty() || !std::ranges::all_of(*known, &SymInt::isConstant))
    return wrapIndices(wide, size, dim);
  SymInt least = known->front(), greatest = least;
  for (SymInt index : *known) {
    least = min(least, index);
    greatest = max(greatest, index);
  }
  for (SymInt index : {least, greatest})
    require(-size <= index && index < size, "dimension {} has size {}, so index {} is out of range",
            dim, size, index);
  return (least >= 0).isTrue() ? wide : where(wide < 0, wide + size, wide);
}

static Tensor gatherOp(const Tensor &data, const Tensor &indices, int64_t dim) {
  int64_t axis = data.getAxis(dim), rank = data.getRank();
  if (indices.getElementCount() == 1 && isInteger(indices.getDType()))
    if (std::optional<Shape> index = findIntegers(indices))
      return reshape(select(data, axis, index->front()),
                     concat(concat(getSizeRange(data, 0, axis), indices.getSizes()),
                            getSizeRange(data, axis + 1, rank)));
  Tensor rows = gather(moveAxis(data, axis, 0), {getPlaces(indices, data.getSize(axis), axis)});
  Axes order = getAxisRange(rows.getRank());
  std::rotate(order.begin(), order.begin() + indices.getRank(),
              order.begin() + indices.getRank() + axis);
  return permute(rows, order);
}

/// `indices` along `dim`, and each element's own place along the other axes.
static std::vector<Tensor> getElementPlaces(const Tensor &data, const Tensor &indices,
                                            int64_t dim) {
  requireRank(indices, data.getRank(), "the indices");
  int64_t along = data.getAxis(dim);
  std::vector<Tensor> places;
  for (int64_t axis = 0; axis < data.getRank(); ++axis) {
    require(axis == along || indices.getSize(axis) <= data.getSize(axis),
            "the indices {} are larger than {} in dimension {}", indices, data, axis);
    places.push_back(axis == along ? getPlaces(indices, data.getSize(axis), axis)
                                   : getIndexAlong(indices.getSizes(), axis));
  }
  return places;
}

static Tensor gatherElements(const Tensor &data, const Tensor &indices, int64_t dim) {
  return gather(data, getElementPlaces(data, indices, dim));
}

/// The indices that lie along the last axis, after each one's own place in the batch axes.
static std::vector<Tensor> unpackPlaces(const Tensor &data, const Tensor &indices,
                                        int64_t batchRank) {
  std::optional<int64_t> depth = indices.getSize(-1).getConstant();
  if (!depth)
    fail(ErrorKind::Unsupported, "the last size of the indices {} must be known", indices);
  require(batchRank >= 0 && batchRank < indices.getRank() && *depth >= 1 &&
              *depth <= data.getRank() - batchRank,
          "the indices {} do not fit {} with {} batch axes", indices, data, batchRank);
  Shape sizes = getSizeRange(indices, 0, indices.getRank() - 1);
  std::vector<Tensor> places;
  for (int64_t axis = 0; axis < batchRank; ++axis) {
    require(eq(sizes[axis], data.getSize(axis)) || eq(data.getSize(axis), 1),
            "the batch axes of {} and {} differ", data, indices);
    places.push_back(minimum(getIndexAlong(sizes, axis), data.getSize(axis) - 1));
  }
  for (int64_t axis = batchRank; axis < batchRank + *depth; ++axis)
    places.push_back(getPlaces(select(indices, -1, axis - batchRank), data.getSize(axis), axis));
  return places;
}

static Tensor gatherND(const Tensor &data, const Tensor &indices, int64_t batchRank) {
  return gather(data, unpackPlaces(data, indices, batchRank));
}

/// The mean of each element and its updates. That of integers rounds down.
static Tensor scatterMean(const Tensor &data, const Tensor &updates,
                          const std::vector<Tensor> &places) {
  requireSameDType(data, updates);
  DType dtype = data.getDType(), wide = isFloat(dtype) ? DType::F64 : DType::I64;
  require(isFloat(dtype) || isInteger(dtype), "{} tensors have no mean", dtype);
  Tensor total = scatter(Combiner::Sum, data.to(wide), updates.to(wide), places);
  Tensor counts = scatter(Combiner::Sum, full(data.getSizes(), 1, wide), full({}, 1, wide), places);
  return (isFloat(dtype) ? total / counts : aten("floor_divide", total, counts)).to(dtype);
}

static Tensor scatterWith(const std::string &reduction, const Tensor &data, const Tensor &updates,
                          const std::vector<Tensor> &places) {
  for (auto [name, combiner] : {std::pair{"none", Combiner::Replace},
                                {"add", Combiner::Sum},
                                {"mul", Combiner::Product},
                                {"max", Combiner::Max},
                                {"min", Combiner::Min}})
    if (reduction == name)
      return scatter(combiner, data, updates, places);
  require(reduction == "mean", "expected the reduction none, add, mul, max, min or mean, got '{}'",
          reduction);
  return scatterMean(data, updates, places);
}

static Tensor scatterElements(const Tensor &data, const Tensor &indices, const Tensor &updates,
                              int64_t dim, const std::string &reduction) {
  return scatterWith(reduction, data, matchSizes(updates, indices.getSizes(), "the updates"),
                     getElementPlaces(data, indices, dim));
}

static Tensor scatterND(const Tensor &data, const Tensor &indices, const Tensor &updates,
                        const std::string &reduction) {
  std::vector<Tensor> places = unpackPlaces(data, indices, 0);
  Shape sizes = concat(places[0].getSizes(), getSizeRange(data, places.size(), data.getRank()));
  return scatterWith(reduction, data, matchSizes(updates, sizes, "the updates"), places);
}

static Tensor tensorScatter(const Tensor &cache, const Tensor &update, const OptionalTensor &starts,
                            int64_t dim, const std::string &mode) {
  require(mode == "linear" || mode == "circular", "expected the mode linear or circular, got '{}'",
          mode);
  int64_t axis = cache.getAxis(dim);
  require(axis > 0, "the sequence axis must not be the batch axis");
  requireRank(update, cache.getRank(), "the update");
  SymInt batch = cache.getSize(0), capacity = cache.getSize(axis), length = update.getSize(axis);
  require(length <= capacity, "the update {} is longer than the cache {}", update, cache);
  Tensor rows = matchSizes(update, withSize(cache.getSizes(), axis, length), "the update");
  Tensor places = unsqueeze(iota(length), 0);
  if (starts) {
    places = places + unsqueeze(matchSizes(*starts, {batch}, "the write indices"), 1);
    places = mode == "circular" ? aten("remainder.Scalar", places, capacity)
                                : checkIndices(places, capacity, axis);
  }
  Tensor written = scatter(Combiner::Replace, moveAxis(cache, axis, 1), moveAxis(rows, axis, 1),
                           {unsqueeze(iota(batch), 1), places});
  return moveAxis(written, 1, axis);
}

static Tensor whereOp(const Tensor &condition, const Tensor &x, const Tensor &y) {
  require(condition.getDType() == DType::Bool, "expected a bool condition, got {}", condition);
  requireSameDType(x, y);
  return map(MapKind::Select, {condition, x, y});
}

static Tensor nonZero(const Tensor &x) {
  std::vector<Tensor> rows = findNonzero(atLeast1D(x));
  for (Tensor &row : rows)
    row = unsqueeze(row, 0);
  return slice(concatenate(rows, 0), 0, 0, x.getRank());
}

static Tensor compress(const Tensor &input, const Tensor &condition, std::optional<int64_t> dim) {
  requireRank(condition, 1, "the condition");
  Tensor x = dim ? input : flatten(input);
  int64_t axis = x.getAxis(dim.value_or(0));
  Tensor places = checkIndices(findNonzero(condition).front(), x.getSize(axis), axis);
  return moveAxis(gather(moveAxis(x, axis, 0), {places}), 0, axis);
}

template <>
void registerFamily<"Indexing">(Registry &ops) {
  ops.add(1, "Gather(Tensor data, Tensor indices, *, int axis=0)", gatherOp);
  ops.add(11, "GatherElements(Tensor data, Tensor indices, *, int axis=0)", gatherElements);
  ops.add(11, "GatherND(Tensor data, Tensor indices, *, int batch_dims=0)", gatherND);
  ops.add(9, "Scatter(Tensor data, Tensor indices, Tensor updates, *, int axis=0)",
          [](const Tensor &data, const Tensor &indices, const Tensor &updates, int64_t dim) {
            return scatterElements(data, indices, updates, dim, "none");
          });
  ops.add(11,
          "ScatterElements(Tensor data, Tensor indices, Tensor updates, *, int axis=0, str "
          "reduction=\"none\")",
          scatterElements);
  ops.add(11, "ScatterND(Tensor data, Tensor indices, Tensor updates, *, str reduction=\"none\")",
          scatterND);
  ops.add(24,
          "TensorScatter(Tensor past_cache, Tensor update, Tensor? write_indices, *, int axis=-2, "
          "str mode=\"linear\")",
          tensorScatter);
  ops.add(9, "Where(Tensor condition, Tensor X, Tensor Y)", whereOp);
  ops.add(9, "NonZero(Tensor X)", nonZero);
  ops.add(9, "Compress(Tensor input, Tensor condition, *, int? axis)", compress);
}

} // namespace rushlight::ops::onnx
