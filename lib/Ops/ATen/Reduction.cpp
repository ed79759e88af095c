/// Reductions and scans.
#include "../Complex.h"
#include "../Doubling.h"
#include "../Elementary.h"

#include "rushlight/Ops/Loops.h"

using namespace rushlight;
using namespace rushlight::ops;

using OptionalDims = std::optional<Axes>;

/// Sums and products of integers are i64 unless a dtype is given.
static Tensor toAccumulator(const Tensor &self, OptionalDType dtype) {
  return self.to(dtype.value_or(isIntegerOrBool(self.getDType()) ? DType::I64 : self.getDType()));
}

static Tensor sumDims(const Tensor &self, const OptionalDims &dims, bool keepDim,
                      OptionalDType dtype) {
  return sum(toAccumulator(self, dtype), getReducedAxes(self, dims), keepDim);
}

static Tensor meanDims(const Tensor &self, const OptionalDims &dims, bool keepDim,
                       OptionalDType dtype) {
  DType result = dtype.value_or(self.getDType());
  require(!isIntegerOrBool(result), "expected a floating-point dtype, got {}", result);
  return mean(self.to(getComputeType(result)), getReducedAxes(self, dims), keepDim).to(result);
}

static Tensor prodAll(const Tensor &self, OptionalDType dtype) {
  return reduce(Combiner::Product, toAccumulator(self, dtype), getAxisRange(self.getRank()));
}

static Tensor prodDim(const Tensor &self, int64_t dim, bool keepDim, OptionalDType dtype) {
  return reduce(Combiner::Product, toAccumulator(self, dtype), self.getAxes({dim}), keepDim);
}

template <Combiner How>
static Tensor accumulate(const Tensor &self, int64_t dim, OptionalDType dtype) {
  Tensor x = toAccumulator(self, dtype);
  Axes axes = x.getAxes({dim});
  return axes.empty() ? x : scan(How, x, axes[0]);
}

template <Combiner How>
static Tensor extremum(const Tensor &self, const Axes &dims, bool keepDim) {
  Axes axes = getReducedAxes(self, dims);
  require(countElements(self, axes) > 0, "cannot find an extreme among no elements of {}", self);
  return reduce(How, self, axes, keepDim);
}

template <Combiner How>
static Tensor extremumOfAll(const Tensor &self) {
  return extremum<How>(self, {}, DropDim);
}

/// The extreme and the first index that holds it. NaN beats every number.
template <Combiner How>
static TensorPair extremumWithIndex(const Tensor &self, int64_t dim, bool keepDim) {
  Axes axes = self.getAxes({dim});
  if (axes.empty())
    return {self, Tensor::fromInteger(0)};
  Tensor x = widen(self), best = extremum<How>(x, axes, KeepDim);
  Tensor isBest = isFloat(x.getDType()) ? equal(x, best) | isNaN(x) : equal(x, best);
  Tensor candidates = where(isBest, getIndexAlong(x.getSizes(), axes[0]), x.getSize(dim));
  return {(keepDim ? best : squeeze(best, axes)).to(self.getDType()),
          reduce(Combiner::Min, candidates, axes, keepDim)};
}

template <Combiner How>
static Tensor indexOfExtremum(const Tensor &self, std::optional<int64_t> dim, bool keepDim) {
  if (dim)
    return std::get<1>(extremumWithIndex<How>(self, *dim, keepDim));
  return reshape(indexOfExtremum<How>(flatten(self), 0, DropDim),
                 Shape(keepDim ? self.getRank() : 0, 1));
}

/// `any` and `all`, for which an empty list of dims means none.
template <Combiner How>
static Tensor logicalDims(const Tensor &self, const OptionalDims &dims, bool keepDim) {
  Axes axes = dims ? self.getAxes(*dims) : getAxisRange(self.getRank());
  Tensor result = reduce(How, self.to(DType::Bool), axes, keepDim);
  return self.getDType() == DType::U8 ? result.to(DType::U8) : result;
}

template <Combiner How>
static Tensor logicalDim(const Tensor &self, int64_t dim, bool keepDim) {
  return logicalDims<How>(self, Axes{dim}, keepDim);
}

template <Combiner How>
static Tensor logicalAll(const Tensor &self) {
  return logicalDims<How>(self, std::nullopt, DropDim);
}

