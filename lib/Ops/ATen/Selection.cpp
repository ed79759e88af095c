/// Ops whose results have sizes that depend on data.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

SymInt ops::readInteger(const Tensor &tensor, Range range) {
  return getGraph().readInteger(reshape(tensor, {}).read(), range);
}

static Tensor getRunningSum(const Tensor &vector) {
  return Tensor::fromNode(getGraph().scan(Combiner::Sum, vector.read(), 0));
}

/// The row-major positions of the first `count` chosen elements, and then -1 if they are fewer.
static Tensor listChosen(const Tensor &chosen, SymInt count) {
  // The others all go to one place past the end.
  Tensor places = where(chosen, minimum(getRunningSum(chosen.to(DType::I64)) - 1, count), count);
  Tensor positions = scatter(Combiner::Replace, full({count + 1}, -1, DType::I64),
                             iota(chosen.getSize(0)), {places});
  return slice(positions, 0, 0, count);
}

/// The row-major positions of the elements that are not zero.
static Tensor findPositions(const Tensor &input) {
  Tensor chosen = flatten(input).to(DType::Bool), ones = chosen.to(DType::I64);
  SymInt length = chosen.getSize(0);
  if (length == 0)
    return ones;
  return listChosen(chosen,
                    readInteger(sum(ones, {0}), {0, std::min(length.getRange().max, maxSize)}));
}

/// For each axis of `input`, the indices of row-major positions.
static std::vector<Tensor> unravel(Tensor rest, const Tensor &input) {
  std::vector<Tensor> indices(std::max<int64_t>(input.getRank(), 1));
  for (int64_t axis = input.getRank() - 1; axis > 0; --axis) {
    Tensor size = Tensor::fromInteger(input.getSize(axis));
    indices[axis] = map(MapKind::Rem, {rest, size});
    rest = map(MapKind::Div, {rest, size});
  }
  indices[0] = rest;
  return indices;
}

std::vector<Tensor> ops::findNonzero(const Tensor &input) {
  return unravel(findPositions(input), input);
}

/// A row of indices for each position.
static Tensor tabulate(const Tensor &positions, const Tensor &input) {
  return slice(concatenate(unravel(unsqueeze(positions, 1), input), 1), 1, 0, input.getRank());
}

static Tensor nonzero(const Tensor &self) { return tabulate(findPositions(self), self); }

static Tensor firstNonzero(const Tensor &self, SymInt count, SymInt fill) {
  requireValidSizes({count});
  Tensor positions = listChosen(flatten(self).to(DType::Bool), count);
  return where(unsqueeze(positions, 1) < 0, fill, tabulate(positions, self));
}

/// The gradient of `masked_scatter` for its source, whose first elements were taken.
static Tensor maskedScatterBackward(const Tensor &grad, const Tensor &mask, const Shape &sizes) {
  require(mask.getDType() == DType::Bool, "expected a mask of dtype bool, got {}", mask);
  requireValidSizes(sizes);
  std::vector<Tensor> both = broadcastAll({grad, mask});
  SymInt count = product(sizes);
  Tensor chosen = flatten(both[1]), ranks = where(chosen, getRunningSum(chosen.to(DType::I64)), 0);
  ranks = guard(ranks, ranks <= count,
                makeMessage("the source has {} elements, but the mask asks for element {}", count));
  Tensor zeros = full({count + 1}, 0, grad.getDType());
  return reshape(slice(scatter(Combiner::Replace, zeros, flatten(both[0]), {ranks}), 0, 1, count),
                 sizes);
}

static Tensor maskedSelect(const Tensor &self, const Tensor &mask) {
  require(mask.getDType() == DType::Bool, "expected a mask of dtype bool, got {}", mask);
  std::vector<Tensor> both = broadcastAll({self, mask});
  return gather(flatten(both[0]), {findPositions(both[1])});
}

/// Each index as many times as `repeats` says.
static Tensor repeatIndices(const Tensor &repeats, std::optional<SymInt> outputSize) {
  requireRank(repeats, 1, "the repeats");
  require(repeats.getDType() == DType::I64 || repeats.getDType() == DType::I32,
          "expected repeats of dtype i64 or i32, got {}", repeats);
  Tensor counts = repeats.to(DType::I64);
  counts = guard(counts, (counts >= 0) & (counts <= floorDiv(maxSize, max(counts.getSize(0), 1))),
                 makeMessage("an element cannot be repeated {} times"));
  SymInt total = readInteger(sum(counts, {0}), {0, maxSize});
  if (outputSize)
    require(eq(*outputSize, total), "the repeats add up to {}, not {}", total, *outputSize);
  total = outputSize.value_or(total);
  // The index goes up by one wherever a run ends.
  Tensor ends = scatter(Combiner::Sum, full({total + 1}, 0, DType::I64), full({}, 1, DType::I64),
                        {getRunningSum(counts)});
  return getRunningSum(slice(ends, 0, 0, total)).to(repeats.getDType());
}

static Tensor repeatEach(const Tensor &self, const Tensor &repeats, std::optional<int64_t> dim,
                         std::optional<SymInt> outputSize) {
  Tensor rows = dim ? moveAxis(self, *dim, 0) : flatten(self);
  Tensor indices = repeatIndices(broadcastTo(repeats, {rows.getSize(0)}), outputSize);
  return moveAxis(gather(rows, {indices.to(DType::I64)}), 0, dim.value_or(0));
}

template <>
void ops::registerFamily<"Selection">(OpRegistry &ops) {
  ops.add("aten::nonzero(Tensor self) -> Tensor", nonzero);
  ops.add("aten::argwhere(Tensor self) -> Tensor", nonzero);
  ops.add("aten::nonzero_numpy(Tensor self) -> Tensor[]", findNonzero);
  ops.add("aten::where(Tensor condition) -> Tensor[]", findNonzero);
  ops.add("aten::masked_select(Tensor self, Tensor mask) -> Tensor", maskedSelect);
  ops.add("aten::repeat_interleave.Tensor(Tensor repeats, *, SymInt? output_size=None) -> Tensor",
          repeatIndices);
  ops.add("aten::repeat_interleave.self_Tensor(Tensor self, Tensor repeats, int? dim=None, *, "
          "SymInt? output_size=None) -> Tensor",
          repeatEach);
  ops.add("aten::nonzero_static(Tensor self, *, SymInt size, int fill_value=-1) -> Tensor",
          firstNonzero);
  ops.add(
      "aten::masked_scatter_backward(Tensor grad_output, Tensor mask, SymInt[] sizes) -> Tensor",
      maskedScatterBackward);
}
