/// Resizing of images. Coordinates are computed in the precision and order that PyTorch uses.
#include "Compose.h"
#include "Taps.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::ops;

using Scale = std::optional<double>;
using ScaleList = std::optional<std::vector<double>>;

namespace {
/// One axis to be resized.
struct Resize {
  /// How far apart in the input two neighbouring results lie.
  Tensor getStep() const {
    if (alignsCorners)
      return Tensor::fromInteger((from - 1) * (to > 1).asInt(), dtype) / max(to - 1, 1);
    return scale > 0 ? Tensor::fromFloat(1 / *scale, dtype) : Tensor::fromInteger(from, dtype) / to;
  }
  Tensor getIndices() const { return getResultIndices(to).to(dtype); }
  Tensor getCenters() const { return getStep() * (getIndices() + 0.5); }
  Tensor getSources() const {
    return alignsCorners ? getStep() * getIndices() : getCenters() - 0.5;
  }

  SymInt from, to;
  Scale scale;
  bool alignsCorners;
  DType dtype;
  /// Whether PyTorch's nearest-neighbour kernel ignores the scale of an axis that keeps or doubles
  /// its size.
  SymBool hasShortcuts;
};
} // namespace

using Method = Taps (*)(const Resize &);

static Taps nearestTaps(const Resize &axis) {
  Tensor indices = (axis.getIndices() * axis.getStep()).to(DType::I64);
  Tensor own = getResultIndices(axis.to);
  indices = where(Operand(axis.hasShortcuts && eq(axis.to, axis.from)), own, indices);
  return {where(Operand(axis.hasShortcuts && eq(axis.to, axis.from * 2)),
                apply(MapKind::Div, {own, Operand(2)}), indices)};
}

static Taps nearestExact(const Resize &axis) { return {axis.getCenters().to(DType::I64)}; }

static Taps linearTaps(const Resize &axis) {
  Operand isCopy = eq(axis.from, axis.to);
  Tensor source = where(isCopy, axis.getIndices(), maximum(axis.getSources(), 0));
  Tensor first = minimum(floor(source), axis.from - 1), fraction = minimum(source - first, 1);
  Tensor isSecond = equal(iota(2), 1);
  return {first.to(DType::I64) + (isSecond & ~isCopy), where(isSecond, fraction, 1 - fraction)};
}

static Taps cubicTaps(const Resize &axis) {
  Tensor source = axis.getSources(), offsets = iota(4) - 1;
  Tensor first = minimum(floor(source), axis.from - 1), fraction = minimum(source - first, 1);
  return {first.to(DType::I64) + offsets, getCubicWeight(fraction - offsets, -0.75)};
}

/// A filter of `Radius` 1 (linear) or 2 (cubic), stretched when shrinking so that it skips nothing.
template <int Radius>
static Taps antialiased(const Resize &axis) {
  Tensor stretch = maximum(axis.getStep(), 1), center = axis.getCenters();
  Tensor first = maximum((center - Radius * stretch + 0.5).to(DType::I64), 0);
  Tensor end = minimum((center + Radius * stretch + 0.5).to(DType::I64), axis.from);
  SymInt mostStretch = ceilDiv(axis.from, max(axis.to - 1, 1));
  if (axis.scale > 0)
    mostStretch = max(mostStretch, int64_t(std::min(std::ceil(1 / *axis.scale), double(maxSize))));
  Tensor indices = first + iota(min(2 * Radius * mostStretch + 1, axis.from));
  Tensor distance = (indices - center + 0.5) / stretch, isUsed = indices < end;
  Tensor weights = where(
      isUsed, Radius == 1 ? maximum(1 - abs(distance), 0) : getCubicWeight(distance, -0.5), 0);
  Tensor total = sum(weights, {1}, KeepDim);
  return {indices, where(equal(total, 0), weights, weights / total), isUsed};
}

static AxisTaps getTaps(Method method, const Shape &from, const Shape &to,
                        const std::vector<Scale> &scales, bool alignsCorners, DType dtype,
                        SymBool hasShortcuts) {
  require(from.size() == scales.size() + 2 && to.size() == scales.size(),
          "cannot resize {} dimensions from the sizes {} to {}", int64_t(scales.size()), from, to);
  AxisTaps taps;
  for (size_t axis = 0; axis < to.size(); ++axis) {
    require(to[axis] > 0, "the output size {} must be positive", to);
    taps.push_back(method({from[axis + 2], to[axis], scales[axis], alignsCorners,
                           getComputeType(getFloatType(dtype)), hasShortcuts}));
  }
  return taps;
}

