/// Ops that put elements in order. All are stable, and rank NaN above every number.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

/// Integers that compare as the elements sort, and that have 32 bits if that is enough.
static Tensor getSortKeys(const Tensor &input) {
  requireReal(input);
  bool isWide = getByteSize(input.getDType()) == 8;
  DType keyType = isWide ? DType::I64 : DType::I32, dtype = input.getDType();
  if (!isFloat(dtype))
    return input.to(keyType);
  DType bitsType = isHalf(dtype) ? DType::I16 : keyType;
  int64_t greatest = std::numeric_limits<int64_t>::max() >> (64 - 8 * getByteSize(dtype));
  Tensor bits = Tensor::fromNode(getGraph().bitcast(input.read(), bitsType, input.getSizes()));
  bits = bits.to(keyType);
  Tensor magnitude = bits & greatest;
  int64_t ofInfinity = encodeFloat(infinity, dtype);
  return where(magnitude > ofInfinity, ofInfinity + 1, where(bits < 0, -magnitude, magnitude));
}

Tensor ops::argsort(const Tensor &input, bool isDescending, SymInt count) {
  Tensor keys = getSortKeys(input);
  return Tensor::fromNode(getGraph().sort((isDescending ? ~keys : keys).read(), count));
}

/// `dim` as the last axis. A tensor of rank 0 is one row.
static Tensor getRows(const Tensor &self, int64_t dim) {
  return moveAxis(atLeast1D(self), dim, -1);
}

/// The elements at `indices` of each row, and those indices, with their axis back at `dim`.
static TensorPair pick(const Tensor &self, int64_t dim, const Tensor &indices) {
  std::vector<Tensor> places;
  for (int64_t axis = 0; axis + 1 < indices.getRank(); ++axis)
    places.push_back(getIndexAlong(indices.getSizes(), axis));
  places.push_back(indices);
  auto restore = [&](const Tensor &rows) {
    return self.getRank() ? moveAxis(rows, -1, dim) : reshape(rows, {});
  };
  return {restore(gather(getRows(self, dim), places)), restore(indices)};
}

static TensorPair sortAlong(const Tensor &self, int64_t dim, bool isDescending) {
  Tensor rows = getRows(self, dim);
  return pick(self, dim, argsort(rows, isDescending, rows.getSize(-1)));
}

static Tensor argsortAlong(const Tensor &self, int64_t dim, bool isDescending) {
  return std::get<1>(sortAlong(self, dim, isDescending));
}

static TensorPair topk(const Tensor &self, SymInt count, int64_t dim, bool isLargest,
                       bool /*isSorted*/) {
  Tensor rows = getRows(self, dim);
  require(self.getDType() != DType::Bool, "expected numbers, got {}", self);
  require(count >= 0 && count <= rows.getSize(-1), "cannot take {} of {} elements", count,
          rows.getSize(-1));
  return pick(self, dim, argsort(rows, isLargest, self.getRank() ? count : 1));
}

static TensorPair pickOne(const Tensor &self, int64_t dim, const Tensor &index, bool keepDim) {
  auto [values, indices] = pick(self, dim, index);
  Axes dropped = keepDim ? Axes() : self.getAxes({dim});
  return {squeeze(values, dropped), squeeze(indices, dropped)};
}

static TensorPair kthValue(const Tensor &self, SymInt rank, int64_t dim, bool keepDim) {
  Tensor rows = getRows(self, dim);
  require(rank >= 1 && rank <= rows.getSize(-1), "there is no element number {} among {}", rank,
          rows.getSize(-1));
  return pickOne(self, dim, slice(argsort(rows, false, rank), -1, rank - 1, 1), keepDim);
}

/// The lower of the two middle elements, or the first NaN.
static TensorPair medianAlong(const Tensor &self, int64_t dim, bool keepDim) {
  Tensor rows = getRows(self, dim);
  SymInt length = rows.getSize(-1), middle = floorDiv(length - 1, 2);
  require(length > 0, "dimension {} has size 0, so it has no median", dim);
  Tensor index = slice(argsort(rows, false, middle + 1), -1, middle, 1);
  if (isFloat(self.getDType())) {
    Tensor firstNaN = reduce(Combiner::Min, where(isNaN(rows), iota(length), length),
                             {rows.getRank() - 1}, KeepDim);
    index = where(firstNaN < length, firstNaN, index);
  }
  return pickOne(self, dim, index, keepDim);
}

template <>
void ops::registerFamily<"Sorting">(OpRegistry &ops) {
  ops.add("aten::sort(Tensor self, int dim=-1, bool descending=False) -> (Tensor values, Tensor "
          "indices)",
          sortAlong);
  ops.add("aten::sort.stable(Tensor self, *, bool? stable, int dim=-1, bool descending=False) -> "
          "(Tensor values, Tensor indices)",
          [](const Tensor &self, std::optional<bool>, int64_t dim, bool isDescending) {
            return sortAlong(self, dim, isDescending);
          });
  ops.add("aten::argsort(Tensor self, int dim=-1, bool descending=False) -> Tensor", argsortAlong);
  ops.add("aten::argsort.stable(Tensor self, *, bool stable, int dim=-1, bool descending=False) -> "
          "Tensor",
          [](const Tensor &self, bool, int64_t dim, bool isDescending) {
            return argsortAlong(self, dim, isDescending);
          });
  ops.add("aten::msort(Tensor self) -> Tensor",
          [](const Tensor &self) { return std::get<0>(sortAlong(self, 0, false)); });
  ops.add("aten::topk(Tensor self, SymInt k, int dim=-1, bool largest=True, bool sorted=True) -> "
          "(Tensor values, Tensor indices)",
          topk);
  ops.add("aten::kthvalue(Tensor self, SymInt k, int dim=-1, bool keepdim=False) -> (Tensor "
          "values, Tensor indices)",
          kthValue);
  ops.add("aten::median.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor "
          "indices)",
          medianAlong);
  ops.add("aten::median(Tensor self) -> Tensor",
          [](const Tensor &self) { return std::get<0>(medianAlong(flatten(self), 0, false)); });
}
