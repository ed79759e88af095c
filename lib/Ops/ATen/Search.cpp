/// Looking values up in other tensors.
#include "rushlight/Ops/Define.h"

#include <bit>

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

static Tensor isIn(const Operand &elements, const Operand &candidates, bool inverts) {
  DType dtype = getPromotedType({elements, candidates});
  Tensor matches = equal(unsqueeze(elements.to(dtype), -1), flatten(candidates.to(dtype)));
  Tensor found = amax(matches, {elements.getRank()});
  return inverts ? ~found : found;
}

void ops::registerSearchOps(OpRegistry &ops) {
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
