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

/// Vectors read a table without a gather if its results lie side by side. A view of it is stored
/// that way once any step follows, be that only a product with 1.
static Taps rearrange(const Taps &taps, SymInt length,
                      const std::function<Tensor(const Tensor &)> &view) {
  Taps result{clamp(view(taps.indices), 0, length - 1)};
  auto spread = [&](const Tensor &table) {
    return view(broadcastTo(table, taps.indices.getSizes()));
  };
  result.weights = spread(*taps.weights) * 1.0;
  if (taps.isUsed)
    result.isUsed = spread(*taps.isUsed) & SymBool(true);
  return result;
}

static Tensor weigh(const Tensor &values, const Taps &taps, const Shape &tableSizes) {
  Tensor products = values * reshape(*taps.weights, tableSizes);
  return taps.isUsed ? where(reshape(*taps.isUsed, tableSizes), products, 0) : products;
}

/// Resamples one axis, as a reduction over its taps.
static Tensor sumTaps(const Tensor &x, int64_t axis, const Taps &given) {
  Taps taps = rearrange(given, x.getSize(axis), [](auto &table) { return transpose(table, 0, 1); });
  Shape sizes(x.getRank() + 1, 1);
  sizes[0] = taps.indices.getSize(0);
  sizes[axis + 1] = taps.indices.getSize(1);
  Tensor values = moveAxis(gather(moveAxis(x, axis, 0), {taps.indices}), 1, axis + 1);
  return sum(weigh(values, taps, sizes), {0});
}

/// Resamples the axes from `first` on, with a term for each of their few taps. The terms within
/// have the `chosen` indices along the first of those axes.
static Tensor addTaps(const Tensor &x, int64_t first, const AxisTaps &taps,
                      std::vector<Tensor> chosen = {}) {
  int64_t number = chosen.size(), axis = first + number;
  if (number == taps.size()) {
    Axes order = getAxisRange(x.getRank());
    std::rotate(order.begin(), order.begin() + first, order.begin() + axis);
    return permute(gather(permute(x, order), chosen), invertPermutation(order));
  }
  SymInt results = taps[number].indices.getSize(0);
  OptionalTensor total;
  for (int64_t tap = 0; tap < taps[number].indices.getSize(1).getConstantTerm(); ++tap) {
    Taps one = rearrange(taps[number], x.getSize(axis),
                         [&](const Tensor &table) { return select(table, 1, tap); });
    chosen.resize(number);
    chosen.push_back(reshape(one.indices, withSize(Shape(taps.size(), 1), number, results)));
    Tensor term =
        weigh(addTaps(x, first, taps, chosen), one, withSize(Shape(x.getRank(), 1), axis, results));
    total = total ? *total + term : term;
  }
  return *total;
}

static bool hasFewTerms(const AxisTaps &taps) {
  constexpr int64_t maxTerms = 4;
  SymInt terms = 1;
  for (const Taps &each : taps)
    terms = terms * each.indices.getSize(1);
  return terms.isConstant() && (terms > 0 && terms <= maxTerms).isTrue();
}

/// One axis at a time. The last needs gathers, so its turn comes when the tensor is smallest.
static Tensor resampleSeparably(Tensor x, int64_t first, const AxisTaps &taps) {
  Axes shrinking, growing;
  for (size_t number = 0; number < taps.size(); ++number)
    if ((taps[number].indices.getSize(0) >= x.getSize(first + number)).isTrue())
      growing.insert(growing.begin(), number);
    else
      shrinking.push_back(number);
  for (const Axes &numbers : {shrinking, growing})
    for (int64_t number : numbers)
      x = hasFewTerms({taps[number]}) ? addTaps(x, first + number, {taps[number]})
                                      : sumTaps(x, first + number, taps[number]);
  return x;
}