static SymInt scaleSize(SymInt size, double factor) {
  constexpr double unit = 1024;
  require(factor > 0 && factor <= 0x1p24, "a scale factor is out of range");
  if (std::optional<int64_t> constant = size.getConstant())
    return int64_t(std::min(double(*constant) * factor, 2.0 * maxSize));
  // PyTorch rounds the product, which a symbolic expression can follow only where that is exact.
  if (std::floor(factor * unit) != factor * unit)
    return readInteger((Tensor::fromInteger(size, DType::F64) * factor).to(DType::I64),
                       {0, maxSize});
  return floorDiv(size * int64_t(factor * unit), int64_t(unit));
}

/// The output size and the scales, from whichever of the two the caller gave.
static std::pair<Shape, std::vector<Scale>> resolve(const Tensor &input,
                                                    const std::optional<Shape> &sizes,
                                                    const ScaleList &factors, size_t dims) {
  require(sizes.has_value() != factors.has_value(),
          "expected either an output size or scale factors");
  if (sizes)
    return {*sizes, std::vector<Scale>(dims)};
  require(factors->size() == dims, "expected {} scale factors", int64_t(dims));
  Shape scaled;
  for (size_t axis = 0; axis < dims; ++axis)
    scaled.push_back(scaleSize(input.getSize(axis + 2), (*factors)[axis]));
  return {scaled, {factors->begin(), factors->end()}};
}

/// Blends bytes along the last axis as PyTorch does: with weights that are rounded to 16 bits, once
/// those that fall on one pixel have been added up.
static Tensor blendBytes(const Tensor &bytes, const Taps &taps) {
  SymInt count = taps.indices.getSize(1);
  Tensor indices = clamp(taps.indices, 0, bytes.getSize(-1) - 1), sums = *taps.weights;
  if (!taps.isUsed) {
    Tensor isShared = equal(unsqueeze(indices, 1), unsqueeze(indices, 2));
    Tensor isEarlier = iota(count) <= unsqueeze(iota(count), 1);
    sums = sum(where(isShared & isEarlier, unsqueeze(sums, 1), 0), {2});
  }
  Tensor units = pow(2.0, iota(23).to(DType::F64));
  Tensor unit = amax(where(amax(sums, {0, 1}) * units + 0.5 < 32768, units, 1), {0});
  Tensor weights = apply(MapKind::Trunc, {sums * unit + where(sums < 0, -0.5, 0.5)});
  if (!taps.isUsed) { // The last of the taps on one pixel has their sum.
    Tensor next = slice(pad(indices, {0, 0}, {0, 1}, -1), 1, 1, count);
    weights = where(equal(indices, next), 0, weights);
  }
  Tensor total = resample(bytes.to(DType::F64), {{indices, weights}});
  return clamp(floor(total / unit + 0.5), 0, 255).to(DType::U8);
}

/// The rows first, and then the columns. An axis that keeps its size is left alone.
static Tensor resizeBytes(Tensor image, const AxisTaps &taps) {
  for (const Taps &each : {taps[1], taps[0]}) {
    SymInt length = image.getSize(-1), count = each.indices.getSize(0);
    if (count != length) {
      Tensor blended = blendBytes(image, each);
      image = eq(count, length).isFalse()
                  ? blended
                  : where(Operand(eq(count, length)), resample(image, {{getResultIndices(count)}}),
                          blended);
    }
    image = transpose(image, -2, -1);
  }
  return image;
}

static Tensor resize(Method method, const Tensor &self, const Shape &sizes,
                     const std::vector<Scale> &scales, bool alignsCorners) {
  // The kernel with shortcuts serves small results in two dimensions, and many channels that come
  // last.
  SymInt extent = 0;
  for (SymInt size : sizes)
    extent = extent + size;
  SymBool hasShortcuts = sizes.size() == 2 && extent <= 128;
  if (self.getRank() >= 4 && isContiguous(self, self.getRank() == 4 ? MemoryFormat::ChannelsLast
                                                                    : MemoryFormat::ChannelsLast3D))
    hasShortcuts = hasShortcuts || self.getSize(1) > 3;
  if (self.getDType() == DType::U8 && sizes.size() == 2 && method != nearestTaps &&
      method != nearestExact)
    return resizeBytes(
        self, getTaps(method, self.getSizes(), sizes, scales, alignsCorners, DType::F64, false));
  AxisTaps taps =
      getTaps(method, self.getSizes(), sizes, scales, alignsCorners, self.getDType(), hasShortcuts);
  if (taps[0].weights)
    requireFloat(self);
  return resample(self, taps);
}