static Tensor logSumExp(const Tensor &self, const Axes &dims, bool keepDim) {
  DType dtype = getFloatType(self.getDType());
  Tensor x = widenAs(self, dtype);
  Axes axes = getReducedAxes(self, dims);
  Tensor greatest = amax(getParts(x).real, axes, KeepDim);
  Tensor shift = where(equal(abs(greatest), infinity), 0, greatest);
  Tensor result = log(sum(exp(x - shift), axes, KeepDim)) + shift;
  return (keepDim ? result : squeeze(result, axes)).to(dtype);
}

static Tensor logCumSumExp(const Tensor &self, int64_t dim) {
  DType dtype = self.getDType();
  require(!isIntegerOrBool(dtype), "expected a floating-point tensor, got {}", self);
  Axes axes = self.getAxes({dim});
  if (axes.empty())
    return self;
  if (!isComplex(dtype))
    return scanByDoubling(widen(self), axes[0], logAddExp).to(dtype);
  // The order of the steps decides which multiple of 2 pi an imaginary part gets.
  return runLoop(self.getSize(dim) - 1, {widen(self)},
                 [&](SymInt index, const Tensors &carried) {
                   const Tensor &x = carried[0];
                   return Tensors{
                       withRow(x, index + 1,
                               logAddExp(getRow(x, index + 1, dim), getRow(x, index, dim)), dim)};
                 })[0]
      .to(dtype);
}

enum class Spread : uint8_t { Variance, Deviation };

template <Spread Kind>
static TensorPair spreadAndMean(const Tensor &self, const OptionalDims &dims,
                                const std::optional<Operand> &correction, bool keepDim) {
  DType dtype = self.getDType();
  require(!isIntegerOrBool(dtype), "expected a floating-point tensor, got {}", self);
  // As in PyTorch. In f64 no square of a narrower number overflows or underflows.
  Tensor x = self.to(promoteTypes(dtype, DType::F64));
  Axes axes = getReducedAxes(self, dims);
  Tensor average = mean(x, axes, KeepDim), deviation = x - average;
  Tensor freedom = maximum(countElements(x, axes) - correction.value_or(1), 0);
  Tensor variance = sum(squareMagnitude(deviation), axes, keepDim) / freedom;
  return {(Kind == Spread::Deviation ? sqrt(variance) : variance).to(getComponentType(dtype)),
          (keepDim ? average : squeeze(average, axes)).to(dtype)};
}

template <Spread Kind>
static Tensor spread(const Tensor &self, const OptionalDims &dims,
                     const std::optional<Operand> &correction, bool keepDim) {
  return std::get<0>(spreadAndMean<Kind>(self, dims, correction, keepDim));
}

template <Spread Kind>
static TensorPair spreadAndMeanDims(const Tensor &self, const OptionalDims &dims, bool unbiased,
                                    bool keepDim) {
  return spreadAndMean<Kind>(self, dims, int(unbiased), keepDim);
}

template <Spread Kind>
static Tensor spreadDims(const Tensor &self, const OptionalDims &dims, bool unbiased,
                         bool keepDim) {
  return spread<Kind>(self, dims, int(unbiased), keepDim);
}

template <Spread Kind>
static Tensor spreadOfAll(const Tensor &self, bool unbiased) {
  return spreadDims<Kind>(self, std::nullopt, unbiased, DropDim);
}

/// The `prims` reductions take an empty list to mean no axes, which a new one of size 1 stands for.
static std::pair<Tensor, Axes> getPrimsOperands(const Tensor &self, const OptionalDims &dims,
                                                OptionalDType dtype) {
  Tensor x = self.to(dtype.value_or(self.getDType()));
  if (dims && dims->empty())
    return {unsqueeze(x, 0), {0}};
  return {x, getReducedAxes(x, dims)};
}

template <Combiner How>
static Tensor primsReduce(const Tensor &self, const OptionalDims &dims, OptionalDType dtype) {
  auto [x, axes] = getPrimsOperands(self, dims, dtype);
  return How == Combiner::Min || How == Combiner::Max ? extremum<How>(x, axes, DropDim)
                                                      : reduce(How, x, axes);
}

static Tensor primsVar(const Tensor &self, const OptionalDims &dims,
                       const std::optional<Operand> &correction, OptionalDType dtype) {
  auto [x, axes] = getPrimsOperands(self, dims, dtype);
  return spread<Spread::Variance>(x, axes, correction, DropDim);
}

static TensorPair bothExtremes(const Tensor &self, std::optional<int64_t> dim, bool keepDim) {
  Axes dims = dim ? Axes{*dim} : Axes{};
  return {extremum<Combiner::Min>(self, dims, keepDim),
          extremum<Combiner::Max>(self, dims, keepDim)};
}

