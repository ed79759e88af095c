/// Ops that find runs of equal elements, as they lie or once they are sorted. No NaN equals
/// another.
#include "Matrices.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The stable order of rows, by their first element, then their second, and so on.
static Tensor sortRows(const Tensor &rows) {
  SymInt count = rows.getSize(0), width = rows.getSize(1);
  if (width == 1)
    return argsort(flatten(rows), false, count);
  return runLoop(width, {iota(count)}, [&](SymInt trip, const Tensors &carried) -> Tensors {
    Tensor keys = gather(getRow(rows, width - 1 - trip, 1), {carried[0]});
    return {gather(carried[0], {argsort(keys, false, count)})};
  })[0];
}

/// The first item of each run along axis 0, the run of each item, and the length of each run.
static TensorTriple findRuns(const Tensor &items, bool sorts) {
  SymInt count = items.getSize(0);
  Tensor rows = reshape(items, {count, product(getSizeRange(items, 1, items.getRank()))});
  Tensor places = iota(count), order = sorts ? sortRows(rows) : places;
  Tensor previous = gather(order, {maximum(places - 1, 0)});
  Tensor isFirst =
      equal(places, 0) | amax(~equal(gather(rows, {order}), gather(rows, {previous})), {1});
  Tensor starts = findNonzero(isFirst)[0],
         runs = scan(Combiner::Sum, isFirst.to(DType::I64), 0) - 1;
  Tensor ends = slice(pad(starts, {0}, {1}, count), 0, 1, starts.getSize(0));
  return {gather(items, {gather(order, {starts})}),
          sorts ? scatter(Combiner::Replace, places, runs, {order}) : runs, ends - starts};
}

static TensorTriple findUnique(const Tensor &self, bool sorts, bool wantsInverse,
                               bool wantsCounts) {
  auto [values, inverse, counts] = findRuns(flatten(self), sorts);
  Tensor none = getPlaceholder(DType::I64);
  return {values, wantsInverse ? reshape(inverse, self.getSizes()) : none,
          wantsCounts ? counts : none};
}

/// PyTorch gives all results of this, whichever are asked for.
static TensorTriple findUniqueAlong(const Tensor &self, int64_t dim, bool sorts) {
  Tensor items = moveAxis(self, self.getAxis(dim), 0);
  require(product(getSizeRange(items, 1, items.getRank())) > 0,
          "only dimension {} of {} may have size 0", dim, self);
  auto [values, inverse, counts] = findRuns(items, sorts);
  return {moveAxis(values, 0, dim), inverse, counts};
}

static TensorTriple uniqueConsecutive(const Tensor &self, bool wantsInverse, bool wantsCounts,
                                      std::optional<int64_t> dim) {
  if (dim && (self.getRank() != 1 || *dim != 0))
    return findUniqueAlong(self, *dim, false);
  return findUnique(self, false, wantsInverse, wantsCounts);
}

/// The least of the commonest values, and the last index that holds it.
static TensorPair mode(const Tensor &self, int64_t dim, bool keepDim) {
  Tensor rows = moveAxis(atLeast1D(self), dim, -1);
  SymInt length = rows.getSize(-1);
  require(length > 0, "dimension {} has size 0, so it has no mode", dim);
  int64_t last = rows.getRank() - 1;
  Tensor order = argsort(rows, false, length), sorted = takeElements(rows, order),
         places = iota(length);
  Tensor previous = takeElements(sorted, broadcastTo(maximum(places - 1, 0), rows.getSizes()));
  Tensor earlier = places - scan(Combiner::Max, where(equal(sorted, previous), 0, places), last);
  Tensor isBest = equal(earlier, amax(earlier, {last}, KeepDim));
  Tensor best = reduce(Combiner::Min, where(isBest, places, length - 1), {last}, KeepDim);
  auto finish = [&](const Tensor &whole) {
    Tensor result = moveAxis(takeElements(whole, best), -1, dim);
    return keepDim && self.getRank() > 0 ? result : getRow(result, 0, dim);
  };
  return {finish(sorted), finish(order)};
}

template <>
void ops::registerFamily<"Unique">(OpRegistry &ops) {
  ops.add(
      "aten::_unique(Tensor self, bool sorted=True, bool return_inverse=False) -> (Tensor, Tensor)",
      [](const Tensor &self, bool, bool wantsInverse) {
        auto [values, inverse, counts] = findUnique(self, true, wantsInverse, false);
        return TensorPair(values, inverse);
      });
  ops.add("aten::_unique2(Tensor self, bool sorted=True, bool return_inverse=False, bool "
          "return_counts=False) -> (Tensor, Tensor, Tensor)",
          [](const Tensor &self, bool, bool wantsInverse, bool wantsCounts) {
            return findUnique(self, true, wantsInverse, wantsCounts);
          });
  ops.add(
      "aten::unique_dim(Tensor self, int dim, bool sorted=True, bool return_inverse=False, bool "
      "return_counts=False) -> (Tensor, Tensor, Tensor)",
      [](const Tensor &self, int64_t dim, bool, bool, bool) {
        return findUniqueAlong(self, dim, true);
      });
  ops.add(
      "aten::unique_consecutive(Tensor self, bool return_inverse=False, bool return_counts=False, "
      "int? dim=None) -> (Tensor, Tensor, Tensor)",
      uniqueConsecutive);
  ops.add("aten::unique_dim_consecutive(Tensor self, int dim, bool return_inverse=False, bool "
          "return_counts=False) -> (Tensor, Tensor, Tensor)",
          [](const Tensor &self, int64_t dim, bool, bool) {
            return findUniqueAlong(self, dim, false);
          });
  ops.add(
      "aten::mode(Tensor self, int dim=-1, bool keepdim=False) -> (Tensor values, Tensor indices)",
      mode);
}
