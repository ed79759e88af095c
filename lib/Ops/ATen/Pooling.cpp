/// Maximum and average pooling, over fixed or adaptive windows, with their gradients.
#include "Taps.h"
#include "Windows.h"

using namespace rushlight;
using namespace rushlight::ops;

static Windows fitWindows(const Tensor &x, const Shape &kernel, const Shape &stride,
                          const Shape &padding, const Shape &dilation, bool roundsUp) {
  int64_t dims = x.getRank() - 2;
  Windows windows;
  for (int64_t axis = 0; axis < dims; ++axis) {
    auto pick = [&](const Shape &values, std::string_view name) {
      return expandToAxes(values, dims, name)[axis];
    };
    SymInt length = x.getSize(axis + 2), size = pick(kernel, "kernel size"),
           margin = pick(padding, "padding");
    SymInt step = stride.empty() ? size : pick(stride, "stride");
    require(length > 0, "{} has no elements to pool", x);
    SymInt overhang = roundsUp ? max(step - 1, 0) : 0;
    Window &window = windows.emplace_back(
        Window::fit(length, size, step, pick(dilation, "dilation"), margin, margin + overhang));
    require(margin * 2 <= size, "the padding {} is more than half of the kernel size {}", margin,
            size);
    if (roundsUp) // No window starts in the padding at the end.
      window.count = min(window.count, ceilDiv(length + margin, step));
  }
  return windows;
}

/// The number of each element within its channel, of sizes [1, 1, spatial...].
static Tensor getPlaces(const Tensor &x) {
  Shape sizes = concat({1, 1}, getSizeRange(x, 2, x.getRank()));
  return reshape(iota(product(sizes)), sizes);
}

/// The greatest value of each window and its place, where padding has the place -1. As in PyTorch,
/// the first of equal numbers wins, but the last NaN.
template <int Dims>
static TensorPair findMaxima(const Tensor &self, const Tensor &values, const Tensor &places,
                             bool channelsLast) {
  require(self.getDType() != DType::Bool, "expected numbers, got {}", self);
  Tensor best = reduceWindows(Combiner::Max, values, Dims, channelsLast);
  Tensor isBest = equal(values, reshape(best, concat(best.getSizes(), Shape(Dims, 1))));
  Tensor keys = where(isNaN(values), -1 - places, where(isBest & (places >= 0), places, maxSize));
  Tensor key = reduceWindows(Combiner::Min, keys, Dims, channelsLast);
  Tensor place = where(key < 0, -1 - key, where(key < maxSize, key, 0));
  return {restoreBatch(best, self, Dims), restoreBatch(place, self, Dims)};
}

template <int Dims>
static TensorPair maxPoolWithIndices(const Tensor &self, const Shape &kernel, const Shape &stride,
                                     const Shape &padding, const Shape &dilation, bool roundsUp) {
  Tensor x = addBatch(self, Dims);
  require(x.getSize(1) > 0, "{} has no channels to pool", self);
  Windows windows = fitWindows(x, kernel, stride, padding, dilation, roundsUp);
  bool channelsLast = isStoredChannelsLast(x);
  return findMaxima<Dims>(self, getWindows(x, windows, getLowest(x.getDType()), channelsLast),
                          getWindows(getPlaces(x), windows, -1, false), channelsLast);
}

template <int Dims>
static Tensor maxPool(const Tensor &self, const Shape &kernel, const Shape &stride,
                      const Shape &padding, const Shape &dilation, bool roundsUp) {
  return std::get<0>(maxPoolWithIndices<Dims>(self, kernel, stride, padding, dilation, roundsUp));
}