static Tensor countNonzero(const Tensor &self, const Axes &dims) {
  return sumDims(self.to(DType::Bool), dims, DropDim, std::nullopt);
}

static Tensor nanSum(const Tensor &self, const OptionalDims &dims, bool keepDim,
                     OptionalDType dtype) {
  return sumDims(where(isNaN(self), SymBool(false), self), dims, keepDim, dtype);
}

/// The extreme so far, and the last index that holds it.
template <Combiner How>
static TensorPair runningExtremum(const Tensor &self, int64_t dim) {
  requireReal(self);
  Axes axes = self.getAxes({dim});
  if (axes.empty())
    return {self, Tensor::fromInteger(0)};
  Tensor best = scan(How, self, axes[0]);
  Tensor candidates =
      where(equal(self, best) | isNaN(self), getIndexAlong(self.getSizes(), axes[0]), 0);
  return {best, scan(Combiner::Max, candidates, axes[0])};
}

static Tensor trace(const Tensor &self) {
  requireRank(self, 2, "the matrix");
  return sumDims(diagonal(self, 0, 0, 1), {}, DropDim, std::nullopt);
}

static Tensor differences(const Tensor &self, int64_t order, int64_t dim,
                          const OptionalTensor &first, const OptionalTensor &last) {
  require(order >= 0 && order <= 1024, "the order must lie between 0 and 1024, got {}", order);
  int64_t axis = self.getAxis(dim);
  if (order == 0)
    return self;
  DType dtype = getPromotedType({first.value_or(self), self, last.value_or(self)});
  std::vector<Tensor> parts;
  for (const OptionalTensor &part : {first, OptionalTensor(self), last})
    if (part)
      parts.push_back(part->to(dtype));
  Tensor x = concatenate(parts, axis);
  for (; order > 0; --order) {
    Tensor later = sliceRange(x, axis, 1, std::nullopt, 1),
           earlier = slice(x, axis, 0, later.getSize(axis));
    x = dtype == DType::Bool ? later ^ earlier : later - earlier;
  }
  return x;
}

