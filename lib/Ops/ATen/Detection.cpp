/// torchvision's ops on boxes.
#include "Detection.h"

#include "rushlight/Ops/Loops.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The area that each box has in common with `box`, over the area that either covers.
static Tensor getOverlaps(const Tensor &boxes, const Tensor &box) {
  auto getArea = [](const Tensor &low, const Tensor &high) {
    return select(high - low, -1, 0) * select(high - low, -1, 1);
  };
  auto getLow = [](const Tensor &each) { return slice(each, -1, 0, 2); };
  auto getHigh = [](const Tensor &each) { return slice(each, -1, 2, 2); };
  Tensor low = maximum(getLow(boxes), getLow(box));
  Tensor shared = getArea(low, maximum(minimum(getHigh(boxes), getHigh(box)), low));
  return shared /
         (getArea(getLow(box), getHigh(box)) + getArea(getLow(boxes), getHigh(boxes)) - shared);
}

/// Each trip keeps the best box that is left, and drops those that overlap it too much.
static Tensor suppressNonMaxima(const Tensor &given, const Tensor &scores,
                                const Operand &threshold) {
  requireRank(scores, 1, "the scores");
  requireSameDType(given, scores);
  SymInt count = scores.getSize(0);
  Tensor unsorted = widenFloat(matchSizes(given, {count, 4}, "the boxes"));
  if (count == 0)
    return full({0}, 0, DType::I64);
  Tensor order = argsort(scores, /*isDescending=*/true, count), boxes = gather(unsorted, {order});
  auto step = [&](SymInt, const Tensors &carried) -> Tensors {
    const Tensor &isLeft = carried[0], &isKept = carried[1];
    Tensor best = reduce(Combiner::Min, where(isLeft, iota(count), count - 1), {0}, KeepDim);
    Tensor isDropped = getOverlaps(boxes, gather(boxes, {best})).to(DType::F64) > threshold;
    return {isLeft & ~isDropped & (iota(count) > best), isKept | equal(iota(count), best)};
  };
  Tensors last = runWhile(
      count, {full({count}, 1, DType::Bool), full({count}, 0, DType::Bool)},
      [](const Tensors &carried) { return amax(carried[0], {0}); }, step);
  return gather(order, findNonzero(last[1]));
}

namespace {
/// The pixels that each bin of each region reads along one axis, as [regions, bins, taps].
struct BinTaps {
  Tensor indices, isUsed, weights;
};

/// Regions of a batch of images. What is read of them has the sizes [regions, rows of bins, columns
/// of bins, rows of taps, columns of taps, channels].
struct Regions {
  Regions(const Tensor &given, const Shape &imageSizes, const Operand &spatialScale)
      : sizes(imageSizes) {
    require(sizes.size() == 4, "expected images of rank 4, got the sizes {}", sizes);
    require(given.getRank() == 2, "expected a row for each region, got {}", given);
    Tensor rows = widenFloat(matchSizes(given, {given.getSize(0), 5}, "the regions"));
    require(eq(rows.getSize(0), 0) || (sizes[2] > 0 && sizes[3] > 0),
            "images of sizes {} have no pixels", sizes);
    images = reshape(checkIndices(select(rows, 1, 0).to(DType::I64), sizes[0], 0),
                     {rows.getSize(0), 1, 1, 1, 1});
    corners = reshape(slice(rows, 1, 1, 4) * spatialScale, {rows.getSize(0), 4, 1, 1});
  }

  /// Axis 0 is the height. Both give [regions, 1, 1].
  Tensor getStarts(int axis) const { return select(corners, 1, 1 - axis); }
  Tensor getEnds(int axis) const { return select(corners, 1, 3 - axis); }
  SymInt getExtent(int axis) const { return sizes[2 + axis]; }

  Shape sizes;
  Tensor images, corners;
};

/// The taps of both axes, without the axis of the channels.
struct Grid {
  Grid(const Regions &regions, const BinTaps &rows, const BinTaps &columns) {
    auto down = [](const Tensor &taps) { return unsqueeze(unsqueeze(taps, 2), 4); };
    auto across = [](const Tensor &taps) { return unsqueeze(unsqueeze(taps, 1), 3); };
    indices = {regions.images, down(rows.indices), across(columns.indices)};
    isUsed = unsqueeze(down(rows.isUsed) & across(columns.isUsed), -1);
    weights = unsqueeze(down(rows.weights) * across(columns.weights), -1);
  }

  Tensor read(const Tensor &images) const {
    return widen(gather(moveAxis(images, 1, -1), indices));
  }