/// Puts each value in the place of its channel that `indices` names.
static Tensor unpool(Combiner combiner, const Tensor &values, const Tensor &indices,
                     const Shape &spatial) {
  int64_t dims = spatial.size();
  Tensor x = addBatch(values, dims);
  Shape leading = getSizeRange(x, 0, 2);
  requireValidSizes(concat(leading, spatial));
  Tensor places = checkIndices(matchSizes(addBatch(indices, dims), x.getSizes(), "the indices"),
                               product(spatial), 2);
  int64_t channelAxis = isStoredChannelsLast(x) || isStoredChannelsLast(places) ? dims + 1 : 1;
  x = moveAxis(x, 1, channelAxis);
  Shape flat = concat(leading, {product(spatial)}), sizes = concat(leading, spatial);
  std::vector<Tensor> targets = {getIndexAlong(x.getSizes(), 0),
                                 getIndexAlong(x.getSizes(), channelAxis),
                                 moveAxis(places, 1, channelAxis)};
  if (channelAxis != 1) {
    std::swap(flat[1], flat[2]);
    std::swap(targets[1], targets[2]);
    std::rotate(sizes.begin() + 1, sizes.begin() + 2, sizes.end());
  }
  Tensor result = scatter(combiner, full(flat, 0, x.getDType()), x, targets);
  return restoreBatch(moveAxis(reshape(result, sizes), channelAxis, 1), values, dims);
}

template <int Dims>
static Tensor maximaBackward(const Tensor &grad, const Tensor &self, const Tensor &indices) {
  Shape spatial = getSizeRange(addBatch(self, Dims), 2, Dims + 2);
  return matchSizes(unpool(Combiner::Sum, grad, indices, spatial), self.getSizes(), "the gradient");
}

template <int Dims>
static Tensor maxPoolBackward(const Tensor &grad, const Tensor &self, const Shape & /*kernel*/,
                              const Shape & /*stride*/, const Shape & /*padding*/,
                              const Shape & /*dilation*/, bool /*roundsUp*/,
                              const Tensor &indices) {
  return maximaBackward<Dims>(grad, self, indices);
}

template <int Dims>
static Tensor maxUnpool(const Tensor &self, const Tensor &indices, const Shape &spatial) {
  require(spatial.size() == Dims, "expected an output size for {} dimensions, got {}", Dims,
          spatial);
  return unpool(Combiner::Replace, self, indices, spatial);
}

static Tensor maxUnpool3D(const Tensor &self, const Tensor &indices, const Shape &spatial,
                          const Shape &stride, const Shape & /*padding*/) {
  for (SymInt step : stride)
    require(step > 0, "the stride must be positive, got {}", stride);
  return maxUnpool<3>(self, indices, spatial);
}

/// What each window's sum is divided by.
static Tensor getDivisors(const Tensor &x, const Windows &windows, bool countsPadding,
                          std::optional<SymInt> divisor) {
  if (divisor) {
    require(ne(*divisor, 0), "the divisor must not be 0");
    return Tensor::fromInteger(*divisor);
  }
  Tensor counts = Tensor::fromInteger(1);
  for (size_t axis = 0; axis < windows.size(); ++axis) {
    const Window &window = windows[axis];
    SymInt margin = countsPadding ? window.before : 0;
    if (window.before == margin && window.after == margin) {
      counts = counts * window.size; // Every window is whole.
      continue;
    }
    Tensor start =
        getIndexAlong(collect(windows, &Window::count), axis) * window.step - window.before;
    counts = counts *
             (minimum(start + window.size, x.getSize(axis + 2) + margin) - maximum(start, -margin));
  }
  return counts;
}

template <int Dims>
static Tensor avgPool(const Tensor &self, const Shape &kernel, const Shape &stride,
                      const Shape &padding, bool roundsUp, bool countsPadding,
                      std::optional<SymInt> divisor) {
  Tensor x = addBatch(self, Dims);
  Windows windows = fitWindows(x, kernel, stride, padding, {1}, roundsUp);
  bool channelsLast = isStoredChannelsLast(x);
  Tensor sums = reduceWindows(Combiner::Sum, widen(getWindows(x, windows, 0, channelsLast)), Dims,
                              channelsLast);
  Tensor means = map(MapKind::Div,
                     {sums, getDivisors(x, windows, countsPadding, divisor).to(sums.getDType())});
  return restoreBatch(means.to(x.getDType()), self, Dims);
}

