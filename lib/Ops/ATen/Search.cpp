/// Looking values up in other tensors, and counting them in bins.
#include "rushlight/Ops/Define.h"

#include <bit>
#include <cmath>

using namespace rushlight;
using namespace rushlight::ops;

/// Each row in the order that `sorter` gives.
static Tensor arrange(const Tensor &rows, const Tensor &sorter) {
  std::vector<Tensor> indices;
  for (int64_t axis = 0; axis + 1 < rows.getRank(); ++axis)
    indices.push_back(getIndexAlong(rows.getSizes(), axis));
  indices.push_back(
      checkIndices(matchSizes(sorter, rows.getSizes(), "the sorter"), rows.getSize(-1), -1));
  return gather(rows, indices);
}

/// A binary search along the last axis, unrolled for the longest that the axis may be.
static Tensor searchSorted(const Tensor &sequence, const Operand &self, bool gives32Bits,
                           bool isRight, const std::optional<std::string> &side,
                           const OptionalTensor &sorter) {
  require(!side || side == "right" || (side == "left" && !isRight),
          "expected the side left or right, in agreement with 'right', got '{}'",
          side.value_or(""));
  isRight = isRight || side == "right";
  SymInt length = sequence.getSize(-1);
  DType dtype = getPromotedType({sequence, self});
  Tensor values = self.to(dtype),
         bounds = (sorter ? arrange(sequence, *sorter) : sequence).to(dtype);
  std::vector<Tensor> indices;
  if (int64_t last = sequence.getRank() - 1; last > 0) {
    values =
        matchSizes(values, withSize(sequence.getSizes(), last, values.getSize(-1)), "the values");
    for (int64_t axis = 0; axis < last; ++axis)
      indices.push_back(getIndexAlong(values.getSizes(), axis));
  }
  if (!(length > 0).isTrue())
    bounds = pad(bounds, Shape(bounds.getRank(), 0),
                 withSize(Shape(bounds.getRank(), 0), bounds.getRank() - 1, 1), 0);
  Tensor passed = full(values.getSizes(), 0, DType::I64);
  indices.push_back(passed);
  for (int64_t step = std::bit_floor(uint64_t(std::min(length.getRange().max, maxSize))); step > 0;
       step /= 2) {
    Tensor next = passed + step;
    indices.back() = minimum(next, max(length, 1)) - 1;
    Tensor bound = gather(bounds, indices);
    // Negated, so that NaN passes everything.
    passed = where((next <= length) & ~(isRight ? bound > values : bound >= values), next, passed);
  }
  return passed.to(gives32Bits ? DType::I32 : DType::I64);
}

static Tensor bucketize(const Operand &self, const Tensor &boundaries, bool gives32Bits,
                        bool isRight) {
  requireRank(boundaries, 1, "the boundaries");
  return searchSorted(boundaries, self, gives32Bits, isRight, std::nullopt, std::nullopt);
}

static Tensor isAmongSorted(const Tensor &elements, const Tensor &candidates) {
  SymInt count = candidates.getSize(0), filled = max(count, 1);
  Tensor sorted =
      pad(gather(candidates, {argsort(candidates, false, count)}), {0}, {filled - count}, 0);
  // A NaN, which comes last, would lead the search astray.
  Tensor bounds = isFloat(sorted.getDType()) ? where(isNaN(sorted), infinity, sorted) : sorted;
  Tensor place = searchSorted(bounds, elements, false, false, std::nullopt, std::nullopt);
  return equal(gather(sorted, {minimum(place, filled - 1)}), elements) & (count > 0);
}

static Tensor isIn(const Operand &elements, const Operand &candidates, bool inverts) {
  // Up to so many on either side, comparing all pairs in vectors is faster than a search.
  constexpr int64_t maxCompared = 128;
  DType dtype = getPromotedType({elements, candidates});
  Tensor x = elements.to(dtype), all = flatten(candidates.to(dtype));
  Tensor found =
      !(min(all.getSize(0), x.getElementCount()) <= maxCompared).isTrue() && !isComplex(dtype)
          ? isAmongSorted(x, all)
          : amax(equal(unsqueeze(x, -1), all), {elements.getRank()});
  return inverts ? ~found : found;
}

