/// Ops that read or write the places that a tensor of indices names.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

using IndexList = std::vector<OptionalTensor>;

static bool isMask(const OptionalTensor &index) { return index && index->getDType() <= DType::U8; }

/// Replaces each mask with the indices of what it selects, one tensor for each of its axes.
static IndexList expandMasks(const Tensor &self, const IndexList &given) {
  IndexList list;
  for (const OptionalTensor &index : given) {
    if (!isMask(index)) {
      list.push_back(index);
      continue;
    }
    int64_t first = list.size(), end = first + index->getRank();
    require(first < end && end <= self.getRank(), "the mask {} does not fit {}", *index, self);
    for (Tensor &part : findNonzero(matchSizes(*index, getSizeRange(self, first, end), "the mask")))
      list.emplace_back(std::move(part));
  }
  return list;
}

namespace {
/// `self[indices]`, arranged for the primitives, which index leading axes.
struct AdvancedIndex {
  AdvancedIndex(const Tensor &self, const IndexList &given) {
    IndexList list = expandMasks(self, given);
    require(list.size() <= self.getRank(), "{} indices are too many for {}", int64_t(list.size()),
            self);
    for (size_t axis = 0; axis < list.size(); ++axis) {
      if (!list[axis])
        continue;
      order.push_back(axis);
      indices.push_back(wrapIndices(*list[axis], self.getSize(axis), axis));
    }
    require(!indices.empty(), "expected at least one index tensor");
    indices = broadcastAll(indices);

    // The indices' axes replace the indexed ones if those are adjacent, and otherwise come first.
    int64_t indexRank = indices[0].getRank();
    bool isAdjacent = order.back() - order.front() + 1 == order.size();
    resultOrder = getAxisRange(self.getRank() - order.size() + indexRank);
    if (isAdjacent)
      std::rotate(resultOrder.begin(), resultOrder.begin() + indexRank,
                  resultOrder.begin() + indexRank + order.front());

    gatheredSizes = indices[0].getSizes();
    for (int64_t axis = 0; axis < self.getRank(); ++axis)
      if (axis >= list.size() || !list[axis]) {
        order.push_back(axis);
        gatheredSizes.push_back(self.getSize(axis));
      }
  }

  Shape getResultSizes() const {
    Shape sizes;
    for (int64_t axis : resultOrder)
      sizes.push_back(gatheredSizes[axis]);
    return sizes;
  }

  std::vector<Tensor> indices;
  /// The permutations before and after the gather.
  Axes order, resultOrder;
  Shape gatheredSizes;
};
} // namespace

static Tensor indexTensor(const Tensor &self, const IndexList &list) {
  AdvancedIndex index(self, list);
  return permute(gather(permute(self, index.order), index.indices), index.resultOrder);
}

/// An assigned value may have more axes than its target, if they lead and have size 1.
static Tensor dropExtraAxes(const Tensor &values, int64_t rank) {
  Axes extra = getAxisRange(values.getRank() - rank);
  require(eq(countElements(values, extra), 1), "{} has too many dimensions to be assigned here",
          values);
  return squeeze(values, extra);
}

/// `self[:, ..., mask] = values`, with the mask's first axis at `axis`. It is a selection, in which
/// each chosen place counts the ones before it to find its value.
static Tensor putMasked(const Tensor &self, int64_t axis, const Tensor &mask, const Tensor &values,
                        bool accumulate) {
  int64_t end = axis + mask.getRank();
  require(end <= self.getRank(), "the mask {} has too many dimensions for {}", mask, self);
  Tensor flat =
      flatten(matchSizes(mask, getSizeRange(self, axis, end), "the mask")).to(DType::Bool);
  Shape sizes = concat(concat(getSizeRange(self, 0, axis), flat.getSizes()),
                       getSizeRange(self, end, self.getRank()));
  Tensor update = dropExtraAxes(values, sizes.size());
  int64_t dim = axis - int64_t(sizes.size());
  if (SymInt count = update.getRank() < -dim ? 1 : update.getSize(dim); count != 1) {
    require(count > 0, "assigning no values through a mask is not supported");
    Tensor ones = flat.to(DType::I64), total = sum(ones, {0});
    total = guard(total, equal(total, count) | eq(count, 1),
                  makeMessage("{} values are assigned, but the mask selects {}", count));
    Tensor rank = scan(Combiner::Sum, ones, 0);
    Tensor position = maximum(minimum(rank, minimum(total, count)) - 1, 0);
    update = moveAxis(gather(moveAxis(update, dim, 0), {position}), 0, dim);
  }
  Tensor old = reshape(self, sizes);
  update = broadcastTo(update, sizes);
  Tensor chosen = reshape(flat, withSize(Shape(sizes.size(), 1), axis, sizes[axis]));
  return reshape(where(chosen, accumulate ? old + update : update, old), self.getSizes());
}