static Method findMethod(const std::string &mode, int64_t dims) {
  if (mode == "nearest" || mode == "nearest-exact")
    return mode == "nearest" ? nearestTaps : nearestExact;
  if (mode == "bicubic" && dims == 2)
    return cubicTaps;
  require(mode == (dims == 1   ? "linear"
                   : dims == 2 ? "bilinear"
                               : "trilinear"),
          "there is no mode '{}' for {} dimensions", mode, dims);
  return linearTaps;
}

/// By default it keeps the given scales, as Python's `interpolate` and torch-mlir do. TorchScript's
/// own would compute them again from the sizes.
static Tensor interpolate(const Tensor &self, const std::optional<Shape> &given,
                          const ScaleList &factors, const std::string &mode,
                          std::optional<bool> alignsCorners, std::optional<bool> recomputesScales,
                          bool antialiases) {
  int64_t dims = self.getRank() - 2;
  require(dims >= 1 && dims <= 3, "expected 3 to 5 dimensions, got {}", self);
  require(!antialiases, "antialiasing is not supported");
  require(!alignsCorners || (mode != "area" && !mode.starts_with("nearest")),
          "the mode '{}' has no corners to align", mode);
  auto [sizes, scales] = resolve(self, given, factors, dims);
  if (mode == "area")
    return callOp(format("aten.adaptive_avg_pool{}d", dims), {self, toList(sizes)});
  return resize(findMethod(mode, dims), self, sizes,
                recomputesScales != true ? scales : std::vector<Scale>(dims),
                alignsCorners.value_or(false));
}

namespace {
/// The three spellings of a method that blends neighbours. `Scales` has one type for each axis.
template <Method How, typename... Scales>
struct Smooth {
  static Tensor forward(const Tensor &self, const Shape &sizes, bool alignsCorners,
                        Scales... scales) {
    return resize(How, self, sizes, {scales...}, alignsCorners);
  }
  static Tensor fromFactors(const Tensor &self, const std::optional<Shape> &given,
                            bool alignsCorners, const ScaleList &factors) {
    auto [sizes, scales] = resolve(self, given, factors, sizeof...(Scales));
    return resize(How, self, sizes, scales, alignsCorners);
  }
  static Tensor backward(const Tensor &grad, const Shape &sizes, const Shape &inputSizes,
                         bool alignsCorners, Scales... scales) {
    requireFloat(grad);
    return resampleBackward(
        grad, getTaps(How, inputSizes, sizes, {scales...}, alignsCorners, grad.getDType(), true),
        inputSizes);
  }
};

/// The same for a method that copies the nearest element, which has no corners to align.
template <Method How, typename... Scales>
struct Blocky {
  static Tensor forward(const Tensor &self, const Shape &sizes, Scales... scales) {
    return Smooth<How, Scales...>::forward(self, sizes, false, scales...);
  }
  static Tensor fromFactors(const Tensor &self, const std::optional<Shape> &sizes,
                            const ScaleList &factors) {
    return Smooth<How, Scales...>::fromFactors(self, sizes, false, factors);
  }
  static Tensor backward(const Tensor &grad, const Shape &sizes, const Shape &inputSizes,
                         Scales... scales) {
    return Smooth<How, Scales...>::backward(grad, sizes, inputSizes, false, scales...);
  }
};
} // namespace

