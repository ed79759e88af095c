/// Pooling over any number of axes, with padding that may differ between their ends.
#include "Layers.h"

namespace rushlight::ops::onnx {

namespace {
/// The windows of a pool.
struct Pool : Sliding {
  Pool(const Tensor &x, const std::string &autoPad, bool roundsUp, const Shape &dilations,
       const Shape &kernel, const Shape &pads, const Shape &strides)
      : Sliding(std::ssize(getSpatialSizes(x)), autoPad, dilations, pads, strides),
        spatial(getSpatialSizes(x)), channelsLast(isStoredChannelsLast(x)) {
    if (!roundsUp || isSame()) {
      windows = fit(spatial, kernel);
      return;
    }
    // The last window may hang over the end of the padding, but does not start in the padding.
    Sliding overhanging = *this;
    for (size_t axis = 0; axis < spatial.size(); ++axis)
      overhanging.after[axis] = after[axis] + max(this->strides[axis] - 1, 0);
    windows = overhanging.fit(spatial, kernel);
    for (size_t axis = 0; axis < spatial.size(); ++axis) {
      Window &window = windows[axis];
      SymInt end = window.before + spatial[axis];
      window.count = min(window.count, ceilDiv(end, window.step));
      if (SymInt needed = getReach(axis) - end; needed.isConstant())
        window.after = max(needed, 0);
    }
  }

  /// Where the last window ends, counted from the start of the padding.
  SymInt getReach(size_t axis) const {
    return (windows[axis].count - 1) * windows[axis].step + windows[axis].getSpan();
  }

  Tensor view(const Tensor &x, const Operand &fill) const {
    return getWindows(x, windows, fill, channelsLast);
  }
  Tensor combine(Combiner combiner, const Tensor &values) const {
    return reduceWindows(combiner, values, std::ssize(windows), channelsLast);
  }

  /// How many taps of each window meet the image, or the image and its padding.
  Tensor countTaps(bool countsPadding) const {
    Tensor counts = Tensor::fromInteger(1);
    for (int64_t axis = 0; axis < std::ssize(windows); ++axis) {
      const Window &window = windows[axis];
      SymInt low = countsPadding ? 0 : window.before;
      SymInt high = window.before + spatial[axis] + (countsPadding ? after[axis] : 0);
      if (low == 0 && (getReach(axis) <= high).isTrue()) {
        counts = counts * window.size;
        continue;
      }
      Tensor start = getIndexAlong(collect(windows, &Window::count), axis) * window.step;
      auto countBelow = [&](SymInt bound) {
        Tensor room = bound + window.dilation - 1 - start;
        return clamp(apply(MapKind::Div, {room, Operand(window.dilation)}), 0, window.size);
      };
      counts = counts * (countBelow(high) - countBelow(low));
    }
    return counts;
  }

