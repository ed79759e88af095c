/// Ops on boxes.
#include "../ATen/Detection.h"
#include "Layers.h"

#include "rushlight/Ops/Loops.h"

namespace rushlight::ops::onnx {

namespace {
/// Boxes as one tensor for each edge, which vectors read without gathers.
struct Boxes {
  /// From a last axis of two corners, or of a center and the sizes.
  static Boxes parse(const Tensor &boxes, bool hasCenters) {
    Boxes result;
    for (int axis : {0, 1}) {
      Tensor first = select(boxes, -1, axis), second = select(boxes, -1, axis + 2);
      result.low[axis] = hasCenters ? first - second * 0.5 : minimum(first, second);
      result.high[axis] = hasCenters ? first + second * 0.5 : maximum(first, second);
    }
    return result;
  }

  Boxes take(const Tensors &indices) const {
    return {{gather(low[0], indices), gather(low[1], indices)},
            {gather(high[0], indices), gather(high[1], indices)}};
  }

  Boxes getFirst(SymInt count) const {
    auto cut = [&](const Tensor &edges) { return slice(edges, -1, 0, count); };
    return {{cut(low[0]), cut(low[1])}, {cut(high[0]), cut(high[1])}};
  }

  Tensor getArea() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The area in common, over the area that either box covers.
  Tensor getOverlaps(const Boxes &other) const {
    // A choice is one instruction, unlike a minimum that propagates NaN.
    auto getShared = [&](int axis) {
      const Tensor &end = other.high[axis], &start = other.low[axis];
      Tensor length =
          where(high[axis] < end, high[axis], end) - where(low[axis] > start, low[axis], start);
      return where(length > 0, length, 0);
    };
    Tensor shared = getShared(0) * getShared(1);
    return shared / (getArea() + other.getArea() - shared);
  }