static Tensor indexPut(const Tensor &self, const IndexList &list, const Tensor &given,
                       bool accumulate) {
  Tensor values = given.getRank() == 0 ? given.to(self.getDType()) : given;
  requireSameDType(self, values);
  auto mask = std::ranges::find_if(list, isMask);
  if (mask != list.end() && std::ranges::count_if(list, &OptionalTensor::has_value) == 1)
    return putMasked(self, mask - list.begin(), **mask, values, accumulate);

  AdvancedIndex index(self, list);
  Shape sizes = index.getResultSizes();
  Tensor update = permute(broadcastTo(dropExtraAxes(values, sizes.size()), sizes),
                          invertPermutation(index.resultOrder));
  Tensor result = scatter(accumulate ? Combiner::Sum : Combiner::Replace,
                          permute(self, index.order), update, index.indices);
  return permute(result, invertPermutation(index.order));
}

static Tensor checkIndexVector(const Tensor &self, int64_t dim, const Tensor &index) {
  require(index.getRank() <= 1, "expected a vector of indices, got {}", index);
  return checkIndices(atLeast1D(index), atLeast1D(self).getSize(dim), dim);
}

static Tensor indexSelect(const Tensor &self, int64_t dim, const Tensor &index) {
  Tensor rows = gather(moveAxis(atLeast1D(self), dim, 0), {checkIndexVector(self, dim, index)});
  return self.getRank() ? moveAxis(rows, 0, dim) : squeeze(matchSizes(rows, {1}, "the index"), {0});
}

namespace {
/// How a scatter merges the values that fall on one place.
struct Merge {
  static Merge parse(const std::string &name, bool includesTarget) {
    bool isSum = name == "sum" || name == "add" || name == "mean";
    bool isProduct = name == "prod" || name == "multiply";
    require(isSum || isProduct || name == "amin" || name == "amax",
            "expected the reduction sum, prod, mean, amin or amax, got '{}'", name);
    return {isSum            ? Combiner::Sum
            : isProduct      ? Combiner::Product
            : name == "amin" ? Combiner::Min
                             : Combiner::Max,
            name == "mean", includesTarget};
  }

  Tensor apply(Tensor target, const Tensor &update, const std::vector<Tensor> &indices) const {
    DType dtype = target.getDType();
    if (!includesTarget) // Any one of the values will do as the start of an extreme.
      target = scatter(Combiner::Replace, target,
                       combiner > Combiner::Product
                           ? update
                           : full({}, int(combiner == Combiner::Product), dtype),
                       indices);
    Tensor merged = scatter(combiner, target, update, indices);
    if (!isMean)
      return merged;
    require(dtype != DType::Bool, "bools have no mean");
    Tensor counts =
        maximum(scatter(Combiner::Sum, full(target.getSizes(), int(includesTarget), DType::I64),
                        full({}, 1, DType::I64), indices),
                1);
    if (!isInteger(dtype))
      return merged / counts;
    return (ops::apply(MapKind::Div, {merged, counts}) -
            (ops::apply(MapKind::Rem, {merged, counts}) < 0).to(DType::I64))
        .to(dtype);
  }

  Combiner combiner;
  bool isMean = false, includesTarget = true;
};
} // namespace

