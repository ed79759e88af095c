/// torchvision's convolution whose taps move by offsets that differ for each result.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

namespace {
/// One of the two pixels around a place along an axis.
struct Neighbour {
  Tensor index, isInside, weight;
};

/// The geometry along the height or the width.
struct Direction {
  SymInt getResultCount() const {
    require(stride > 0 && dilation > 0 && padding >= 0 && taps > 0,
            "expected a positive kernel size, stride and dilation, and no negative padding");
    SymInt room = extent + 2 * padding - dilation * (taps - 1) - 1;
    require(extent > 0 && room >= 0, "the kernel does not fit a padded size of {}",
            extent + 2 * padding);
    return floorDiv(room, stride) + 1;
  }

  /// `offsets` has this direction's results along `resultAxis`, and its taps along `tapAxis`.
  std::array<Neighbour, 2> findNeighbours(const Tensor &offsets, int64_t resultAxis,
                                          int64_t tapAxis) const {
    const Shape &sizes = offsets.getSizes();
    Tensor place = (getIndexAlong(sizes, resultAxis) * stride - padding +
                    getIndexAlong(sizes, tapAxis) * dilation) +
                   offsets;
    auto describe = [&](const Tensor &pixel, const Tensor &weight) {
      Tensor isInside = (pixel >= 0) & (pixel < extent);
      return Neighbour{where(isInside, pixel, 0).to(DType::I64), isInside, weight};
    };
    Tensor lower = floor(place);
    return {describe(lower, 1 - (place - lower)), describe(lower + 1, place - lower)};
  }

  SymInt extent, taps, stride, padding, dilation;
};
} // namespace

/// What each tap sees, as [batch, rows, columns, offset groups, tap rows, tap columns, channels].
static Tensor sampleTaps(const Tensor &input, const Tensor &offsets, const Direction &down,
                         const Direction &across) {
  Tensor downward = select(offsets, -1, 0);
  const Shape &sizes = downward.getSizes();
  Shape grouped{sizes[0], sizes[3], floorDiv(input.getSize(1), sizes[3]), down.extent,
                across.extent};
  Tensor pixels = moveAxis(reshape(input, grouped), 2, -1);
  OptionalTensor total;
  for (const Neighbour &row : down.findNeighbours(downward, 1, 4))
    for (const Neighbour &column : across.findNeighbours(select(offsets, -1, 1), 2, 5)) {
      Tensor values = widen(gather(
          pixels, {getIndexAlong(sizes, 0), getIndexAlong(sizes, 3), row.index, column.index}));
      Tensor term = where(unsqueeze(row.isInside & column.isInside, -1),
                          unsqueeze(row.weight * column.weight, -1) * values, 0);
      total = total ? *total + term : term;
    }
  return *total;
}

static Tensor convolveDeformably(const Tensor &input, const Tensor &weight, const Tensor &offset,
                                 const Tensor &mask, const Tensor &bias, SymInt rowStride,
                                 SymInt columnStride, SymInt rowPadding, SymInt columnPadding,
                                 SymInt rowDilation, SymInt columnDilation, SymInt groups,
                                 SymInt offsetGroups, bool usesMask) {
  requireRank(input, 4, "the input");
  requireRank(weight, 4, "the weight");
  requireSameDType(input, weight);
  SymInt batch = input.getSize(0), channels = input.getSize(1), outputs = weight.getSize(0);
  require(groups > 0 && eq(weight.getSize(1) * groups, channels) &&
              eq(floorMod(outputs, groups), 0),
          "{} and {} do not form {} groups", input, weight, groups);
  require(offsetGroups > 0 && eq(floorMod(channels, offsetGroups), 0),
          "{} channels do not form {} groups of offsets", channels, offsetGroups);
  Direction down{input.getSize(2), weight.getSize(2), rowStride, rowPadding, rowDilation};
  Direction across{input.getSize(3), weight.getSize(3), columnStride, columnPadding,
                   columnDilation};
  SymInt rows = down.getResultCount(), columns = across.getResultCount(),
         taps = down.taps * across.taps;
  auto arrange = [&](const Tensor &planes, SymInt perTap, std::string_view name) {
    Tensor matched =
        widenFloat(matchSizes(planes, {batch, offsetGroups * taps * perTap, rows, columns}, name));
    return reshape(moveAxis(matched, 1, -1),
                   {batch, rows, columns, offsetGroups, down.taps, across.taps, perTap});
  };
  Tensor samples = sampleTaps(input, arrange(offset, 2, "the offsets"), down, across);
  if (usesMask)
    samples = samples * arrange(mask, 1, "the mask");

  SymInt depth = weight.getSize(1) * taps;
  Tensor patches = reshape(moveAxis(samples, -1, 4), {batch * rows * columns, groups, depth});
  Tensor filters = reshape(weight, {groups, floorDiv(outputs, groups), depth});
  Tensor sums =
      multiplyMatrices(transpose(patches, 0, 1).to(input.getDType()), transpose(filters, 1, 2));
  Tensor result = reshape(transpose(sums, 0, 1), {batch, rows, columns, outputs}) +
                  widen(matchSizes(bias, {outputs}, "the bias"));
  return moveAxis(result.to(input.getDType()), -1, 1);
}

template <>
void ops::registerFamily<"DeformableConvolution">(OpRegistry &ops) {
  ops.add(
      "torchvision::deform_conv2d(Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor "
      "bias, SymInt stride_h, SymInt stride_w, SymInt pad_h, SymInt pad_w, SymInt dilation_h, "
      "SymInt dilation_w, SymInt groups, SymInt offset_groups, bool use_mask) -> Tensor",
      convolveDeformably);
}
