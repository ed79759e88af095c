/// Resize and GridSample. Resize computes sizes and coordinates in f32 and in ONNX Runtime's order,
/// as that decides which element is the nearest.
#include "../ATen/Taps.h"
#include "Layers.h"

#include <cmath>

namespace rushlight::ops::onnx {

enum class Method : uint8_t { Nearest, Linear, Cubic };
enum class Transform : uint8_t {
  HalfPixel,
  HalfPixelSymmetric,
  PyTorchHalfPixel,
  AlignCorners,
  Asymmetric,
  HalfPixelForNearest,
  Crop
};
/// Before opset 11 there is only `Outward`, which rounds up when shrinking and else down.
enum class Rounding : uint8_t { HalfDown, HalfUp, Floor, Ceil, Outward };
enum class AspectPolicy : uint8_t { Stretch, NotLarger, NotSmaller };

static Tensor toFloat(SymInt size) { return Tensor::fromInteger(size, DType::F32); }

namespace {
/// One axis to be resized.
struct Stretch {
  /// The scale, if it is a constant.
  std::optional<double> findScale() const {
    std::optional<std::vector<double>> known = findFloats(scale);
    return known ? std::optional(known->front()) : std::nullopt;
  }

  /// The whole number by which the axis is known to grow, or else 0.
  int64_t getWholeFactor() const {
    std::optional<int64_t> factor = floorDiv(to, from).getConstant();
    if (std::optional<double> known = findScale(); known && *known <= double(maxSize))
      factor = *known == std::floor(*known) ? int64_t(*known) : 0;
    else if (!isExact)
      return 0;
    return factor && from * *factor == to ? *factor : 0;
  }

  int64_t axis;
  SymInt from, to;
  Tensor scale;
  /// Whether the scale is the ratio of the sizes.
  bool isExact = false;
  /// The ends of the region to crop, from 0 to 1.
  OptionalTensor start, end;
};
using Stretches = std::vector<Stretch>;

struct Resizer {
  /// Where in the input each result lies, as a column.
  Tensor getSources(const Stretch &axis, DType dtype) const {
    Tensor index = getResultIndices(axis.to).to(dtype), scale = axis.scale.to(dtype);
    if (axis.isExact)
      scale = Tensor::fromInteger(axis.to, dtype) / axis.from;
    Tensor centers = (index + 0.5) / scale;
    Operand isSingle = axis.to <= 1;
    SymInt last = axis.from - 1, gaps = max(axis.to - 1, 1);
    switch (transform) {
    case Transform::HalfPixel:
      return centers - 0.5;
    case Transform::HalfPixelSymmetric:
      return (1 - axis.to / (scale * axis.from)) * axis.from * 0.5 + centers - 0.5;
    case Transform::PyTorchHalfPixel:
      return where(isSingle, 0, centers - 0.5);
    case Transform::AlignCorners:
      return index * last / gaps;
    case Transform::Asymmetric:
      return index / scale;
    case Transform::HalfPixelForNearest:
      return centers;
    case Transform::Crop:
      break;
    }
    Tensor start = axis.start->to(dtype), end = axis.end->to(dtype);
    return where(isSingle, 0.5 * (start + end) * last,
                 start * last + index * (end - start) * last / gaps);
  }

  Tensor getNearest(const Stretch &axis) const {
    Tensor source = flatten(getSources(axis, DType::F32)), lower = floor(source);
    Tensor fraction = source - lower;
    Tensor isUpper = rounding == Rounding::HalfDown ? fraction > 0.5
                     : rounding == Rounding::HalfUp ? fraction >= 0.5
                     : rounding == Rounding::Ceil   ? fraction > 0
                                                    : (fraction > 0) & (axis.scale < 1) &
                                                          SymBool(rounding == Rounding::Outward);
    return clamp(lower.to(DType::I64) + isUpper, 0, axis.from - 1);
  }