  Tensors indices;
  Tensor isUsed, weights;
};
} // namespace

/// The greatest of counts that depend on data, and at least 1.
static SymInt findMost(const Tensor &counts) {
  return readInteger(maximum(amax(counts, getAxisRange(counts.getRank())), 1), {1, maxSize});
}

static Tensor getBinIndices(SymInt bins) {
  require(bins > 0, "the output size {} must be positive", bins);
  return unsqueeze(iota(bins), 1);
}

/// Each bin has evenly spaced samples, and each sample blends two pixels. If the bin is not their
/// mean, it fills up its taps by repeating its last sample.
static BinTaps sampleBins(const Regions &regions, int axis, SymInt bins, int64_t ratio,
                          bool isAligned, bool isMean) {
  Tensor start = regions.getStarts(axis) - (isAligned ? 0.5 : 0);
  Tensor length = (regions.getEnds(axis) - (isAligned ? 0.5 : 0)) - start;
  Tensor bin = (isAligned ? length : maximum(length, 1)) / bins;
  DType dtype = bin.getDType();
  Tensor samples = ratio > 0 ? Tensor::fromInteger(ratio, dtype)
                             : where(bin > 0, apply(MapKind::Ceil, {bin}), 0);
  Tensor taps = iota(2 * (ratio > 0 ? SymInt(ratio) : findMost(samples.to(DType::I64))));
  Tensor sample = apply(MapKind::ShiftRight, {taps, Operand(1)}).to(dtype),
         isUpper = equal(taps & 1, 1);
  if (!isMean)
    sample = minimum(sample, samples - 1);
  Tensor place = start + getBinIndices(bins) * bin + (sample + 0.5) * bin / samples;
  SymInt extent = regions.getExtent(axis);
  Tensor isUsed = (sample < samples) & (place >= -1) & (place <= extent);
  Tensor within = where(isUsed, clamp(place, 0, extent - 1), 0), lower = floor(within);
  Tensor weights = where(isUpper, within - lower, 1 - (within - lower));
  return {minimum(lower.to(DType::I64) + isUpper, extent - 1), isUsed,
          isMean ? weights / samples : weights};
}

static Grid sampleRegions(const Regions &regions, SymInt rows, SymInt columns, int64_t ratio,
                          bool isAligned, bool isMean = true) {
  return {regions, sampleBins(regions, 0, rows, ratio, isAligned, isMean),
          sampleBins(regions, 1, columns, ratio, isAligned, isMean)};
}

Tensor ops::reduceRegions(Combiner combiner, const Tensor &input, const Tensor &boxes,
                          const Operand &spatialScale, SymInt rows, SymInt columns, int64_t ratio,
                          bool isAligned) {
  Grid grid = sampleRegions({boxes, input.getSizes(), spatialScale}, rows, columns, ratio,
                            isAligned, combiner == Combiner::Sum);
  Tensor terms = where(grid.isUsed, grid.read(input) * grid.weights, 0);
  return moveAxis(reduce(combiner, terms, {3, 4}), -1, 1).to(input.getDType());
}

static Tensor alignRegions(const Tensor &input, const Tensor &boxes, const Operand &spatialScale,
                           SymInt rows, SymInt columns, int64_t ratio, bool isAligned) {
  requireSameDType(input, boxes);
  return reduceRegions(Combiner::Sum, input, boxes, spatialScale, rows, columns, ratio, isAligned);
}

static Tensor alignRegionsBackward(const Tensor &grad, const Tensor &boxes,
                                   const Operand &spatialScale, SymInt rows, SymInt columns,
                                   SymInt batch, SymInt channels, SymInt height, SymInt width,
                                   int64_t ratio, bool isAligned) {
  requireSameDType(grad, boxes);
  requireValidSizes({batch, channels, height, width});
  Grid grid = sampleRegions({boxes, {batch, channels, height, width}, spatialScale}, rows, columns,
                            ratio, isAligned);
  Tensor bins = moveAxis(
      widen(matchSizes(grad, {boxes.getSize(0), channels, rows, columns}, "the gradient")), 1, -1);
  Tensor terms = where(grid.isUsed, unsqueeze(unsqueeze(bins, 3), 3) * grid.weights, 0);
  Tensor zeros = full({batch, height, width, channels}, 0, terms.getDType());
  return moveAxis(scatter(Combiner::Sum, zeros, terms, grid.indices), -1, 1).to(grad.getDType());
}