template <>
void ops::registerFamily<"Interpolation">(OpRegistry &ops) {
  ops.add("aten::__interpolate.size_list_scale_list(Tensor input, int[]? size=None, float[]? "
          "scale_factor=None, str mode=\"nearest\", bool? align_corners=None, bool? "
          "recompute_scale_factor=None, bool antialias=False) -> Tensor",
          interpolate);
  ops.add(
      "aten::upsample_nearest1d(Tensor self, SymInt[1] output_size, float? scales=None) -> Tensor",
      Blocky<nearestTaps, Scale>::forward);
  ops.add("aten::upsample_nearest1d.vec(Tensor input, SymInt[]? output_size, float[]? "
          "scale_factors) -> Tensor",
          Blocky<nearestTaps, Scale>::fromFactors);
  ops.add("aten::upsample_nearest1d_backward(Tensor grad_output, SymInt[1] output_size, SymInt[3] "
          "input_size, float? scales=None) -> Tensor",
          Blocky<nearestTaps, Scale>::backward);
  ops.add("aten::_upsample_nearest_exact1d(Tensor self, SymInt[1] output_size, float? scales=None) "
          "-> Tensor",
          Blocky<nearestExact, Scale>::forward);
  ops.add("aten::_upsample_nearest_exact1d.vec(Tensor input, SymInt[]? output_size, float[]? "
          "scale_factors) -> Tensor",
          Blocky<nearestExact, Scale>::fromFactors);
  ops.add("aten::_upsample_nearest_exact1d_backward(Tensor grad_output, SymInt[1] output_size, "
          "SymInt[3] input_size, float? scales=None) -> Tensor",
          Blocky<nearestExact, Scale>::backward);
  ops.add("aten::upsample_nearest2d(Tensor self, SymInt[2] output_size, float? scales_h=None, "
          "float? scales_w=None) -> Tensor",
          Blocky<nearestTaps, Scale, Scale>::forward);
  ops.add("aten::upsample_nearest2d.vec(Tensor input, SymInt[]? output_size, float[]? "
          "scale_factors) -> Tensor",
          Blocky<nearestTaps, Scale, Scale>::fromFactors);
  ops.add("aten::upsample_nearest2d_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
          "input_size, float? scales_h=None, float? scales_w=None) -> Tensor",
          Blocky<nearestTaps, Scale, Scale>::backward);
  ops.add("aten::_upsample_nearest_exact2d(Tensor self, SymInt[2] output_size, float? "
          "scales_h=None, float? scales_w=None) -> Tensor",
          Blocky<nearestExact, Scale, Scale>::forward);
  ops.add("aten::_upsample_nearest_exact2d.vec(Tensor input, SymInt[]? output_size, float[]? "
          "scale_factors) -> Tensor",
          Blocky<nearestExact, Scale, Scale>::fromFactors);
  ops.add("aten::_upsample_nearest_exact2d_backward(Tensor grad_output, SymInt[2] output_size, "
          "SymInt[4] input_size, float? scales_h=None, float? scales_w=None) -> Tensor",
          Blocky<nearestExact, Scale, Scale>::backward);
  ops.add("aten::upsample_nearest3d(Tensor self, SymInt[3] output_size, float? scales_d=None, "
          "float? scales_h=None, float? scales_w=None) -> Tensor",
          Blocky<nearestTaps, Scale, Scale, Scale>::forward);
  ops.add("aten::upsample_nearest3d.vec(Tensor input, SymInt[]? output_size, float[]? "
          "scale_factors) -> Tensor",
          Blocky<nearestTaps, Scale, Scale, Scale>::fromFactors);
  ops.add("aten::upsample_nearest3d_backward(Tensor grad_output, SymInt[3] output_size, SymInt[5] "
          "input_size, float? scales_d=None, float? scales_h=None, float? scales_w=None) -> Tensor",
          Blocky<nearestTaps, Scale, Scale, Scale>::backward);
  ops.add("aten::_upsample_nearest_exact3d(Tensor self, SymInt[3] output_size, float? "
          "scales_d=None, float? scales_h=None, float? scales_w=None) -> Tensor",
          Blocky<nearestExact, Scale, Scale, Scale>::forward);
  ops.add("aten::_upsample_nearest_exact3d.vec(Tensor input, SymInt[]? output_size, float[]? "
          "scale_factors) -> Tensor",
          Blocky<nearestExact, Scale, Scale, Scale>::fromFactors);
  ops.add("aten::_upsample_nearest_exact3d_backward(Tensor grad_output, SymInt[3] output_size, "
          "SymInt[5] input_size, float? scales_d=None, float? scales_h=None, float? scales_w=None) "
          "-> Tensor",
          Blocky<nearestExact, Scale, Scale, Scale>::backward);

  ops.add("aten::upsample_linear1d(Tensor self, SymInt[1] output_size, bool align_corners, float? "
          "scales=None) -> Tensor",
          Smooth<linearTaps, Scale>::forward);
  ops.add("aten::upsample_linear1d.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
          "float[]? scale_factors) -> Tensor",
          Smooth<linearTaps, Scale>::fromFactors);
  ops.add("aten::upsample_linear1d_backward(Tensor grad_output, SymInt[1] output_size, SymInt[3] "
          "input_size, bool align_corners, float? scales=None) -> Tensor",
          Smooth<linearTaps, Scale>::backward);
  ops.add("aten::upsample_bilinear2d(Tensor self, SymInt[2] output_size, bool align_corners, "
          "float? scales_h=None, float? scales_w=None) -> Tensor",
          Smooth<linearTaps, Scale, Scale>::forward);
  ops.add("aten::upsample_bilinear2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
          "float[]? scale_factors) -> Tensor",
          Smooth<linearTaps, Scale, Scale>::fromFactors);
  ops.add("aten::upsample_bilinear2d_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
          "input_size, bool align_corners, float? scales_h=None, float? scales_w=None) -> Tensor",
          Smooth<linearTaps, Scale, Scale>::backward);
  ops.add("aten::upsample_trilinear3d(Tensor self, SymInt[3] output_size, bool align_corners, "
          "float? scales_d=None, float? scales_h=None, float? scales_w=None) -> Tensor",
          Smooth<linearTaps, Scale, Scale, Scale>::forward);
  ops.add("aten::upsample_trilinear3d.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
          "float[]? scale_factors) -> Tensor",
          Smooth<linearTaps, Scale, Scale, Scale>::fromFactors);
  ops.add("aten::upsample_trilinear3d_backward(Tensor grad_output, SymInt[3] output_size, "
          "SymInt[5] input_size, bool align_corners, float? scales_d=None, float? scales_h=None, "
          "float? scales_w=None) -> Tensor",
          Smooth<linearTaps, Scale, Scale, Scale>::backward);
  ops.add("aten::upsample_bicubic2d(Tensor self, SymInt[2] output_size, bool align_corners, float? "
          "scales_h=None, float? scales_w=None) -> Tensor",
          Smooth<cubicTaps, Scale, Scale>::forward);
  ops.add("aten::upsample_bicubic2d.vec(Tensor input, SymInt[]? output_size, bool align_corners, "
          "float[]? scale_factors) -> Tensor",
          Smooth<cubicTaps, Scale, Scale>::fromFactors);
  ops.add("aten::upsample_bicubic2d_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
          "input_size, bool align_corners, float? scales_h=None, float? scales_w=None) -> Tensor",
          Smooth<cubicTaps, Scale, Scale>::backward);
  ops.add("aten::_upsample_bilinear2d_aa(Tensor self, SymInt[2] output_size, bool align_corners, "
          "float? scales_h=None, float? scales_w=None) -> Tensor",
          Smooth<antialiased<1>, Scale, Scale>::forward);
  ops.add("aten::_upsample_bilinear2d_aa.vec(Tensor input, SymInt[]? output_size, bool "
          "align_corners, float[]? scale_factors) -> Tensor",
          Smooth<antialiased<1>, Scale, Scale>::fromFactors);
  ops.add(
      "aten::_upsample_bilinear2d_aa_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
      "input_size, bool align_corners, float? scales_h=None, float? scales_w=None) -> Tensor",
      Smooth<antialiased<1>, Scale, Scale>::backward);
  ops.add("aten::_upsample_bicubic2d_aa(Tensor self, SymInt[2] output_size, bool align_corners, "
          "float? scales_h=None, float? scales_w=None) -> Tensor",
          Smooth<antialiased<2>, Scale, Scale>::forward);
  ops.add("aten::_upsample_bicubic2d_aa.vec(Tensor input, SymInt[]? output_size, bool "
          "align_corners, float[]? scale_factors) -> Tensor",
          Smooth<antialiased<2>, Scale, Scale>::fromFactors);
  ops.add(
      "aten::_upsample_bicubic2d_aa_backward(Tensor grad_output, SymInt[2] output_size, SymInt[4] "
      "input_size, bool align_corners, float? scales_h=None, float? scales_w=None) -> Tensor",
      Smooth<antialiased<2>, Scale, Scale>::backward);
}