template <>
void ops::registerFamily<"Reduction">(OpRegistry &ops) {
  ops.add(
      "aten::sum(Tensor self, *, ScalarType? dtype=None) -> Tensor",
      [](const Tensor &self, OptionalDType dtype) { return sumDims(self, {}, DropDim, dtype); });
  ops.add("aten::sum.dim_IntList(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? "
          "dtype=None) -> Tensor",
          sumDims);
  ops.add(
      "aten::mean(Tensor self, *, ScalarType? dtype=None) -> Tensor",
      [](const Tensor &self, OptionalDType dtype) { return meanDims(self, {}, DropDim, dtype); });
  ops.add("aten::mean.dim(Tensor self, int[1]? dim, bool keepdim=False, *, ScalarType? dtype=None) "
          "-> Tensor",
          meanDims);
  ops.add("aten::prod(Tensor self, *, ScalarType? dtype=None) -> Tensor", prodAll);
  ops.add("aten::prod.dim_int(Tensor self, int dim, bool keepdim=False, *, ScalarType? dtype=None) "
          "-> Tensor",
          prodDim);
  ops.add("aten::cumsum(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
          accumulate<Combiner::Sum>);
  ops.add("aten::cumprod(Tensor self, int dim, *, ScalarType? dtype=None) -> Tensor",
          accumulate<Combiner::Product>);

  ops.add("aten::amax(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
          extremum<Combiner::Max>);
  ops.add("aten::amin(Tensor self, int[1] dim=[], bool keepdim=False) -> Tensor",
          extremum<Combiner::Min>);
  ops.add("aten::max(Tensor self) -> Tensor", extremumOfAll<Combiner::Max>);
  ops.add("aten::min(Tensor self) -> Tensor", extremumOfAll<Combiner::Min>);
  ops.add(
      "aten::max.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
      extremumWithIndex<Combiner::Max>);
  ops.add(
      "aten::min.dim(Tensor self, int dim, bool keepdim=False) -> (Tensor values, Tensor indices)",
      extremumWithIndex<Combiner::Min>);
  ops.add("aten::argmax(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
          indexOfExtremum<Combiner::Max>);
  ops.add("aten::argmin(Tensor self, int? dim=None, bool keepdim=False) -> Tensor",
          indexOfExtremum<Combiner::Min>);

  ops.add("aten::any(Tensor self) -> Tensor", logicalAll<Combiner::Max>);
  ops.add("aten::any.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
          logicalDim<Combiner::Max>);
  ops.add("aten::any.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",
          logicalDims<Combiner::Max>);
  ops.add("aten::all(Tensor self) -> Tensor", logicalAll<Combiner::Min>);
  ops.add("aten::all.dim(Tensor self, int dim, bool keepdim=False) -> Tensor",
          logicalDim<Combiner::Min>);
  ops.add("aten::all.dims(Tensor self, int[]? dim=None, bool keepdim=False) -> Tensor",
          logicalDims<Combiner::Min>);

  ops.add("aten::var(Tensor self, bool unbiased=True) -> Tensor", spreadOfAll<Spread::Variance>);
  ops.add(
      "aten::var.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> Tensor",
      spreadDims<Spread::Variance>);
  ops.add("aten::var.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
          "keepdim=False) -> Tensor",
          spread<Spread::Variance>);
  ops.add("aten::var_mean.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> "
          "(Tensor, Tensor)",
          spreadAndMeanDims<Spread::Variance>);
  ops.add("aten::var_mean.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
          "bool keepdim=False) -> (Tensor, Tensor)",
          spreadAndMean<Spread::Variance>);
  ops.add("aten::std(Tensor self, bool unbiased=True) -> Tensor", spreadOfAll<Spread::Deviation>);
  ops.add(
      "aten::std.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> Tensor",
      spreadDims<Spread::Deviation>);
  ops.add("aten::std.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, bool "
          "keepdim=False) -> Tensor",
          spread<Spread::Deviation>);
  ops.add("aten::logsumexp(Tensor self, int[1] dim, bool keepdim=False) -> Tensor", logSumExp);
  ops.add("prims::sum(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None) -> Tensor",
          primsReduce<Combiner::Sum>);
  ops.add("prims::prod(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None) -> Tensor",
          primsReduce<Combiner::Product>);
  ops.add("prims::amax(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None) -> Tensor",
          primsReduce<Combiner::Max>);
  ops.add("prims::amin(Tensor inp, int[]? dims, *, ScalarType? output_dtype=None) -> Tensor",
          primsReduce<Combiner::Min>);
  ops.add("prims::var(Tensor inp, int[]? dims, float? correction=1, *, ScalarType? "
          "output_dtype=None) -> Tensor",
          primsVar);
  ops.add("aten::var_mean(Tensor self, bool unbiased=True) -> (Tensor, Tensor)",
          [](const Tensor &self, bool unbiased) {
            return spreadAndMeanDims<Spread::Variance>(self, std::nullopt, unbiased, DropDim);
          });
  ops.add("aten::std_mean.dim(Tensor self, int[1]? dim, bool unbiased=True, bool keepdim=False) -> "
          "(Tensor, Tensor)",
          spreadAndMeanDims<Spread::Deviation>);
  ops.add("aten::std_mean.correction(Tensor self, int[1]? dim=None, *, Scalar? correction=None, "
          "bool keepdim=False) -> (Tensor, Tensor)",
          spreadAndMean<Spread::Deviation>);
  ops.add("aten::aminmax(Tensor self, *, int? dim=None, bool keepdim=False) -> (Tensor min, Tensor "
          "max)",
          bothExtremes);
  ops.add("aten::count_nonzero.dim_IntList(Tensor self, int[] dim) -> Tensor", countNonzero);
  ops.add("aten::count_nonzero(Tensor self, int? dim=None) -> Tensor",
          [](const Tensor &self, std::optional<int64_t> dim) {
            return countNonzero(self, dim ? Axes{*dim} : Axes{});
          });
  ops.add("aten::nansum(Tensor self, int[1]? dim=None, bool keepdim=False, *, ScalarType? "
          "dtype=None) -> Tensor",
          nanSum);
  ops.add("aten::cummax(Tensor self, int dim) -> (Tensor values, Tensor indices)",
          runningExtremum<Combiner::Max>);
  ops.add("aten::cummin(Tensor self, int dim) -> (Tensor values, Tensor indices)",
          runningExtremum<Combiner::Min>);
  ops.add("aten::trace(Tensor self) -> Tensor", trace);
  ops.add("aten::diff(Tensor self, int n=1, int dim=-1, Tensor? prepend=None, Tensor? append=None) "
          "-> Tensor",
          differences);
  ops.add("aten::logcumsumexp(Tensor self, int dim) -> Tensor", logCumSumExp);
}