template <int Dims>
static Tensor avgPoolBackward(const Tensor &grad, const Tensor &self, const Shape &kernel,
                              const Shape &stride, const Shape &padding, bool roundsUp,
                              bool countsPadding, std::optional<SymInt> divisor) {
  Tensor x = addBatch(self, Dims);
  Windows windows = fitWindows(x, kernel, stride, padding, {1}, roundsUp);
  Shape sizes = concat(getSizeRange(x, 0, 2), collect(windows, &Window::count));
  Tensor shares = widenFloat(matchSizes(addBatch(grad, Dims), sizes, "the gradient")) /
                  getDivisors(x, windows, countsPadding, divisor);
  Tensor sums = addWindows(reshape(shares, concat(sizes, Shape(Dims, 1))), windows,
                           getSizeRange(x, 2, Dims + 2), isStoredChannelsLast(shares));
  return restoreBatch(sums.to(x.getDType()), self, Dims);
}

/// Result `i` of `count` covers `floor(i * length / count)` up to `ceil((i + 1) * length / count)`.
static AxisTaps getAdaptiveTaps(const Tensor &x, const Shape &counts, int64_t dims) {
  requireFloat(x);
  require(counts.size() == dims, "expected an output size for {} dimensions, got {}", dims, counts);
  AxisTaps taps;
  for (int64_t axis = 0; axis < dims; ++axis) {
    SymInt length = x.getSize(axis - dims), count = counts[axis];
    Tensor first = getResultIndices(count) * length, divisor = Tensor::fromInteger(count);
    Tensor start = map(MapKind::Div, {first, divisor});
    Tensor end = map(MapKind::Div, {first + (length + count - 1), divisor});
    Tensor indices = start + iota(ceilDiv(length, count) + ne(floorMod(length, count), 0).asInt());
    taps.push_back({minimum(indices, end - 1), 1 / (end - start).to(getComputeType(x.getDType())),
                    indices < end});
  }
  return taps;
}

template <int Dims>
static Tensor adaptiveAvgPool(const Tensor &self, const Shape &counts) {
  Tensor x = addBatch(self, Dims);
  AxisTaps taps = getAdaptiveTaps(x, counts, Dims);
  if (counts == Shape(Dims, 1))
    return restoreBatch(mean(x, getAxisRange(2, Dims + 2), KeepDim), self, Dims);
  // Windows that tile the image are those of a plain pool, which exports keep whole.
  Shape kernel;
  for (int64_t axis = 0; axis < Dims; ++axis)
    if (SymInt size = floorDiv(x.getSize(axis + 2), counts[axis]);
        size.getConstant() > 0 && size * counts[axis] == x.getSize(axis + 2))
      kernel.push_back(size);
  if (kernel.size() == Dims)
    return avgPool<Dims>(self, kernel, {}, {0}, false, true, std::nullopt);
  return restoreBatch(resample(x, taps), self, Dims);
}

template <int Dims>
static Tensor adaptiveAvgPoolBackward(const Tensor &grad, const Tensor &self) {
  Shape counts = getSizeRange(addBatch(grad, Dims), 2, Dims + 2);
  return resampleBackward(grad, getAdaptiveTaps(self, counts, Dims), self.getSizes());
}

template <int Dims>
static TensorPair adaptiveMaxPool(const Tensor &self, const Shape &counts) {
  Tensor x = addBatch(self, Dims);
  AxisTaps taps = getAdaptiveTaps(x, counts, Dims);
  return findMaxima<Dims>(self, gatherTaps(x, taps), gatherTaps(getPlaces(x), taps),
                          isStoredChannelsLast(x));
}

/// Where each window starts along one axis, for random numbers of sizes [batch, channels, 1].
static Tensor getFractionalStarts(const Tensor &samples, SymInt slack, SymInt count) {
  DType dtype = samples.getDType();
  Tensor step = Tensor::fromInteger(slack, dtype) / Tensor::fromInteger(max(count - 1, 1), dtype);
  Tensor starts =
      ((iota(count).to(dtype) + samples) * step).to(DType::I64) - (samples * step).to(DType::I64);
  return where(equal(iota(count), count - 1), slack, clamp(starts, 0, slack));
}