/// As C's `round`, which takes ties away from zero.
static Tensor roundToInteger(const Tensor &x) {
  Tensor whole = apply(MapKind::Trunc, {x});
  return (whole + apply(MapKind::Trunc, {2 * (x - whole)})).to(DType::I32).to(DType::I64);
}

/// Each bin takes all the pixels that it touches.
static BinTaps coverBins(const Regions &regions, int axis, SymInt bins) {
  Tensor start = roundToInteger(regions.getStarts(axis));
  Tensor length = maximum(roundToInteger(regions.getEnds(axis)) - start + 1, 1);
  Tensor bin = length.to(regions.corners.getDType()) / bins, number = getBinIndices(bins);
  SymInt extent = regions.getExtent(axis);
  auto locate = [&](const Tensor &offset) {
    return clamp(offset.to(DType::I64) + start, 0, extent);
  };
  Tensor first = locate(floor(number * bin)),
         end = locate(apply(MapKind::Ceil, {(number + 1) * bin}));
  Tensor indices = first + iota(findMost(end - first));
  return {minimum(indices, extent - 1), indices < end, indices < end};
}

/// Also gives the position of each maximum in its plane, or -1.
static TensorPair poolRegions(const Tensor &input, const Tensor &boxes, const Operand &spatialScale,
                              SymInt rows, SymInt columns) {
  requireSameDType(input, boxes);
  Regions regions(boxes, input.getSizes(), spatialScale);
  Grid grid(regions, coverBins(regions, 0, rows), coverBins(regions, 1, columns));
  constexpr double lowest = std::numeric_limits<float>::lowest();
  Tensor pixels = grid.read(input), counts = grid.isUsed & (pixels > lowest);
  Tensor best = amax(where(counts, pixels, lowest), {3, 4}, KeepDim);
  SymInt area = input.getSize(2) * input.getSize(3);
  Tensor positions = unsqueeze(grid.indices[1] * input.getSize(3) + grid.indices[2], -1);
  Tensor first =
      reduce(Combiner::Min, where(counts & equal(pixels, best), positions, area), {3, 4});
  return {moveAxis(where(amax(grid.isUsed, {3, 4}), squeeze(best, {3, 4}), 0), -1, 1)
              .to(input.getDType()),
          moveAxis(where(first < area, first, -1), -1, 1).to(DType::I32)};
}

static Tensor poolRegionsBackward(const Tensor &grad, const Tensor &boxes, const Tensor &positions,
                                  const Operand &spatialScale, SymInt rows, SymInt columns,
                                  SymInt batch, SymInt channels, SymInt height, SymInt width) {
  Shape sizes{batch, channels, height, width};
  requireValidSizes(sizes);
  Tensor images = select(Regions(boxes, sizes, spatialScale).images, -1, 0);
  Shape bins{boxes.getSize(0), channels, rows, columns};
  Tensor places = matchSizes(positions, bins, "the positions"), isFilled = ~equal(places, -1);
  Tensor result =
      scatter(Combiner::Sum, full({batch, channels, height * width}, 0, grad.getDType()),
              where(isFilled, matchSizes(grad, bins, "the gradient"), 0),
              {images, getIndexAlong(bins, 1),
               checkIndices(where(isFilled, places, 0), height * width, 2)});
  return reshape(result, sizes);
}

template <>
void ops::registerFamily<"Detection">(OpRegistry &ops) {
  ops.add("torchvision::nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor",
          suppressNonMaxima);
  ops.add("torchvision::roi_align(Tensor input, Tensor rois, float spatial_scale, SymInt "
          "pooled_height, SymInt pooled_width, int sampling_ratio, bool aligned) -> Tensor",
          alignRegions);
  ops.add("torchvision::_roi_align_backward(Tensor grad, Tensor rois, float spatial_scale, SymInt "
          "pooled_height, SymInt pooled_width, SymInt batch_size, SymInt channels, SymInt height, "
          "SymInt width, int sampling_ratio, bool aligned) -> Tensor",
          alignRegionsBackward);
  ops.add("torchvision::roi_pool(Tensor input, Tensor rois, float spatial_scale, SymInt "
          "pooled_height, SymInt pooled_width) -> (Tensor, Tensor)",
          poolRegions);
  ops.add("torchvision::_roi_pool_backward(Tensor grad, Tensor rois, Tensor argmax, float "
          "spatial_scale, SymInt pooled_height, SymInt pooled_width, SymInt batch_size, SymInt "
          "channels, SymInt height, SymInt width) -> Tensor",
          poolRegionsBackward);
}
