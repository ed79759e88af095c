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

  Tensor getArea() const { return (high[0] - low[0]) * (high[1] - low[1]); }

  /// The area in common, over the area that either box covers.
  Tensor getOverlaps(const Boxes &other) const {
    auto getShared = [&](int axis) {
      return maximum(minimum(high[axis], other.high[axis]) - maximum(low[axis], other.low[axis]),
                     0);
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

/// All images and classes advance together. Each trip keeps the best box that each has left, and
/// drops those that overlap it too much. Gives the image, the class and the number of each box.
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
  Tensor order = argsort(keys, /*isDescending=*/true, count), ranks = iota(count);
  const Shape &sizes = order.getSizes();
  Tensor images = getIndexAlong(sizes, 0), classes = getIndexAlong(sizes, 1);
  Boxes boxes = Boxes::parse(unsorted, hasCenters).take({images, order});

  auto findFirst = [&](const Tensor &mask) {
    return reduce(Combiner::Min, where(mask, ranks, count), {2}, KeepDim);
  };
  auto step = [&](SymInt, const Tensors &carried) -> Tensors {
    const Tensor &best = carried[1];
    Tensor overlaps = boxes.getOverlaps(boxes.take({images, classes, minimum(best, count - 1)}));
    Tensor isAlive = carried[0] & ~((ranks > best) & (overlaps > threshold));
    return {isAlive, findFirst(isAlive & (ranks > best))};
  };
  Tensor isCandidate = broadcastTo(ranks < candidates, sizes);
  SymInt trips = min(count, readIntegers(clamp(*limit, 0, maxSize), {0, maxSize})[0]);
  Tensors last = runWhile(
      trips, {isCandidate, findFirst(isCandidate)},
      [&](const Tensors &carried) { return amax(carried[1] < count, {0, 1, 2}); }, step);
  Tensors kept = findNonzero(last[0] & (ranks < last[1]));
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
