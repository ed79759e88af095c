/// Sampling of images at coordinates that a tensor gives, from -1 to 1 along each axis.
#include "Taps.h"

using namespace rushlight;
using namespace rushlight::ops;

enum class Sampling : uint8_t { Linear, Nearest, Cubic };
enum class Outside : uint8_t { Zeros, Border, Reflection };

namespace {
/// One axis of the image.
struct Ruler {
  Tensor toPixels(const Tensor &coordinate) const {
    Tensor size = Tensor::fromInteger(length, coordinate.getDType());
    return alignsCorners ? (coordinate + 1) * ((size - 1) / 2)
                         : (coordinate + 1) * (size / 2) - 0.5;
  }

  Tensor bringInside(Tensor x) const {
    if (outside == Outside::Reflection) {
      double edge = alignsCorners ? 0 : -0.5;
      SymInt period = 2 * (length - alignsCorners);
      Tensor phase = apply(MapKind::Rem, {abs(x - edge), Operand(max(period, 1))});
      x = minimum(phase, period - phase) + edge;
    }
    return outside == Outside::Zeros ? x : where(x > 0, minimum(x, length - 1), 0);
  }

  /// The pixels around `x`, and their weights. `taps` numbers them.
  TensorPair getTaps(Sampling method, Tensor x, const Tensor &taps) const {
    if (method == Sampling::Cubic) {
      Tensor pixels = floor(x) - 1 + taps;
      return {bringInside(pixels), getCubicWeight(x - pixels, -0.75)};
    }
    x = bringInside(x);
    if (method == Sampling::Nearest)
      return {apply(MapKind::RoundEven, {x}), full({}, 1, x.getDType())};
    Tensor pixels = floor(x) + taps;
    return {pixels, 1 - abs(x - pixels)};
  }

  /// The derivative of `bringInside`.
  Tensor getSlopeInside(const Tensor &x) const {
    Tensor slope = full({}, 1, x.getDType());
    if (outside == Outside::Zeros)
      return slope;
    if (outside == Outside::Reflection) {
      Tensor offset = x + (alignsCorners ? 0 : 0.5);
      SymInt span = max(length - alignsCorners, 1);
      Tensor isBack = apply(MapKind::Rem, {abs(offset), Operand(2 * span)}) >= span;
      slope = where(isBack ^ (offset < 0), -slope, slope);
    }
    Tensor inside = bringInside(x);
    return where((inside > 0) & (inside < length - 1), slope, 0);
  }

  /// The derivatives of the weights that `getTaps` gives, by the coordinate that `x` was made of.
  Tensor getSlopes(Sampling method, const Tensor &x, const Tensor &taps) const {
    Tensor stretch = Tensor::fromInteger(length - alignsCorners, x.getDType()) / 2;
    if (method != Sampling::Cubic)
      return (method == Sampling::Linear ? 2 * taps - 1 : taps * 0) * getSlopeInside(x) * stretch;
    constexpr double a = -0.75;
    Tensor distance = abs(x - (floor(x) - 1 + taps)), isNear = (taps > 0) & (taps < 3);
    Tensor slopes = where(isNear, (3 * (a + 2) * distance - 2 * (a + 3)) * distance,
                          (3 * a * distance - 10 * a) * distance + 8 * a);
    return where(taps < 2, slopes, -slopes) * stretch;
  }

  SymInt length;
  Outside outside;
  bool alignsCorners;
};
} // namespace

/// With the channels last, a tap is a run of memory and not a gather in each plane. That repays a
/// transpose unless the planes are few, or most of their pixels are never read.
static bool repaysTranspose(const Tensor &input, SymInt tapsPerImage) {
  constexpr int64_t minChannels = 12;
  SymInt pixels = product(getSizeRange(input, 2, input.getRank()));
  return (input.getSize(1) >= minChannels).isTrue() && !(tapsPerImage < pixels).isTrue();
}

