/// Reductions, scans, and ops that put elements in order. Integers keep their dtype.
#include "Define.h"

namespace rushlight::ops::onnx {

/// Reduces widened elements over ascending axes, which may be none.
using Reducer = Tensor (*)(const Tensor &x, const Axes &axes, bool keepsDims);

template <Combiner How>
static Tensor combine(const Tensor &x, const Axes &axes, bool keepsDims) {
  return reduce(How, x, axes, keepsDims);
}

static Tensor toReal(const Tensor &x) { return isFloat(x.getDType()) ? x : x.to(DType::F64); }

static Tensor average(const Tensor &x, const Axes &axes, bool keepsDims) {
  if (isFloat(x.getDType()))
    return mean(x, axes, keepsDims);
  return apply(MapKind::Div,
               {sum(x.to(DType::I64), axes, keepsDims), Operand(countElements(x, axes))});
}

static Tensor sumMagnitudes(const Tensor &x, const Axes &axes, bool keepsDims) {
  return sum(abs(x), axes, keepsDims);
}

static Tensor sumSquares(const Tensor &x, const Axes &axes, bool keepsDims) {
  return sum(x * x, axes, keepsDims);
}

static Tensor getEuclideanNorm(const Tensor &x, const Axes &axes, bool keepsDims) {
  return sqrt(sumSquares(toReal(x), axes, keepsDims));
}

static Tensor logSum(const Tensor &x, const Axes &axes, bool keepsDims) {
  return log(sum(toReal(x), axes, keepsDims));
}

static Tensor logSumExp(const Tensor &x, const Axes &axes, bool keepsDims) {
  return axes.empty() ? x : aten("logsumexp", toReal(x), axes, keepsDims);
}

template <Reducer How>
static Tensor reduceAlong(const Tensor &x, const std::optional<Axes> &given, bool keepsDims,
                          bool emptyMeansNone) {
  Axes axes = emptyMeansNone ? x.getAxes(given.value_or(Axes())) : getReducedAxes(x, given);
  return How(widen(x), axes, keepsDims).to(x.getDType());
}

/// The axes are an attribute before `opset`, and then an input.
template <Reducer How>
static void addReduction(Registry &ops, std::string_view name, int64_t opset = 18) {
  ops.add(1, format("{}(Tensor data, *, int[]? axes, bool keepdims=1)", name),
          [](const Tensor &x, const std::optional<Axes> &axes, bool keepsDims) {
            return reduceAlong<How>(x, axes, keepsDims, false);
          });
  ops.add(opset,
          format("{}(Tensor data, Axis[]? axes, *, bool keepdims=1, bool noop_with_empty_axes=0)",
                 name),
          reduceAlong<How>);
}

static Tensor reverse(const Tensor &x, int64_t axis) { return aten("flip", x, Axes{axis}); }

template <bool IsMax>
static Tensor findExtremum(const Tensor &x, int64_t axis, bool keepsDims, bool takesLast) {
  Tensor index =
      aten(IsMax ? "argmax" : "argmin", takesLast ? reverse(x, axis) : x, axis, keepsDims);
  return takesLast ? x.getSize(axis) - 1 - index : index;
}

template <Combiner How>
static Tensor accumulate(const Tensor &input, int64_t dim, bool isExclusive, bool isReversed) {
  int64_t axis = input.getAxis(dim);
  Tensor x = isReversed ? reverse(input, axis) : input;
  if (Shape none(x.getRank(), 0); isExclusive)
    x = slice(pad(x, withSize(none, axis, 1), none, How == Combiner::Product ? 1 : 0), axis, 0,
              input.getSize(axis));
  Tensor result = scan(How, x, axis);
  return isReversed ? reverse(result, axis) : result;
}

static TensorPair takeTop(const Tensor &x, SymInt count, int64_t axis, bool isLargest,
                          bool isSorted) {
  std::vector<Value> results = callAtenForAll("topk", x, count, axis, isLargest, isSorted);
  return {std::get<Tensor>(results[0]), std::get<Tensor>(results[1])};
}

/// The distinct items, where each occurs first, the place of each item among them, and their
/// counts.
static auto findUnique(const Tensor &input, std::optional<int64_t> given, bool isSorted) {
  Tensor x = given ? input : flatten(input);
  int64_t axis = x.getAxis(given.value_or(0));
  std::vector<Value> results = callAtenForAll("unique_dim", x, axis);
  Tensor values = std::get<Tensor>(results[0]), places = std::get<Tensor>(results[1]),
         counts = std::get<Tensor>(results[2]);
  SymInt length = x.getSize(axis), distinct = values.getSize(axis);
  Tensor firsts =
      scatter(Combiner::Min, full({distinct}, length, DType::I64), iota(length), {places});
  if (isSorted)
    return std::tuple(values, firsts, places, counts);
  Tensor order = argsort(firsts, /*isDescending=*/false, distinct);
  Tensor ranks = scatter(Combiner::Replace, order, iota(distinct), {order});
  return std::tuple(moveAxis(gather(moveAxis(values, axis, 0), {order}), 0, axis),
                    gather(firsts, {order}), gather(ranks, {places}), gather(counts, {order}));
}

template <>
void registerFamily<"Reduction">(Registry &ops) {
  addReduction<combine<Combiner::Sum>>(ops, "ReduceSum", 13);
  addReduction<combine<Combiner::Product>>(ops, "ReduceProd");
  addReduction<combine<Combiner::Min>>(ops, "ReduceMin");
  addReduction<combine<Combiner::Max>>(ops, "ReduceMax");
  addReduction<average>(ops, "ReduceMean");
  addReduction<sumMagnitudes>(ops, "ReduceL1");
  addReduction<getEuclideanNorm>(ops, "ReduceL2");
  addReduction<sumSquares>(ops, "ReduceSumSquare");
  addReduction<logSum>(ops, "ReduceLogSum");
  addReduction<logSumExp>(ops, "ReduceLogSumExp");
  ops.add(1, "ArgMax(Tensor data, *, int axis=0, bool keepdims=1, bool select_last_index=0)",
          findExtremum<true>);
  ops.add(1, "ArgMin(Tensor data, *, int axis=0, bool keepdims=1, bool select_last_index=0)",
          findExtremum<false>);

  ops.add(11, "CumSum(Tensor x, Axis axis, *, bool exclusive=0, bool reverse=0)",
          accumulate<Combiner::Sum>);
  ops.add(26, "CumProd(Tensor x, Axis axis, *, bool exclusive=0, bool reverse=0)",
          accumulate<Combiner::Product>);
  ops.addAten(29, "LogCumSumExp(Tensor X, *, int axis=0)", "logcumsumexp");

  ops.add(1, "TopK(Tensor X, *, SymInt k, int axis=-1)",
          [](const Tensor &x, SymInt k, int64_t axis) { return takeTop(x, k, axis, true, true); });
  ops.add(10, "TopK(Tensor X, SymInt K, *, int axis=-1, bool largest=1, bool sorted=1)", takeTop);
  ops.add(11, "Unique(Tensor X, *, int? axis, bool sorted=1)", findUnique);
}

} // namespace rushlight::ops::onnx