static Tensor scatterRows(Merge merge, const Tensor &self, int64_t dim, const Tensor &index,
                          const Tensor &source) {
  Tensor x = atLeast1D(self), rows = checkIndexVector(self, dim, index);
  Shape sizes = withSize(x.getSizes(), x.getAxis(dim), rows.getSize(0));
  Tensor update = moveAxis(matchSizes(atLeast1D(source), sizes, "the source"), dim, 0);
  Tensor result = merge.apply(moveAxis(x, dim, 0), update, {rows});
  return reshape(moveAxis(result, 0, dim), self.getSizes());
}

static Tensor indexCopy(const Tensor &self, int64_t dim, const Tensor &index,
                        const Tensor &source) {
  return scatterRows({Combiner::Replace}, self, dim, index, source);
}

static Tensor indexAdd(const Tensor &self, int64_t dim, const Tensor &index, const Tensor &source,
                       const Operand &alpha) {
  return scatterRows({Combiner::Sum}, self, dim, index, scale(source, alpha));
}

static Tensor indexReduce(const Tensor &self, int64_t dim, const Tensor &index,
                          const Tensor &source, const std::string &reduction, bool includesSelf) {
  return scatterRows(Merge::parse(reduction, includesSelf), self, dim, index, source);
}

static Tensor indexFill(const Tensor &self, int64_t dim, const Tensor &index,
                        const Operand &value) {
  requireRank(value, 0, "the value");
  require(index.getRank() <= 1, "expected a vector of indices, got {}", index);
  Tensor x = moveAxis(atLeast1D(self), dim, 0);
  Tensor result = scatter(Combiner::Replace, x, value.to(x.getDType()),
                          {wrapIndices(index, x.getSize(0), dim)});
  return reshape(moveAxis(result, 0, dim), self.getSizes());
}

static Tensor embedding(const Tensor &weight, const Tensor &indices, SymInt /*paddingIndex*/,
                        bool /*scalesGradient*/) {
  requireRank(weight, 2, "the weight");
  return gather(weight, {checkIndices(indices, weight.getSize(0), 0)});
}

static Tensor embeddingBackward(const Tensor &grad, const Tensor &indices, SymInt rowCount,
                                SymInt paddingIndex, bool scalesByFrequency) {
  requireFloat(grad);
  SymInt width = grad.getSize(-1), count = indices.getElementCount();
  requireValidSizes({rowCount, width});
  require(eq(grad.getElementCount(), count * width), "the gradient {} does not fit the indices {}",
          grad, indices);
  Tensor rows = checkIndices(flatten(indices), rowCount, 0);
  Tensor update = widen(reshape(grad, {count, width}));
  DType dtype = update.getDType();
  if (scalesByFrequency) {
    Tensor uses = scatter(Combiner::Sum, full({rowCount}, 0, dtype), full({}, 1, dtype), {rows});
    update = update / unsqueeze(gather(uses, {rows}), 1);
  }
  if (!(paddingIndex < 0).isTrue())
    update = where(unsqueeze(equal(rows, paddingIndex), 1), 0, update);
  return scatter(Combiner::Sum, full({rowCount, width}, 0, dtype), update, {rows})
      .to(grad.getDType());
}

/// For `gather` and `scatter`: `index` along `dim`, and each element's own place along the rest.
static std::vector<Tensor> getElementIndices(const Tensor &self, int64_t dim, const Tensor &index) {
  requireRank(index, self.getRank(), "the index");
  std::vector<Tensor> indices;
  for (int64_t axis = 0; axis < self.getRank(); ++axis) {
    if (axis == self.getAxis(dim)) {
      indices.push_back(checkIndices(index, self.getSize(axis), axis));
      continue;
    }
    require(index.getSize(axis) <= self.getSize(axis),
            "the index {} is larger than {} in dimension {}", index, self, axis);
    indices.push_back(getIndexAlong(index.getSizes(), axis));
  }
  return indices;
}