template <int Dims>
static TensorPair fractionalMaxPool(const Tensor &self, const Shape &kernel, const Shape &counts,
                                    const Tensor &samples) {
  requireFloat(self);
  requireSameDType(self, samples);
  Tensor x = addBatch(self, Dims);
  require(kernel.size() == Dims && counts.size() == Dims,
          "expected a kernel size and an output size for {} dimensions", Dims);
  requireRank(samples, 3, "the random samples");
  require(samples.getSize(0) >= x.getSize(0), "the random samples {} are too few for {}", samples,
          self);
  Shape planes = getSizeRange(x, 0, 2), sizes = concat(planes, concat(counts, kernel));
  requireValidSizes(sizes);
  Tensor own =
      matchSizes(slice(samples, 0, 0, planes[0]), concat(planes, {Dims}), "the random samples");
  Tensor places = Tensor::fromInteger(0);
  for (int64_t axis = 0; axis < Dims; ++axis) {
    SymInt length = x.getSize(axis + 2), slack = length - kernel[axis];
    require(kernel[axis] > 0 && slack >= 0 && counts[axis] <= slack + 1,
            "{} windows of size {} do not fit a size of {}", counts[axis], kernel[axis], length);
    // In two dimensions the first sample is for the width.
    Tensor starts =
        getFractionalStarts(slice(own, 2, Dims == 2 ? 1 - axis : axis, 1), slack, counts[axis]);
    places =
        places * length +
        reshape(starts, concat(planes, withSize(Shape(2 * size_t(Dims), 1), axis, counts[axis]))) +
        getIndexAlong(sizes, 2 + Dims + axis);
  }
  Tensor flat = reshape(x, concat(planes, {product(getSizeRange(x, 2, Dims + 2))}));
  return findMaxima<Dims>(self,
                          gather(flat, {getIndexAlong(sizes, 0), getIndexAlong(sizes, 1), places}),
                          places, false);
}

template <int Dims>
static Tensor fractionalMaxPoolBackward(const Tensor &grad, const Tensor &self,
                                        const Shape & /*kernel*/, const Shape & /*counts*/,
                                        const Tensor &indices) {
  return maximaBackward<Dims>(grad, self, indices);
}