Tensor ops::resample(const Tensor &input, const AxisTaps &taps) {
  int64_t dims = taps.size(), rank = input.getRank();
  if (!taps[0].weights)
    return squeeze(gatherTaps(input, taps), getAxisRange(rank, rank + dims));
  for (int64_t dim = -dims; dim < 0; ++dim)
    require(input.getSize(dim) > 0, "the sizes {} leave nothing to sample", input.getSizes());
  bool channelsLast = rank == dims + 2 && isStoredChannelsLast(input);
  Tensor x = widen(channelsLast ? moveAxis(input, 1, -1) : input);
  int64_t first = rank - dims - channelsLast;
  // A few terms beat several passes if they need no gathers, or skip most of each row.
  bool skipsMost = (4 * taps.back().indices.getSize(0) <= input.getSize(-1)).isTrue();
  x = hasFewTerms(taps) && (channelsLast || skipsMost) ? addTaps(x, first, taps)
                                                       : resampleSeparably(x, first, taps);
  x = x.to(input.getDType());
  return channelsLast ? moveAxis(x, -1, 1) : x;
}

/// Adds each value into the elements that its taps name, along the last axes of `sizes`.
static Tensor scatterTaps(const Tensor &values, const AxisTaps &taps, const Shape &sizes) {
  int64_t dims = taps.size();
  Tensor terms = weigh(reshape(values, concat(values.getSizes(), Shape(dims, 1))), taps);
  Tensor zeros = rotateAxes(full(sizes, 0, values.getDType()), dims);
  return rotateAxes(
      scatter(Combiner::Sum, zeros, rotateAxes(terms, 2 * dims), getIndices(taps, sizes)), -dims);
}

/// The same along any one axis.
static Tensor scatterTapsAlong(const Tensor &values, int64_t axis, const Taps &taps,
                               SymInt length) {
  require(length > 0, "the sizes {} leave nothing to sample",
          withSize(values.getSizes(), axis, length));
  // Rows along the last axis would need gathers, so they are transposed in memory. A product with 1
  // is stored if the taps that share it come first.
  bool transposes = axis == values.getRank() - 1;
  Tensor rows = moveAxis(values, axis, 0);
  Tensor terms = transposes ? unsqueeze(rows * 1.0, 0) : unsqueeze(rows, 1);
  auto arrange = [&](const Tensor &table) { return transposes ? transpose(table, 0, 1) : table; };
  auto align = [&](const Tensor &given) {
    Tensor table = arrange(given);
    return reshape(table, concat(table.getSizes(), Shape(rows.getRank() - 1, 1)));
  };
  terms = terms * align(*taps.weights);
  if (taps.isUsed)
    terms = where(align(*taps.isUsed), terms, 0);
  Tensor zeros = full(withSize(rows.getSizes(), 0, length), 0, rows.getDType());
  Tensor indices = arrange(clamp(taps.indices, 0, length - 1));
  return moveAxis(scatter(Combiner::Sum, zeros, terms, {indices}), 0, axis);
}

Tensor ops::resampleBackward(const Tensor &grad, const AxisTaps &taps, const Shape &sizes) {
  int64_t dims = taps.size();
  requireValidSizes(sizes);
  Shape results(sizes.begin(), sizes.end() - dims);
  for (const Taps &each : taps)
    results.push_back(each.indices.getSize(0));
  Tensor values = widen(matchSizes(grad, results, "the gradient"));
  if (!taps[0].weights || isStoredChannelsLast(grad))
    return scatterTaps(values, taps, sizes).to(grad.getDType());
  // One axis at a time. Only the last needs transposing, and by then an enlarged image has shrunk.
  for (int64_t dim = -dims; dim < 0; ++dim)
    values = scatterTapsAlong(values, values.getAxis(dim), taps.end()[dim], sizes.end()[dim]);
  return values.to(grad.getDType());
}

Tensor ops::getCubicWeight(const Tensor &distance, double a) {
  Tensor x = abs(distance);
  return where(x <= 1, ((a + 2) * x - (a + 3)) * x * x + 1,
               where(x < 2, ((a * x - 5 * a) * x + 8 * a) * x - 4 * a, 0));
}