static Tensor gatherElements(const Tensor &self, int64_t dim, const Tensor &index) {
  Tensor x = atLeast1D(self);
  int64_t axis = x.getAxis(dim);
  if (index.getElementCount() == 0) // PyTorch then asks nothing of its rank or dtype.
    return full(index.getSizes(), 0, self.getDType());
  std::vector<Tensor> indices = getElementIndices(x, axis, atLeast1D(index));
  return reshape(gather(x, indices), index.getSizes());
}

static Tensor mergeElements(Merge merge, const Tensor &self, int64_t dim, const Tensor &index,
                            const Operand &source) {
  Tensor x = atLeast1D(self), places = atLeast1D(index);
  int64_t along = x.getAxis(dim);
  if (index.getElementCount() == 0)
    return self;
  std::vector<Tensor> indices = getElementIndices(x, along, places);
  Tensor update =
      source.isNumber() ? full(places.getSizes(), source, x.getDType()) : atLeast1D(source);
  requireRank(update, x.getRank(), "the source");
  for (int64_t axis = 0; axis < x.getRank(); ++axis) {
    require(places.getSize(axis) <= update.getSize(axis),
            "the index {} is larger than the source {}", index, source);
    update = slice(update, axis, 0, places.getSize(axis));
  }
  return reshape(merge.apply(x, update, indices), self.getSizes());
}

template <Combiner How>
static Tensor scatterElements(const Tensor &self, int64_t dim, const Tensor &index,
                              const Operand &source) {
  return mergeElements({How}, self, dim, index, source);
}

static Tensor scatterReduce(const Tensor &self, int64_t dim, const Tensor &index,
                            const Operand &source, const std::string &reduction,
                            bool includesSelf) {
  return mergeElements(Merge::parse(reduction, includesSelf), self, dim, index, source);
}

static Tensor scatterOnto(const Tensor &self, int64_t dim, const Tensor &index,
                          const Operand &source, const std::string &reduction) {
  return scatterReduce(self, dim, index, source, reduction, true);
}

static Tensor oneHot(const Tensor &self, SymInt classCount) {
  if (classCount == -1) {
    require(self.getElementCount() > 0, "the number of classes cannot be found from no elements");
    classCount =
        readInteger(amax(self.to(DType::I64), getAxisRange(self.getRank())), {0, maxSize - 1}) + 1;
  }
  require(classCount > 0, "the number of classes must be positive, got {}", classCount);
  Tensor classes = unsqueeze(checkIndices(self, classCount, self.getRank()), -1);
  requireValidSizes(concat(self.getSizes(), {classCount}));
  return equal(classes, iota(classCount)).to(DType::I64);
}

static Tensor take(const Tensor &self, const Tensor &index) {
  return gather(flatten(self), {wrapIndices(index, self.getElementCount(), 0)});
}

static Tensor takeAlong(const Tensor &self, const Tensor &index, std::optional<int64_t> dim) {
  if (!dim)
    return gatherElements(flatten(self), 0, flatten(index));
  requireRank(index, self.getRank(), "the index");
  int64_t axis = self.getAxis(*dim);
  Shape sizes =
      broadcastSizes(withSize(self.getSizes(), axis, 1), withSize(index.getSizes(), axis, 1));
  Tensor wrapped = wrapIndices(index, self.getSize(axis), axis);
  return gatherElements(broadcastTo(self, withSize(sizes, axis, self.getSize(axis))), axis,
                        broadcastTo(wrapped, withSize(sizes, axis, index.getSize(axis))));
}

/// The chosen places take the first elements of `source`, in order.
static Tensor maskedScatter(const Tensor &self, const Tensor &mask, const Tensor &source) {
  requireSameDType(self, source);
  require(mask.getDType() == DType::Bool, "expected a bool mask, got {}", mask);
  Shape sizes = broadcastSizes(self.getSizes(), mask.getSizes());
  SymInt count = source.getElementCount();
  Tensor chosen = flatten(broadcastTo(mask, sizes));
  Tensor ranks = where(chosen, scan(Combiner::Sum, chosen.to(DType::I64), 0), 0);
  ranks = guard(ranks, ranks <= count,
                makeMessage("the source has {} elements, but the mask asks for element {}", count));
  Tensor values = pad(flatten(source), {0}, {(count > 0).isTrue() ? 0 : 1}, 0);
  return where(mask, reshape(gather(values, {maximum(ranks - 1, 0)}), sizes), self);
}