/// The range of a histogram: the given one, or that of the values if the given one is empty.
static TensorPair getHistogramRange(const Tensor &values, const Operand &least,
                                    const Operand &greatest) {
  constexpr std::string_view badRange = "expected a finite range whose min is less than its max";
  Tensor low = least.to(DType::F64), high = greatest.to(DType::F64);
  std::optional<double> knownLow = low.getKnownFloat(), knownHigh = high.getKnownFloat();
  if (knownLow && knownHigh && knownLow != knownHigh) {
    require(std::isfinite(*knownLow) && std::isfinite(*knownHigh) && knownLow < knownHigh,
            badRange);
    return {low, high};
  }
  Tensor followsValues = equal(low, high) & (values.getSize(0) > 0);
  low = where(followsValues, reduce(Combiner::Min, values, {0}).to(DType::F64), low);
  high = where(followsValues, amax(values, {0}).to(DType::F64), high);
  // A single value gets a margin of 1, or of one step of its dtype where that is more.
  double step = values.getDType() == DType::F64 ? 0x1.4p-53 : 0x1.4p-24;
  Tensor margin = where(equal(low, high), maximum(abs(low) * step, 1), 0);
  low = low - margin;
  high = high + margin;
  Tensor isValid = (low > -infinity) & (low < high) & (high < infinity);
  return {guardAll(low, isValid, {std::string(badRange)}), high};
}

static Tensor histogram(const Tensor &self, SymInt bins, const Operand &least,
                        const Operand &greatest) {
  requireFloat(self);
  require(bins > 0, "expected at least one bin, got {}", bins);
  DType dtype = self.getDType();
  Tensor values = flatten(self);
  auto [wideLow, wideHigh] = getHistogramRange(values, least, greatest);
  Tensor low = wideLow.to(dtype), high = wideHigh.to(dtype);
  // Each step rounds, as PyTorch's do, since the last bit decides the bin of a value on an edge.
  Tensor places = (values - low) * Tensor::fromInteger(bins, dtype) / (high - low);
  Tensor isCounted = (values >= low) & (values <= high);
  return scatter(Combiner::Sum, full({bins}, 0, DType::I64), isCounted.to(DType::I64),
                 {clamp(places.to(DType::I64), 0, bins - 1)})
      .to(dtype);
}

static Tensor countInBins(const Tensor &self, const OptionalTensor &weights, SymInt leastBins) {
  requireRank(self, 1, "the input");
  require(isInteger(self.getDType()), "expected a tensor of integers, got {}", self);
  require(leastBins >= 0, "minlength must not be negative, got {}", leastBins);
  Tensor places = self.to(DType::I64);
  places = guard(places, (places >= 0) & (places < maxSize), {"the value {} cannot have a bin"});
  SymInt bins = max(readInteger(maximum(amax(places, {0}), -1) + 1, {0, maxSize}), leastBins);
  if (!weights)
    return scatter(Combiner::Sum, full({bins}, 0, DType::I64), Tensor::fromInteger(1), {places});
  requireReal(*weights);
  DType dtype = weights->getDType() == DType::F32 ? DType::F32 : DType::F64;
  return scatter(Combiner::Sum, full({bins}, 0, dtype),
                 matchSizes(*weights, self.getSizes(), "the weights").to(dtype), {places});
}

template <>
void ops::registerFamily<"Search">(OpRegistry &ops) {
  ops.add("aten::histc(Tensor self, int bins=100, Scalar min=0, Scalar max=0) -> Tensor",
          histogram);
  ops.add("aten::bincount(Tensor self, Tensor? weights=None, SymInt minlength=0) -> Tensor",
          countInBins);
  ops.add("aten::searchsorted.Tensor(Tensor sorted_sequence, Tensor self, *, bool out_int32=False, "
          "bool right=False, str? side=None, Tensor? sorter=None) -> Tensor",
          searchSorted);
  ops.add("aten::searchsorted.Scalar(Tensor sorted_sequence, Scalar self, *, bool out_int32=False, "
          "bool right=False, str? side=None, Tensor? sorter=None) -> Tensor",
          searchSorted);
  ops.add("aten::bucketize.Tensor(Tensor self, Tensor boundaries, *, bool out_int32=False, bool "
          "right=False) -> Tensor",
          bucketize);
  ops.add("aten::bucketize.Scalar(Scalar self, Tensor boundaries, *, bool out_int32=False, bool "
          "right=False) -> Tensor",
          bucketize);
  ops.add("aten::isin.Tensor_Tensor(Tensor elements, Tensor test_elements, *, bool "
          "assume_unique=False, bool invert=False) -> Tensor",
          isIn);
  ops.add("aten::isin.Tensor_Scalar(Tensor elements, Scalar test_element, *, bool "
          "assume_unique=False, bool invert=False) -> Tensor",
          isIn);
  ops.add("aten::isin.Scalar_Tensor(Scalar element, Tensor test_elements, *, bool "
          "assume_unique=False, bool invert=False) -> Tensor",
          isIn);
}