  Shape spatial;
  bool channelsLast;
  Windows windows;
};
} // namespace

/// The index of the first maximum of each window, which counts through the whole tensor.
static Tensor locateMaxima(const Pool &pool, const Tensor &values, const Tensor &maxima,
                           bool isColumnMajor) {
  int64_t dims = std::ssize(pool.spatial);
  SymInt area = product(pool.spatial);
  Tensor numbers = reshape(iota(area), concat({1, 1}, pool.spatial));
  Tensor places = getWindows(numbers, pool.windows, area, /*channelsLast=*/false);
  Tensor isBest =
      equal(values, reshape(maxima, concat(maxima.getSizes(), Shape(dims, 1)))) | isNaN(values);
  Tensor place = minimum(pool.combine(Combiner::Min, where(isBest, places, area)), area - 1);
  if (isColumnMajor) {
    Axes order = getAxisRange(dims);
    std::ranges::reverse(order);
    Tensor reversed = reshape(iota(area), {pool.spatial.rbegin(), pool.spatial.rend()});
    place = gather(flatten(permute(reversed, order)), {place});
  }
  Shape planes = concat(getSizeRange(maxima, 0, 2), Shape(dims, 1));
  return place + reshape(iota(product(planes)), planes) * area;
}

static TensorPair maxPool(const Tensor &x, const std::string &autoPad, bool roundsUp,
                          const Shape &dilations, const Shape &kernel, const Shape &pads,
                          bool isColumnMajor, const Shape &strides) {
  Pool pool(x, autoPad, roundsUp, dilations, kernel, pads, strides);
  Tensor values = pool.view(x, getLowest(x.getDType()));
  Tensor maxima = pool.combine(Combiner::Max, values);
  return {maxima, locateMaxima(pool, values, maxima, isColumnMajor)};
}

Tensor averagePool(const Tensor &x, const std::string &autoPad, bool roundsUp, bool countsPadding,
                   const Shape &dilations, const Shape &kernel, const Shape &pads,
                   const Shape &strides) {
  Pool pool(x, autoPad, roundsUp, dilations, kernel, pads, strides);
  // Here the divisor is in dispute between ONNX's reference and ONNX Runtime, and PyTorch, which
  // the specification follows, has no such pool.
  if (roundsUp && countsPadding && pads.empty() && !pool.isSame())
    for (size_t axis = 0; axis < pool.windows.size(); ++axis)
      require(eq(pool.dilations[axis], 1) || pool.getReach(axis) <= pool.spatial[axis],
              "runtimes differ on whether the overhang of a dilated window counts as padding; give "
              "'pads', even if they are 0, so that it does not");
  Tensor sums = pool.combine(Combiner::Sum, widenFloat(pool.view(x, 0)));
  return (sums / maximum(pool.countTaps(countsPadding), 1)).to(x.getDType());
}

static Tensor raiseMagnitudes(const Tensor &x, int64_t p) {
  require(p > 0, "'p' must be positive, got {}", p);
  return pow(abs(widenFloat(x)), p);
}

static Tensor normPool(const Tensor &x, const std::string &autoPad, bool roundsUp,
                       const Shape &dilations, const Shape &kernel, int64_t p, const Shape &pads,
                       const Shape &strides) {
  Pool pool(x, autoPad, roundsUp, dilations, kernel, pads, strides);
  Tensor sums = pool.combine(Combiner::Sum, pool.view(raiseMagnitudes(x, p), 0));
  return pow(sums, 1 / double(p)).to(x.getDType());
}

static Axes getSpatialAxes(const Tensor &x) {
  require(x.getRank() >= 2, "expected a tensor of rank 2 or more, got {}", x);
  return getAxisRange(2, x.getRank());
}

static Tensor globalNormPool(const Tensor &x, int64_t p) {
  Tensor sums = sum(raiseMagnitudes(x, p), getSpatialAxes(x), KeepDim);
  return pow(sums, 1 / double(p)).to(x.getDType());
}

static Tensor unpool(const Tensor &x, const Tensor &indices, const std::optional<Shape> &given,
                     const Shape &kernel, const Shape &pads, const Shape &strides) {
  Shape spatial = getSpatialSizes(x), sizes = getSizeRange(x, 0, 2);
  require(kernel.size() == spatial.size(), "a kernel of sizes {} does not fit {}", kernel, x);
  Sliding sliding(std::ssize(spatial), "NOTSET", {}, pads, strides);
  for (size_t axis = 0; axis < spatial.size(); ++axis)
    sizes.push_back((spatial[axis] - 1) * sliding.strides[axis] + kernel[axis] -
                    sliding.before[axis] - sliding.after[axis]);
  sizes = given.value_or(sizes);
  require(std::ssize(sizes) == x.getRank(), "the output sizes {} do not fit {}", sizes, x);
  requireValidSizes(sizes);
  Tensor places = checkIndices(matchSizes(indices, x.getSizes(), "the indices"), product(sizes), 0);
  return reshape(scatter(Combiner::Replace, full({product(sizes)}, 0, x.getDType()), x, {places}),
                 sizes);
}

template <>
void registerFamily<"Pooling">(Registry &ops) {
  ops.add(1,
          "MaxPool(Tensor X, *, str auto_pad=\"NOTSET\", bool ceil_mode=0, int[] dilations=[], "
          "int[] kernel_shape, int[] pads=[], bool storage_order=0, int[] strides=[])",
          maxPool);
  ops.add(7,
          "AveragePool(Tensor X, *, str auto_pad=\"NOTSET\", bool ceil_mode=0, bool "
          "count_include_pad=0, int[] dilations=[], int[] kernel_shape, int[] pads=[], int[] "
          "strides=[])",
          averagePool);
  ops.add(
      2,
      "LpPool(Tensor X, *, str auto_pad=\"NOTSET\", bool ceil_mode=0, int[] dilations=[], int[] "
      "kernel_shape, int p=2, int[] pads=[], int[] strides=[])",
      normPool);
  ops.add(1, "GlobalMaxPool(Tensor X)",
          [](const Tensor &x) { return amax(x, getSpatialAxes(x), KeepDim); });
  ops.add(1, "GlobalAveragePool(Tensor X)",
          [](const Tensor &x) { return mean(x, getSpatialAxes(x), KeepDim); });
  ops.add(2, "GlobalLpPool(Tensor X, *, int p=2)", globalNormPool);
  ops.add(9,
          "MaxUnpool(Tensor X, Tensor I, SymInt[]? output_shape, *, int[] kernel_shape, int[] "
          "pads=[], int[] strides=[])",
          unpool);
}

} // namespace rushlight::ops::onnx
