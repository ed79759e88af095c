/// Quantiles, and medians that leave out NaN.
#include "Compose.h"
#include "Matrices.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The index of the last number in each sorted row, after which come the NaNs; or 0.
static Tensor findLastNumber(const Tensor &rows) {
  return maximum(sum((~isNaN(rows)).to(DType::I64), rows.getAxes({-1}), KeepDim) - 1, 0);
}

static TensorPair medianOfNumbers(const Tensor &self, int64_t dim, bool keepDim) {
  Tensor rows = moveAxis(atLeast1D(self), dim, -1);
  SymInt length = rows.getSize(-1);
  require(length > 0, "dimension {} has size 0, so it has no median", dim);
  Tensor index = takeElements(argsort(rows, false, floorDiv(length + 1, 2)),
                              apply(MapKind::Div, {findLastNumber(rows), Operand(2)}));
  auto finish = [&](const Tensor &column) {
    return keepDim && self.getRank() > 0 ? moveAxis(column, -1, dim) : getRow(column, 0, -1);
  };
  return {finish(takeElements(rows, index)), finish(index)};
}

static Tensor medianOfAllNumbers(const Tensor &self) {
  SymInt missing = eq(self.getElementCount(), 0).asInt();
  return std::get<0>(medianOfNumbers(pad(flatten(self), {0}, {missing}, notANumber), 0, false));
}

/// The values at `ranks`, which need not be whole, of sorted rows.
static Tensor interpolateRanks(const Tensor &sorted, const Tensor &ranks,
                               const std::string &method) {
  auto take = [&](const Tensor &whole) {
    return takeElements(sorted, clamp(whole.to(DType::I64), 0, sorted.getSize(-1) - 1));
  };
  Tensor below = floor(ranks), above = -floor(-ranks);
  if (method == "lower" || method == "higher" || method == "nearest")
    return take(method == "lower" ? below : method == "higher" ? above : roundEven(ranks));
  require(method == "linear" || method == "midpoint",
          "expected the interpolation linear, lower, higher, midpoint or nearest, got '{}'",
          method);
  Tensor weights = method == "linear" ? ranks - below : Tensor(Operand(0.5));
  return callOp("aten.lerp.Tensor", {take(below), take(above), weights.to(sorted.getDType())});
}

template <bool SkipsNaN>
static Tensor quantile(const Tensor &self, const Operand &given, std::optional<int64_t> dim,
                       bool keepDim, const std::string &method) {
  DType dtype = self.getDType();
  require((dtype == DType::F32 || dtype == DType::F64) && self.getElementCount() > 0,
          "expected some elements of dtype f32 or f64, got {}", self);
  require(given.getRank() <= 1 && (given.isNumber() || given.getDType() == dtype),
          "expected q to be a number or a vector of dtype {}, got {}", dtype, given);
  Tensor q = atLeast1D(given.to(dtype)),
         rows = dim ? moveAxis(atLeast1D(self), *dim, -1) : flatten(self);
  q = guardAll(q, (q >= 0) & (q <= 1), makeMessage("{} quantiles do not lie between 0 and 1"));
  SymInt length = rows.getSize(-1);
  Tensor sorted = takeElements(rows, argsort(rows, false, length));
  Tensor values = interpolateRanks(sorted, q * findLastNumber(rows).to(dtype), method);
  if (!SkipsNaN)
    values = where(isNaN(slice(sorted, -1, length - 1, 1)), notANumber, values);
  Shape sizes = getSizeRange(rows, 0, rows.getRank() - 1);
  if (keepDim && self.getRank() > 0)
    sizes = dim ? withSize(self.getSizes(), self.getAxis(*dim), 1) : Shape(self.getRank(), 1);
  return reshape(moveAxis(values, -1, 0), concat(given.getSizes(), sizes));
}

template <>
void ops::registerFamily<"Quantiles">(OpRegistry &ops) {
  ops.add("aten::nanmedian(Tensor self) -> Tensor", medianOfAllNumbers);
  ops.add("aten::nanmedian.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor "
          "indices)",
          medianOfNumbers);
  for (std::string_view overload : {"(Tensor self, Tensor q", ".scalar(Tensor self, float q"}) {
    std::string rest =
        format("{}, int? dim=None, bool keepdim=False, *, str interpolation=\"linear\") -> Tensor",
               overload);
    ops.add("aten::quantile" + rest, quantile<false>);
    ops.add("aten::nanquantile" + rest, quantile<true>);
  }
}