  Taps getTaps(const Stretch &axis, DType dtype) const {
    int64_t radius = method == Method::Cubic ? 2 : 1;
    // The size was rounded from the scale, which bounds how far a stretched filter reaches.
    SymInt reach = radius;
    if (antialiases)
      reach = max(reach, axis.isExact ? ceilDiv(radius * axis.from, axis.to)
                                      : ceilDiv(2 * radius * axis.from, max(2 * axis.to - 1, 1)));
    Tensor source = getSources(axis, dtype), lower = floor(source);
    Tensor offsets = iota(2 * reach) - (reach - 1), distance = offsets - (source - lower);
    if (antialiases)
      distance = distance * minimum(axis.scale.to(dtype), 1);
    Tensor indices = lower.to(DType::I64) + offsets;
    Tensor weights = method == Method::Cubic ? getCubicWeight(distance, cubicCoefficient)
                                             : maximum(1 - abs(distance), 0);
    if (excludesOutside)
      weights = where((indices >= 0) & (indices < axis.from), weights, 0);
    if (excludesOutside || antialiases) {
      Tensor total = sum(weights, {1}, KeepDim);
      weights = where(equal(total, 0), 0, weights / total);
    }
    return {indices, weights};
  }

  /// Whether growing by a whole factor only repeats each element.
  bool repeats() const {
    if (transform == Transform::Asymmetric || transform == Transform::HalfPixelForNearest)
      return rounding == Rounding::Floor || rounding == Rounding::Outward;
    return transform <= Transform::PyTorchHalfPixel && rounding <= Rounding::HalfUp;
  }

  /// Channels that are stored last stay so.
  Tensor copyNearest(const Tensor &input, const Stretches &axes) const {
    bool channelsLast = isChannelsLastImage(input);
    Tensor x = channelsLast ? moveAxis(input, 1, -1) : input;
    Shape sizes = x.getSizes(), factors(x.getRank(), 1);
    std::vector<OptionalTensor> sources;
    for (const Stretch &each : axes) {
      int64_t axis = !channelsLast || each.axis == 0 ? each.axis
                     : each.axis == 1                ? x.getRank() - 1
                                                     : each.axis - 1;
      sizes[axis] = each.to;
      factors[axis] = repeats() ? each.getWholeFactor() : 0;
      sources.resize(std::max<size_t>(sources.size(), axis + 1));
      sources[axis] = getNearest(each);
    }
    if (product(factors) != 0) {
      Shape single, repeated;
      for (int64_t axis = 0; axis < x.getRank(); ++axis) {
        single.insert(single.end(), {x.getSize(axis), 1});
        repeated.insert(repeated.end(), {x.getSize(axis), factors[axis]});
      }
      x = reshape(broadcastTo(reshape(x, single), repeated), sizes);
    } else {
      std::vector<Tensor> indices;
      for (int64_t axis = 0; axis < std::ssize(sources); ++axis)
        indices.push_back(reshape(sources[axis].value_or(iota(sizes[axis])),
                                  withSize(Shape(sources.size(), 1), axis, sizes[axis])));
      x = gather(x, indices);
    }
    return channelsLast ? moveAxis(x, -1, 1) : x;
  }

  Tensor blend(const Tensor &input, const Stretches &axes) const {
    DType dtype = input.getDType();
    Tensor x = isFloat(dtype) ? input : input.to(isByte(dtype) ? DType::F32 : DType::F64);
    Axes order = getAxisRange(x.getRank());
    AxisTaps taps;
    for (const Stretch &each : axes) {
      std::erase(order, each.axis);
      order.push_back(each.axis);
      taps.push_back(getTaps(each, getComputeType(x.getDType())));
    }
    // Unless they move, the axes are left as they are stored.
    bool moves = !std::ranges::is_sorted(order);
    x = moves ? permute(resample(permute(x, order), taps), invertPermutation(order))
              : resample(x, taps);
    if (isFloat(dtype))
      return x;
    Tensor lowest = getLowest(dtype).to(x.getDType()),
           highest = (~getLowest(dtype)).to(x.getDType());
    return clamp(apply(MapKind::RoundEven, {x}), lowest, highest).to(dtype);
  }

