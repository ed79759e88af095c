#include "Taps.h"

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::getResultIndices(SymInt count) {
  requireValidSizes({count});
  return unsqueeze(iota(count), 1);
}

/// A tensor of one axis's taps, in a shape that broadcasts to [results..., taps...].
static Tensor align(const Tensor &tensor, size_t axis, size_t dims) {
  Shape sizes(2 * dims, 1);
  sizes[axis] = tensor.getSize(0);
  sizes[dims + axis] = tensor.getSize(1);
  return reshape(tensor, sizes);
}

static std::vector<Tensor> getIndices(const AxisTaps &taps, const Shape &sizes) {
  std::vector<Tensor> indices;
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    SymInt length = sizes[sizes.size() - taps.size() + axis];
    require(length > 0, "the sizes {} leave nothing to sample", sizes);
    indices.push_back(align(clamp(taps[axis].indices, 0, length - 1), axis, taps.size()));
  }
  return indices;
}

static Tensor weigh(Tensor values, const AxisTaps &taps) {
  for (size_t axis = 0; axis < taps.size(); ++axis) {
    if (const OptionalTensor &weights = taps[axis].weights)
      values = values * align(*weights, axis, taps.size());
    if (const OptionalTensor &isUsed = taps[axis].isUsed)
      values = where(align(*isUsed, axis, taps.size()), values, 0);
  }
  return values;
}

/// Moves the last `count` axes to the front, or for a negative count the first ones to the back.
static Tensor rotateAxes(const Tensor &tensor, int64_t count) {
  Axes order = getAxisRange(tensor.getRank());
  std::ranges::rotate(order, (count > 0 ? order.end() : order.begin()) - count);
  return permute(tensor, order);
}

Tensor ops::gatherTaps(const Tensor &input, const AxisTaps &taps) {
  int64_t dims = taps.size();
  return rotateAxes(gather(rotateAxes(input, dims), getIndices(taps, input.getSizes())), -2 * dims);
}

/// Resamples one axis of widened values.
static Tensor resampleAxis(const Tensor &x, int64_t axis, const Taps &taps) {
  SymInt length = x.getSize(axis);
  require(length > 0, "the sizes {} leave nothing to sample", x.getSizes());
  // Vectors read a table without a gather if its results come last. It is stored that way if a
  // step follows the transposition, be that only a product with 1.
  Tensor indices = clamp(transpose(taps.indices, 0, 1), 0, length - 1);
  auto align = [&](const Tensor &table) {
    return reshape(table, withSize(withSize(Shape(x.getRank() + 1, 1), 0, table.getSize(0)),
                                   axis + 1, table.getSize(1)));
  };
  Tensor values = moveAxis(gather(moveAxis(x, axis, 0), {indices}), 1, axis + 1);
  if (taps.weights)
    values = values * align(transpose(*taps.weights, 0, 1) * 1.0);
  if (taps.isUsed)
    values = where(align(~transpose(*taps.isUsed, 0, 1)), 0, values);
  return sum(values, {0});
}

Tensor ops::resample(const Tensor &input, const AxisTaps &taps) {
  int64_t dims = taps.size(), rank = input.getRank();
  if (!taps[0].weights)
    return squeeze(gatherTaps(input, taps), getAxisRange(rank, rank + dims));
  bool channelsLast = rank == dims + 2 && isStoredChannelsLast(input);
  Tensor x = widen(channelsLast ? moveAxis(input, 1, -1) : input);
  int64_t first = rank - dims - channelsLast;
  // One axis at a time. The last needs gathers, so its turn comes when the tensor is smallest.
  Axes shrinking, growing;
  for (int64_t axis = 0; axis < dims; ++axis)
    if ((taps[axis].indices.getSize(0) >= x.getSize(first + axis)).isTrue())
      growing.insert(growing.begin(), axis);
    else
      shrinking.push_back(axis);
  for (const Axes &axes : {shrinking, growing})
    for (int64_t axis : axes)
      x = resampleAxis(x, first + axis, taps[axis]);
  x = x.to(input.getDType());
  return channelsLast ? moveAxis(x, -1, 1) : x;
}

Tensor ops::resampleBackward(const Tensor &grad, const AxisTaps &taps, const Shape &sizes) {
  int64_t dims = taps.size();
  requireValidSizes(sizes);
  Shape results(sizes.begin(), sizes.end() - dims);
  for (const Taps &each : taps)
    results.push_back(each.indices.getSize(0));
  Tensor values =
      reshape(widen(matchSizes(grad, results, "the gradient")), concat(results, Shape(dims, 1)));
  Tensor zeros = rotateAxes(full(sizes, 0, values.getDType()), dims);
  Tensor sums = scatter(Combiner::Sum, zeros, rotateAxes(weigh(values, taps), 2 * dims),
                        getIndices(taps, sizes));
  return rotateAxes(sums, -dims).to(grad.getDType());
}

Tensor ops::getCubicWeight(const Tensor &distance, double a) {
  Tensor x = abs(distance);
  return where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1,
               where(x < 2, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a, 0));
}
