#include "Windows.h"

using namespace rushlight;
using namespace rushlight::ops;

Window Window::fit(SymInt length, SymInt size, SymInt step, SymInt dilation, SymInt before,
                   SymInt after) {
  require(size > 0, "the kernel size must be positive, got {}", size);
  require(step > 0 && step <= maxSize, "the stride must be positive, got {}", step);
  require(dilation > 0, "the dilation must be positive, got {}", dilation);
  require(before >= 0 && after >= 0, "the padding must not be negative, got {}", before);
  requireValidSizes({size, dilation});
  requireValidSizes({max(before, after)});
  Window window{size, step, dilation, before, after};
  SymInt padded = before + length + after;
  require(window.getSpan() <= padded, "a kernel that spans {} does not fit a padded size of {}",
          window.getSpan(), padded);
  window.count = floorDiv(padded - window.getSpan(), step) + 1;
  return window;
}

Shape ops::collect(const Windows &windows, SymInt Window::*field) {
  Shape values;
  for (const Window &window : windows)
    values.push_back(window.*field);
  return values;
}

Shape ops::expandToAxes(const Shape &values, int64_t dims, std::string_view name) {
  require(values.size() == 1 || values.size() == dims, "expected the {} for {} dimensions, got {}",
          name, dims, values);
  return values.size() == 1 ? Shape(dims, values[0]) : values;
}

Tensor ops::addBatch(const Tensor &tensor, int64_t dims) {
  require(tensor.getRank() == dims + 1 || tensor.getRank() == dims + 2,
          "expected a tensor of rank {} or {}, got {}", dims + 1, dims + 2, tensor);
  return tensor.getRank() == dims + 1 ? unsqueeze(tensor, 0) : tensor;
}

Tensor ops::restoreBatch(const Tensor &result, const Tensor &original, int64_t dims) {
  return original.getRank() == dims + 1 ? squeeze(result, {0}) : result;
}

/// The windows of a tensor that is padded already, whose channels are axis `channelAxis`.
static Tensor viewWindows(const Tensor &padded, const Windows &windows, int64_t channelAxis) {
  Shape own = getRowMajorStrides(padded.getSizes()), steps{own[0], own[channelAxis]}, inner;
  Shape sizes = concat({padded.getSize(0), padded.getSize(channelAxis)},
                       concat(collect(windows, &Window::count), collect(windows, &Window::size)));
  requireValidSizes(sizes);
  int64_t axis = channelAxis == 1 ? 2 : 1;
  for (const Window &window : windows) {
    steps.push_back(own[axis] * window.step);
    inner.push_back(own[axis++] * window.dilation);
  }
  return padded.makeView({View::Strided, padded.getDType(), sizes, {0}, concat(steps, inner)},
                         std::nullopt);
}

Tensor ops::getWindows(const Tensor &input, const Windows &windows, const Operand &fill,
                       bool channelsLast) {
  auto getPadding = [&](SymInt Window::*side) {
    Shape spatial = collect(windows, side);
    return channelsLast ? concat(concat({0}, spatial), {0}) : concat({0, 0}, spatial);
  };
  int64_t channelAxis = channelsLast ? input.getRank() - 1 : 1;
  Tensor padded = pad(moveAxis(input, 1, channelAxis), getPadding(&Window::before),
                      getPadding(&Window::after), fill);
  return viewWindows(padded, windows, channelAxis);
}

Tensor ops::reduceWindows(Combiner combiner, const Tensor &windows, int64_t dims,
                          bool channelsLast) {
  int64_t rank = windows.getRank();
  Axes axes = getAxisRange(rank - dims, rank);
  if (!channelsLast)
    return reduce(combiner, windows, axes);
  return moveAxis(reduce(combiner, moveAxis(windows, 1, rank - dims - 1), axes), -1, 1);
}

/// `addWindows` at a stride of 1, where each pixel can gather its values: one from each tap.
static Tensor gatherWindows(const Tensor &values, const Windows &windows, const Shape &spatial) {
  int64_t dims = windows.size();
  Axes order = getAxisRange(2 * dims + 2);
  std::rotate(order.begin() + 2, order.begin() + 2 + dims, order.end());
  Shape before(dims + 2, 0), after = before;
  for (int64_t axis = 0; axis < dims; ++axis) {
    const Window &window = windows[axis];
    before.push_back(max(window.getSpan() - 1 - window.before, 0));
    after.push_back(max(spatial[axis] + window.before - window.count, 0));
  }
  Tensor padded = pad(permute(values, order), before, after, 0);
  Shape own = getRowMajorStrides(padded.getSizes()), steps = {own[0], own[1]}, tapSteps;
  SymInt first = 0;
  for (int64_t axis = 0; axis < dims; ++axis) {
    SymInt step = own[dims + 2 + axis];
    SymInt tapStep = padded.getSize(axis + 2) == 1 ? 0 : own[axis + 2];
    first = first + (before[dims + 2 + axis] + windows[axis].before) * step;
    steps.push_back(step);
    tapSteps.push_back(tapStep - windows[axis].dilation * step);
  }
  Shape sizes =
      concat(getSizeRange(values, 0, 2), concat(spatial, collect(windows, &Window::size)));
  requireValidSizes(sizes);
  return reduceWindows(
      Combiner::Sum,
      padded.makeView({View::Strided, padded.getDType(), sizes, {first}, concat(steps, tapSteps)},
                      std::nullopt),
      dims, false);
}

Tensor ops::addWindows(const Tensor &values, const Windows &windows, const Shape &spatial,
                       bool channelsLast) {
  if (!channelsLast && collect(windows, &Window::step) == Shape(windows.size(), 1))
    return gatherWindows(values, windows, spatial);
  SymInt channels = values.getSize(1);
  Shape pixels{values.getSize(0)};
  for (size_t axis = 0; axis < windows.size(); ++axis)
    pixels.push_back(windows[axis].before + spatial[axis] + windows[axis].after);
  requireValidSizes(concat(pixels, {channels}));
  // Each index moves all the channels of a pixel, which lie side by side.
  Tensor numbers = unsqueeze(reshape(iota(product(pixels)), pixels), 1);
  Tensor places = squeeze(viewWindows(numbers, windows, 1), {1});
  Tensor zeros = full({product(pixels), channels}, 0, values.getDType());
  Tensor sums = reshape(scatter(Combiner::Sum, zeros, moveAxis(values, 1, -1), {places}),
                        concat(pixels, {channels}));
  for (size_t axis = 0; axis < windows.size(); ++axis)
    sums = slice(sums, axis + 1, windows[axis].before, spatial[axis]);
  return moveAxis(sums, -1, 1);
}