template <>
void ops::registerFamily<"Pooling">(OpRegistry &ops) {
  ops.add("aten::max_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], "
          "int[1] dilation=[1], bool ceil_mode=False) -> Tensor",
          maxPool<1>);
  ops.add("aten::max_pool1d_with_indices(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] "
          "padding=[0], int[1] dilation=[1], bool ceil_mode=False) -> (Tensor, Tensor)",
          maxPoolWithIndices<1>);
  ops.add("aten::max_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, "
          "int[2] dilation=1, bool ceil_mode=False) -> Tensor",
          maxPool<2>);
  ops.add("aten::max_pool2d_with_indices(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] "
          "padding=0, int[2] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
          maxPoolWithIndices<2>);
  ops.add(
      "aten::max_pool2d_with_indices_backward(Tensor grad_output, Tensor self, int[2] kernel_size, "
      "int[2] stride, int[2] padding, int[2] dilation, bool ceil_mode, Tensor indices) -> Tensor",
      maxPoolBackward<2>);
  ops.add("aten::max_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, "
          "int[3] dilation=1, bool ceil_mode=False) -> Tensor",
          maxPool<3>);
  ops.add("aten::max_pool3d_with_indices(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] "
          "padding=0, int[3] dilation=1, bool ceil_mode=False) -> (Tensor, Tensor)",
          maxPoolWithIndices<3>);
  ops.add(
      "aten::max_pool3d_with_indices_backward(Tensor grad_output, Tensor self, int[3] kernel_size, "
      "int[3] stride, int[3] padding, int[3] dilation, bool ceil_mode, Tensor indices) -> Tensor",
      maxPoolBackward<3>);
  ops.add("aten::max_unpool2d(Tensor self, Tensor indices, SymInt[2] output_size) -> Tensor",
          maxUnpool<2>);
  ops.add("aten::max_unpool3d(Tensor self, Tensor indices, SymInt[3] output_size, int[3] stride, "
          "int[3] padding) -> Tensor",
          maxUnpool3D);

  ops.add("aten::avg_pool1d(Tensor self, int[1] kernel_size, int[1] stride=[], int[1] padding=[0], "
          "bool ceil_mode=False, bool count_include_pad=True) -> Tensor",
          [](const Tensor &self, const Shape &kernel, const Shape &stride, const Shape &padding,
             bool roundsUp, bool countsPadding) {
            return avgPool<1>(self, kernel, stride, padding, roundsUp, countsPadding, std::nullopt);
          });
  ops.add(
      "aten::avg_pool2d(Tensor self, int[2] kernel_size, int[2] stride=[], int[2] padding=0, bool "
      "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
      avgPool<2>);
  ops.add("aten::avg_pool2d_backward(Tensor grad_output, Tensor self, int[2] kernel_size, int[2] "
          "stride, int[2] padding, bool ceil_mode, bool count_include_pad, int? divisor_override) "
          "-> Tensor",
          avgPoolBackward<2>);
  ops.add(
      "aten::avg_pool3d(Tensor self, int[3] kernel_size, int[3] stride=[], int[3] padding=0, bool "
      "ceil_mode=False, bool count_include_pad=True, int? divisor_override=None) -> Tensor",
      avgPool<3>);
  ops.add("aten::avg_pool3d_backward(Tensor grad_output, Tensor self, int[3] kernel_size, int[3] "
          "stride, int[3] padding, bool ceil_mode, bool count_include_pad, int? divisor_override) "
          "-> Tensor",
          avgPoolBackward<3>);

  ops.add("aten::adaptive_avg_pool1d(Tensor self, int[1] output_size) -> Tensor",
          adaptiveAvgPool<1>);
  ops.add("aten::adaptive_max_pool1d(Tensor self, int[1] output_size) -> (Tensor, Tensor)",
          adaptiveMaxPool<1>);
  ops.add("aten::adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor",
          adaptiveAvgPool<2>);
  ops.add("aten::adaptive_max_pool2d(Tensor self, int[2] output_size) -> (Tensor, Tensor)",
          adaptiveMaxPool<2>);
  ops.add("aten::_adaptive_avg_pool2d(Tensor self, SymInt[2] output_size) -> Tensor",
          adaptiveAvgPool<2>);
  ops.add("aten::_adaptive_avg_pool2d_backward(Tensor grad_output, Tensor self) -> Tensor",
          adaptiveAvgPoolBackward<2>);
  ops.add("aten::adaptive_max_pool2d_backward(Tensor grad_output, Tensor self, Tensor indices) -> "
          "Tensor",
          maximaBackward<2>);
  ops.add("aten::adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor",
          adaptiveAvgPool<3>);
  ops.add("aten::adaptive_max_pool3d(Tensor self, int[3] output_size) -> (Tensor, Tensor)",
          adaptiveMaxPool<3>);
  ops.add("aten::_adaptive_avg_pool3d(Tensor self, SymInt[3] output_size) -> Tensor",
          adaptiveAvgPool<3>);
  ops.add("aten::_adaptive_avg_pool3d_backward(Tensor grad_output, Tensor self) -> Tensor",
          adaptiveAvgPoolBackward<3>);
  ops.add("aten::adaptive_max_pool3d_backward(Tensor grad_output, Tensor self, Tensor indices) -> "
          "Tensor",
          maximaBackward<3>);
  ops.add("aten::fractional_max_pool2d(Tensor self, int[2] kernel_size, int[2] output_size, Tensor "
          "random_samples) -> (Tensor, Tensor)",
          fractionalMaxPool<2>);
  ops.add("aten::fractional_max_pool2d_backward(Tensor grad_output, Tensor self, int[2] "
          "kernel_size, int[2] output_size, Tensor indices) -> Tensor",
          fractionalMaxPoolBackward<2>);
  ops.add("aten::fractional_max_pool3d(Tensor self, int[3] kernel_size, int[3] output_size, Tensor "
          "random_samples) -> (Tensor, Tensor)",
          fractionalMaxPool<3>);
  ops.add("aten::fractional_max_pool3d_backward(Tensor grad_output, Tensor self, int[3] "
          "kernel_size, int[3] output_size, Tensor indices) -> Tensor",
          fractionalMaxPoolBackward<3>);
}