static Tensor put(const Tensor &self, const Tensor &index, const Tensor &source, bool accumulate) {
  Tensor places = wrapIndices(flatten(index), self.getElementCount(), 0);
  Tensor values = matchSizes(flatten(source), places.getSizes(), "the source");
  return reshape(
      scatter(accumulate ? Combiner::Sum : Combiner::Replace, flatten(self), values, {places}),
      self.getSizes());
}

template <>
void ops::registerFamily<"Indexing">(OpRegistry &ops) {
  ops.add("aten::index.Tensor(Tensor self, Tensor?[] indices) -> Tensor", indexTensor);
  ops.add("aten::index_put(Tensor self, Tensor?[] indices, Tensor values, bool accumulate=False) "
          "-> Tensor",
          indexPut);
  ops.add("aten::_index_put_impl(Tensor self, Tensor?[] indices, Tensor values, bool "
          "accumulate=False, bool unsafe=False) -> Tensor",
          indexPut);
  ops.add("aten::index_select(Tensor self, int dim, Tensor index) -> Tensor", indexSelect);
  ops.add("aten::index_copy(Tensor self, int dim, Tensor index, Tensor source) -> Tensor",
          indexCopy);
  ops.add("aten::index_add(Tensor self, int dim, Tensor index, Tensor source, *, Scalar alpha=1) "
          "-> Tensor",
          indexAdd);
  ops.add("aten::embedding(Tensor weight, Tensor indices, SymInt padding_idx=-1, bool "
          "scale_grad_by_freq=False, bool sparse=False) -> Tensor",
          embedding);
  ops.add("aten::embedding_dense_backward(Tensor grad_output, Tensor indices, SymInt num_weights, "
          "SymInt padding_idx, bool scale_grad_by_freq) -> Tensor",
          embeddingBackward);
  ops.add("aten::gather(Tensor self, int dim, Tensor index, *, bool sparse_grad=False) -> Tensor",
          gatherElements);
  ops.add("aten::scatter.src(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
          scatterElements<Combiner::Replace>);
  ops.add("aten::scatter.value(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
          scatterElements<Combiner::Replace>);
  ops.add("aten::scatter_add(Tensor self, int dim, Tensor index, Tensor src) -> Tensor",
          scatterElements<Combiner::Sum>);
  ops.add("aten::one_hot(Tensor self, int num_classes=-1) -> Tensor", oneHot);
  ops.add("aten::scatter.reduce(Tensor self, int dim, Tensor index, Tensor src, *, str reduce) -> "
          "Tensor",
          scatterOnto);
  ops.add("aten::scatter.value_reduce(Tensor self, int dim, Tensor index, Scalar value, *, str "
          "reduce) -> Tensor",
          scatterOnto);
  ops.add("aten::scatter_reduce.two(Tensor self, int dim, Tensor index, Tensor src, str reduce, *, "
          "bool include_self=True) -> Tensor",
          scatterReduce);
  ops.add("aten::index_reduce(Tensor self, int dim, Tensor index, Tensor source, str reduce, *, "
          "bool include_self=True) -> Tensor",
          indexReduce);
  ops.add("aten::index_fill.int_Scalar(Tensor self, int dim, Tensor index, Scalar value) -> Tensor",
          indexFill);
  ops.add("aten::index_fill.int_Tensor(Tensor self, int dim, Tensor index, Tensor value) -> Tensor",
          indexFill);
  ops.add("aten::take(Tensor self, Tensor index) -> Tensor", take);
  ops.add("aten::take_along_dim(Tensor self, Tensor indices, int? dim=None) -> Tensor", takeAlong);
  ops.add("aten::masked_scatter(Tensor self, Tensor mask, Tensor source) -> Tensor", maskedScatter);
  ops.add("aten::put(Tensor self, Tensor index, Tensor source, bool accumulate=False) -> Tensor",
          put);
}