/// The widened grid, once the operands are known to fit.
static Tensor checkGrid(const Tensor &input, const Tensor &given, int64_t method, int64_t outside) {
  int64_t dims = input.getRank() - 2;
  require(dims == 2 || dims == 3, "expected an input of rank 4 or 5, got {}", input);
  require(method >= 0 && method <= 2 && outside >= 0 && outside <= 2,
          "the interpolation mode {} and padding mode {} do not apply to {}", method, outside,
          input);
  requireSameDType(input, given);
  requireRank(given, dims + 2, "the grid");
  Shape points = withSize(getSizeRange(given, 0, dims + 1), 0, input.getSize(0));
  return widenFloat(matchSizes(given, concat(points, {dims}), "the grid"));
}

static SymInt countTaps(Sampling method) {
  return method == Sampling::Cubic ? 4 : method == Sampling::Linear ? 2 : 1;
}

static Tensor gridSample(const Tensor &input, const Tensor &given, int64_t method, int64_t outside,
                         bool alignsCorners) {
  Tensor grid = checkGrid(input, given, method, outside);
  int64_t dims = input.getRank() - 2;
  Shape points = getSizeRange(grid, 0, dims + 1);
  SymInt tapCount = countTaps(Sampling(method));
  SymInt tapsPerImage = product(concat(getSizeRange(grid, 1, dims + 1), Shape(dims, tapCount)));
  bool channelsLast = isStoredChannelsLast(input);
  Tensor image = moveAxis(input, 1, -1);
  if (!channelsLast && repaysTranspose(input, tapsPerImage)) {
    // A view is stored in its own order once any step follows, be that only a product with 1.
    image = image * 1.0;
    channelsLast = true;
  }

  // Every step has the sizes of all the terms, so that one kernel computes them as it goes.
  Shape single = concat(concat(points, {1}), Shape(dims, 1));
  Shape sizes = concat(concat(points, {input.getSize(1)}), Shape(dims, tapCount));
  auto arrange = [&](const Tensor &tensor) {
    return moveAxis(broadcastTo(tensor, sizes), dims + 1, channelsLast ? dims + 1 : 1);
  };
  std::vector<Tensor> indices{arrange(getIndexAlong(sizes, 0))};
  Tensor weights = full({}, 1, grid.getDType()), isInside = full({}, 1, DType::Bool);
  for (int64_t axis = 0; axis < dims; ++axis) {
    Ruler ruler{input.getSize(axis + 2), Outside(outside), alignsCorners};
    require(ruler.length > 0, "{} has no pixels to sample", input);
    Tensor x = ruler.toPixels(select(grid, -1, dims - 1 - axis));
    auto [pixels, shares] =
        ruler.getTaps(Sampling(method), arrange(reshape(x, single)),
                      arrange(getIndexAlong(sizes, dims + 2 + axis).to(x.getDType())));
    Tensor fits = (pixels >= 0) & (pixels <= ruler.length - 1);
    indices.push_back(minimum(where(fits, pixels, 0).to(DType::I64), ruler.length - 1));
    weights = weights * shares;
    isInside = isInside & fits;
  }
  indices.push_back(arrange(getIndexAlong(sizes, dims + 1)));
  Tensor terms = where(isInside, widen(gather(image, indices)), 0) * weights;
  Tensor sums = sum(terms, getAxisRange(dims + 2, 2 * dims + 2)).to(input.getDType());
  return channelsLast ? moveAxis(sums, -1, 1) : sums;
}