  std::array<Tensor, 2> low, high;
};
} // namespace

/// An optional number, for which an empty tensor also stands.
static OptionalTensor findScalar(const OptionalTensor &input, std::string_view name) {
  if (!input || input->getElementCount() == 0)
    return std::nullopt;
  return getScalar(*input, name);
}

/// Which of the sorted boxes [images, classes, count] are kept, if each row considers its first
/// `candidates` and keeps at most `limit`. All rows advance together. Each trip keeps the best box
/// that is left, and drops those that overlap it too much.
static Tensor findKept(const Boxes &boxes, const Tensor &candidates, SymInt limit,
                       const Tensor &threshold) {
  // A box that is left has its rank for a state.
  constexpr int kept = std::numeric_limits<int32_t>::max(), dropped = kept - 1, none = kept - 2;
  const Shape &sizes = boxes.low[0].getSizes();
  SymInt count = sizes[2];
  require(count < none, "{} boxes are too many", count);
  auto withBest = [](const Tensor &states) -> Tensors {
    return {states, minimum(reduce(Combiner::Min, states, {2}, KeepDim), none)};
  };
  auto step = [&](SymInt, const Tensors &carried) {
    const Tensor &states = carried[0], &best = carried[1];
    Boxes chosen = boxes.take({getIndexAlong(sizes, 0), getIndexAlong(sizes, 1),
                               minimum(best.to(DType::I64), count - 1)});
    Tensor others = where(boxes.getOverlaps(chosen) > threshold, maximum(states, dropped), states);
    return withBest(where(equal(states, best), kept, others));
  };
  Tensor ranks = where(iota(count) < candidates, iota(count).to(DType::I32), dropped);
  auto goesOn = [](const Tensors &carried) { return amax(carried[1] < none, {0, 1, 2}); };
  return equal(runWhile(limit, withBest(broadcastTo(ranks, sizes)), goesOn, step)[0], kept);
}

/// The same. The best few boxes mostly fill a low limit, so those are tried first.
static Tensor findKeptEarly(const Boxes &boxes, const Tensor &candidates, SymInt limit,
                            const Tensor &threshold) {
  constexpr int64_t triesPerBox = 3;
  const Shape &sizes = boxes.low[0].getSizes();
  SymInt count = sizes[2];
  if ((triesPerBox * limit >= count).isTrue())
    return findKept(boxes, candidates, limit, threshold);
  auto attempt = [&](SymInt index, const Tensors &) -> Tensors {
    SymInt tried = min(count, triesPerBox * limit + index * count);
    Tensor isKept = findKept(boxes.getFirst(tried), candidates, limit, threshold);
    Tensor isShort = (sum(isKept.to(DType::I64), {2}, KeepDim) < limit) & (candidates > tried);
    return {pad(isKept, {0, 0, 0}, {0, 0, count - tried}, 0), amax(isShort, {0, 1, 2})};
  };
  return runWhile(
      2, {full(sizes, 0, DType::Bool), full({}, 1, DType::Bool)},
      [](const Tensors &carried) { return carried[1]; }, attempt)[0];
}

/// Gives the image, the class and the number of each box that is kept.
static Tensor suppressNonMaxima(const Tensor &given, const Tensor &scores,
                                const OptionalTensor &givenLimit, const OptionalTensor &maxOverlap,
                                const OptionalTensor &givenMinScore, bool hasCenters) {
  requireRank(scores, 3, "the scores");
  SymInt count = scores.getSize(2);
  Tensor unsorted = widenFloat(matchSizes(given, {scores.getSize(0), count, 4}, "the boxes"));
  OptionalTensor limit = findScalar(givenLimit, "max_output_boxes_per_class");
  OptionalTensor minScore = findScalar(givenMinScore, "score_threshold");
  Tensor threshold = findScalar(maxOverlap, "iou_threshold").value_or(full({}, 0, DType::F32));
  if (!limit || scores.getElementCount() == 0)
    return full({0, 3}, 0, DType::I64);

  // Only the boxes that score well enough are sorted and compared.
  Tensor keys = scores, candidates = Tensor::fromInteger(count);
  if (minScore) {
    keys = where(scores > *minScore, scores, -infinity);
    candidates = sum((scores > *minScore).to(DType::I64), {2}, KeepDim);
    count = min(count, readInteger(maximum(amax(candidates, {0, 1, 2}), 0), {0, maxSize}));
  }
  Tensor order = argsort(keys, /*isDescending=*/true, count);
  Boxes boxes =
      Boxes::parse(unsorted, hasCenters).take({getIndexAlong(order.getSizes(), 0), order});
  SymInt most = readIntegers(clamp(*limit, 0, maxSize), {0, maxSize})[0];
  Tensors kept = findNonzero(findKeptEarly(boxes, candidates, min(count, most), threshold));
  kept[2] = gather(order, kept);
  for (Tensor &column : kept)
    column = unsqueeze(column, 1);
  return concatenate(kept, 1);
}

static Tensor alignRegions(const Tensor &x, const Tensor &regions, const Tensor &images,
                           const std::string &transform, const std::string &mode, SymInt rows,
                           SymInt columns, int64_t ratio, double spatialScale) {
  requireSameDType(x, regions);
  requireRank(images, 1, "the batch indices");
  Tensor corners = widenFloat(matchSizes(regions, {images.getSize(0), 4}, "the regions"));
  bool isAligned = parseMode("coordinate_transformation_mode", transform,
                             {"half_pixel", "output_half_pixel"}) == 0;
  return reduceRegions(parseMode("mode", mode, {"avg", "max"}) == 0 ? Combiner::Sum : Combiner::Max,
                       x, concatenate({unsqueeze(images, 1).to(corners.getDType()), corners}, 1),
                       spatialScale, rows, columns, ratio, isAligned);
}

static Tensor poolRegions(const Tensor &x, const Tensor &regions, const Shape &sizes,
                          double spatialScale) {
  require(sizes.size() == 2, "expected a height and a width in 'pooled_shape', got {}", sizes);
  return callOp("torchvision.roi_pool", {x, regions, spatialScale, sizes[0], sizes[1]});
}

template <>
void registerFamily<"Detection">(Registry &ops) {
  ops.add(10,
          "NonMaxSuppression(Tensor boxes, Tensor scores, Tensor? max_output_boxes_per_class, "
          "Tensor? iou_threshold, Tensor? score_threshold, *, bool center_point_box=0)",
          suppressNonMaxima);
  for (auto [opset, transform] : {std::pair(10, "output_half_pixel"), std::pair(16, "half_pixel")})
    ops.add(opset,
            format("RoiAlign(Tensor X, Tensor rois, Tensor batch_indices, *, str "
                   "coordinate_transformation_mode=\"{}\", str mode=\"avg\", int output_height=1, "
                   "int output_width=1, int sampling_ratio=0, float spatial_scale=1.0)",
                   transform),
            alignRegions);
  ops.add(1, "MaxRoiPool(Tensor X, Tensor rois, *, int[] pooled_shape, float spatial_scale=1.0)",
          poolRegions);
}

} // namespace rushlight::ops::onnx