  Tensor run(const Tensor &x, Stretches axes) const {
    if (transform != Transform::Crop)
      std::erase_if(axes, [](const Stretch &each) { return each.getWholeFactor() == 1; });
    std::ranges::sort(axes, {}, &Stretch::axis);
    Shape sizes = x.getSizes();
    for (const Stretch &each : axes)
      sizes[each.axis] = each.to;
    requireValidSizes(sizes);
    if (product(sizes) == 0)
      return full(sizes, 0, x.getDType());
    if (axes.empty())
      return x;
    for (const Stretch &each : axes)
      require(each.from > 0 || eq(each.to, 0), "{} has nothing to resize to {}", x, sizes);
    Tensor result = method == Method::Nearest ? copyNearest(x, axes) : blend(x, axes);
    for (const Stretch &each : transform == Transform::Crop ? axes : Stretches()) {
      Tensor source = reshape(getSources(each, DType::F32),
                              withSize(Shape(x.getRank(), 1), each.axis, each.to));
      result = where((source < 0) | (source > each.from - 1), full({}, extrapolation, x.getDType()),
                     result);
    }
    return result;
  }

  Method method;
  Transform transform = Transform::Asymmetric;
  Rounding rounding = Rounding::Outward;
  bool antialiases = false, excludesOutside = false;
  double cubicCoefficient = 0, extrapolation = 0;
};
} // namespace

static SymInt readSize(const Tensor &size) {
  return readIntegers(size.to(DType::I64), {0, maxSize})[0];
}

static Stretch stretchByScale(const Tensor &x, int64_t axis, const Tensor &scale) {
  Stretch stretch{axis, x.getSize(axis), 0, scale};
  std::optional<double> known = stretch.findScale();
  require(known.value_or(1) > 0, "each scale must be positive");
  // A symbolic size can follow the product only where that is exact.
  constexpr int64_t unit = 1024;
  double units = known.value_or(0) * unit;
  stretch.to = known && units == std::floor(units) && units < 0x1p31
                   ? floorDiv(stretch.from * int64_t(units), unit)
                   : readSize(toFloat(stretch.from) * scale);
  return stretch;
}

static Stretches stretchByScales(const Tensor &x, const Axes &axes, const Tensor &given) {
  Tensor scales = matchSizes(given, {std::ssize(axes)}, "the scales").to(DType::F32);
  Stretches stretches;
  for (int64_t index = 0; index < std::ssize(axes); ++index)
    stretches.push_back(stretchByScale(x, axes[index], select(scales, 0, index)));
  return stretches;
}

static Stretches stretchToSizes(const Tensor &x, const Axes &axes, const Shape &sizes,
                                AspectPolicy policy) {
  require(sizes.size() == axes.size(), "expected {} sizes, got {}", std::ssize(axes), sizes);
  Stretches stretches;
  OptionalTensor common;
  for (size_t index = 0; index < axes.size(); ++index) {
    SymInt from = x.getSize(axes[index]);
    Tensor scale = toFloat(sizes[index]) / toFloat(from);
    stretches.push_back({axes[index], from, sizes[index], scale, /*isExact=*/true});
    common = apply(policy == AspectPolicy::NotLarger ? MapKind::Min : MapKind::Max,
                   {common.value_or(scale), scale});
  }
  if (policy != AspectPolicy::Stretch)
    for (Stretch &each : stretches)
      each = {each.axis, each.from, readSize(toFloat(each.from) * *common + 0.5), *common};
  return stretches;
}

static Tensor resize(const Tensor &x, const OptionalTensor &region, const OptionalTensor &scales,
                     const std::optional<Shape> &sizes, bool antialiases, const Axes &givenAxes,
                     const std::string &transform, double cubicCoefficient, bool excludesOutside,
                     double extrapolation, const std::string &policy, const std::string &method,
                     const std::string &rounding) {
  Resizer resizer{parseMode<Method>("mode", method, {"nearest", "linear", "cubic"}),
                  parseMode<Transform>("coordinate_transformation_mode", transform,
                                       {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel",
                                        "align_corners", "asymmetric", "tf_half_pixel_for_nn",
                                        "tf_crop_and_resize"}),
                  parseMode<Rounding>("nearest_mode", rounding,
                                      {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
                  antialiases,
                  excludesOutside,
                  cubicCoefficient,
                  extrapolation};
  Axes axes = givenAxes.empty() ? getAxisRange(x.getRank()) : givenAxes;
  x.getAxes(axes); // Checks that they differ.
  for (int64_t &axis : axes)
    axis = x.getAxis(axis);
  // An input that is left out may be an empty tensor.
  bool hasScales = scales && scales->getElementCount() != 0, hasSizes = sizes && !sizes->empty();
  require(hasScales != hasSizes, "expected either scales or sizes");
  Stretches stretches =
      hasScales ? stretchByScales(x, axes, *scales)
                : stretchToSizes(x, axes, *sizes,
                                 parseMode<AspectPolicy>("keep_aspect_ratio_policy", policy,
                                                         {"stretch", "not_larger", "not_smaller"}));
  if (int64_t count = std::ssize(axes); resizer.transform == Transform::Crop) {
    require(region.has_value(), "cropping needs the input 'roi'");
    Tensor ends = matchSizes(*region, {2 * count}, "'roi'");
    for (int64_t index = 0; index < count; ++index) {
      stretches[index].start = select(ends, 0, index);
      stretches[index].end = select(ends, 0, count + index);
    }
  }
  return resizer.run(x, stretches);
}

static Resizer getUpsampler(const std::string &method) {
  return {parseMode<Method>("mode", method, {"nearest", "linear"})};
}

static Tensor upsample(const Tensor &x, const Tensor &scales, const std::string &method) {
  return getUpsampler(method).run(x, stretchByScales(x, getAxisRange(x.getRank()), scales));
}

static Tensor upsampleByNumbers(const Tensor &x, const std::vector<double> &scales,
                                const std::string &method) {
  require(std::ssize(scales) == x.getRank(), "expected a scale for each axis of {}", x);
  Stretches stretches;
  for (int64_t axis = 0; axis < x.getRank(); ++axis)
    stretches.push_back(stretchByScale(x, axis, Tensor::fromFloat(scales[axis], DType::F32)));
  return getUpsampler(method).run(x, stretches);
}

static Tensor gridSample(const Tensor &x, const Tensor &grid, bool alignsCorners,
                         const std::string &mode, const std::string &padding) {
  // These are in the order of PyTorch's codes. Opset 20 renamed two.
  size_t method = parseMode("mode", mode.starts_with("bi") ? mode.substr(2) : mode,
                            {"linear", "nearest", "cubic"});
  size_t outside = parseMode("padding_mode", padding, {"zeros", "border", "reflection"});
  DType dtype = x.getDType();
  DType wide = promoteTypes(getComputeType(grid.getDType()),
                            isFloat(dtype) || isByte(dtype) ? dtype : DType::F64);
  return aten("grid_sampler", x.to(wide), grid.to(wide), method, outside, alignsCorners).to(dtype);
}

template <>
void registerFamily<"Resampling">(Registry &ops) {
  ops.add(7, "Upsample(Tensor X, *, float[] scales, str mode=\"nearest\")", upsampleByNumbers);
  ops.add(9, "Upsample(Tensor X, Tensor scales, *, str mode=\"nearest\")", upsample);
  ops.add(10, "Resize(Tensor X, Tensor scales, *, str mode=\"nearest\")", upsample);
  ops.add(11,
          "Resize(Tensor X, Tensor? roi, Tensor? scales, SymInt[]? sizes, *, bool antialias=0, "
          "int[] axes=[], str coordinate_transformation_mode=\"half_pixel\", float "
          "cubic_coeff_a=-0.75, bool exclude_outside=0, float extrapolation_value=0.0, str "
          "keep_aspect_ratio_policy=\"stretch\", str mode=\"nearest\", str "
          "nearest_mode=\"round_prefer_floor\")",
          resize);
  ops.add(16,
          "GridSample(Tensor X, Tensor grid, *, bool align_corners=0, str mode=\"linear\", str "
          "padding_mode=\"zeros\")",
          gridSample);
  ops.addAten(20, "AffineGrid(Tensor theta, SymInt[] size, *, bool align_corners=0)",
              "affine_grid_generator");
}

} // namespace rushlight::ops::onnx