static TensorPair gridSampleBackward(const Tensor &grad, const Tensor &input, const Tensor &given,
                                     int64_t method, int64_t outside, bool alignsCorners,
                                     const std::vector<bool> & /*isWanted*/) {
  Tensor grid = checkGrid(input, given, method, outside);
  int64_t dims = input.getRank() - 2;
  Shape points = getSizeRange(grid, 0, dims + 1), single = concat(points, Shape(dims, 1));
  Shape sizes = concat(points, Shape(dims, countTaps(Sampling(method))));
  std::vector<Tensor> indices{getIndexAlong(sizes, 0)};
  // The weight of each tap, and then its derivative by each coordinate.
  std::vector<Tensor> weights(dims + 1, full({}, 1, grid.getDType()));
  Tensor isInside = full({}, 1, DType::Bool);
  for (int64_t axis = 0; axis < dims; ++axis) {
    Ruler ruler{input.getSize(axis + 2), Outside(outside), alignsCorners};
    require(ruler.length > 0, "{} has no pixels to sample", input);
    Tensor x = reshape(ruler.toPixels(select(grid, -1, dims - 1 - axis)), single);
    Tensor taps = getIndexAlong(sizes, dims + 1 + axis).to(x.getDType());
    auto [pixels, shares] = ruler.getTaps(Sampling(method), x, taps);
    Tensor fits = (pixels >= 0) & (pixels <= ruler.length - 1);
    indices.push_back(minimum(where(fits, pixels, 0).to(DType::I64), ruler.length - 1));
    isInside = isInside & fits;
    for (int64_t kind = 0; kind <= dims; ++kind)
      weights[kind] = weights[kind] *
                      (kind == dims - axis ? ruler.getSlopes(Sampling(method), x, taps) : shares);
  }
  Tensor image = widen(moveAxis(input, 1, -1));
  Tensor g =
      matchSizes(moveAxis(widen(grad), 1, -1), concat(points, {input.getSize(1)}), "the gradient");
  g = reshape(g, concat(single, {input.getSize(1)}));
  Tensor imageGrad =
      scatter(Combiner::Sum, full(image.getSizes(), 0, image.getDType()),
              where(unsqueeze(isInside, -1), g * unsqueeze(weights[0], -1), 0), indices);
  Tensor products = sum(gather(image, indices) * g, {2 * dims + 1});
  std::vector<Tensor> gridGrads;
  for (int64_t kind = 1; kind <= dims; ++kind)
    gridGrads.push_back(unsqueeze(
        sum(where(isInside, products * weights[kind], 0), getAxisRange(dims + 1, 2 * dims + 1)),
        -1));
  return {moveAxis(imageGrad.to(input.getDType()), -1, 1),
          concatenate(gridGrads, dims + 1).to(input.getDType())};
}

static Tensor affineGrid(const Tensor &theta, const Shape &sizes, bool alignsCorners) {
  int64_t dims = int64_t(sizes.size()) - 2;
  require(dims == 2 || dims == 3, "expected the sizes of an image or a volume, got {}", sizes);
  requireValidSizes(sizes);
  Tensor matrices = widenFloat(matchSizes(theta, {sizes[0], dims, dims + 1}, "theta"));
  matrices = reshape(matrices, concat(concat({sizes[0]}, Shape(dims, 1)), {dims, dims + 1}));
  Shape result = concat({sizes.begin() + 1, sizes.end()}, {dims});
  Tensor grid = select(matrices, -1, dims);
  for (int64_t axis = 0; axis < dims; ++axis) {
    SymInt length = sizes[axis + 2];
    Tensor offsets = (2 * getIndexAlong(result, axis + 1) - (length - 1)).to(grid.getDType());
    grid =
        grid + select(matrices, -1, dims - 1 - axis) * (offsets / max(length - alignsCorners, 1));
  }
  return grid.to(theta.getDType());
}

template <>
void ops::registerFamily<"GridSample">(OpRegistry &ops) {
  ops.add("aten::grid_sampler(Tensor input, Tensor grid, int interpolation_mode, int padding_mode, "
          "bool align_corners) -> Tensor",
          gridSample);
  ops.add("aten::grid_sampler_2d(Tensor input, Tensor grid, int interpolation_mode, int "
          "padding_mode, bool align_corners) -> Tensor",
          gridSample);
  ops.add("aten::grid_sampler_3d(Tensor input, Tensor grid, int interpolation_mode, int "
          "padding_mode, bool align_corners) -> Tensor",
          gridSample);
  ops.add("aten::affine_grid_generator(Tensor theta, SymInt[] size, bool align_corners) -> Tensor",
          affineGrid);
  ops.add("aten::grid_sampler_2d_backward(Tensor grad_output, Tensor input, Tensor grid, int "
          "interpolation_mode, int padding_mode, bool align_corners, bool[2] output_mask) -> "
          "(Tensor, Tensor)",
          gridSampleBackward);
  ops.add("aten::grid_sampler_3d_backward(Tensor grad_output, Tensor input, Tensor grid, int "
          "interpolation_mode, int padding_mode, bool align_corners, bool[2] output_mask) -> "
          "(Tensor, Tensor)",
          gridSampleBackward);
}
