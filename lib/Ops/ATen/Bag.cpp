/// Sums, means and maxima of runs of embedding rows.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

enum class BagMode : uint8_t { Sum, Mean, Max };

/// The bag of each of `count` indices: how many bags after the first start at or before it.
static Tensor findBags(const Tensor &given, SymInt count) {
  requireRank(given, 1, "the offsets");
  require(given.getSize(0) > 0, "expected at least one offset");
  Tensor offsets = checkIndices(given, count + 1, 0);
  Tensor previous = slice(pad(offsets, {1}, {0}, 0), 0, 0, offsets.getSize(0));
  Tensor isInOrder =
      where(equal(iota(offsets.getSize(0)), 0), equal(offsets, 0), offsets >= previous);
  offsets = guard(offsets, isInOrder, makeMessage("the offsets must rise from 0, but {} does not"));
  Tensor starts = scatter(Combiner::Sum, full({count + 1}, 0, DType::I64),
                          (iota(offsets.getSize(0)) > 0).to(DType::I64), {offsets});
  return scan(Combiner::Sum, slice(starts, 0, 0, count), 0);
}

/// Also gives the bag of each index, the size of each bag, and the rows that hold the maxima.
static auto embeddingBag(const Tensor &weight, const Tensor &indices, const Tensor &offsets,
                         bool /*scalesGradient*/, int64_t code, const OptionalTensor &sampleWeights,
                         bool hasLastOffset, SymInt paddingIndex) {
  requireRank(weight, 2, "the weight");
  requireRank(indices, 1, "the indices");
  require(code >= 0 && code <= 2, "there is no mode with code {}", code);
  auto mode = BagMode(code);
  require(!sampleWeights || mode == BagMode::Sum, "only sums take a weight for each sample");
  Tensor rows = checkIndices(indices, weight.getSize(0), 0),
         values = widenFloat(gather(weight, {rows}));
  if (sampleWeights)
    values =
        values *
        unsqueeze(matchSizes(*sampleWeights, rows.getSizes(), "the weights").to(values.getDType()),
                  1);

  // Padding, and whatever follows a last offset, goes to a spare bag.
  Tensor ownBags = findBags(offsets, indices.getSize(0));
  SymInt bagCount = offsets.getSize(0) - hasLastOffset;
  bool hasPadding = !(paddingIndex < 0).isTrue();
  Tensor bags = !hasPadding ? ownBags : where(equal(rows, paddingIndex), bagCount, ownBags);
  bool hasSpare = hasPadding || hasLastOffset;
  auto collect = [&](Combiner combiner, const Operand &start, const Tensor &each) {
    return scatter(combiner,
                   full(withSize(each.getSizes(), 0, bagCount + hasSpare), start, each.getDType()),
                   each, {bags});
  };
  Tensor sizes = collect(Combiner::Sum, 0, full(rows.getSizes(), 1, DType::I64)),
         isFilled = unsqueeze(sizes > 0, 1);
  Tensor output = collect(Combiner::Sum, 0, values), best = sizes;
  if (mode == BagMode::Mean)
    output = output / unsqueeze(maximum(sizes, 1), 1);
  if (mode == BagMode::Max) {
    output = where(isFilled, collect(Combiner::Max, -infinity, values), 0);
    SymInt count = rows.getSize(0);
    Tensor first =
        collect(Combiner::Min, count,
                where(equal(values, gather(output, {bags})), unsqueeze(iota(count), 1), count));
    best = gather(pad(rows, {0}, {1}, 0), {first});
  }
  auto finish = [&](const Tensor &tensor, DType dtype) {
    return slice(tensor, 0, 0, bagCount).to(dtype);
  };
  DType index = promoteTypes(indices.getDType(), offsets.getDType());
  if (mode != BagMode::Sum)
    return std::tuple(finish(output, weight.getDType()), ownBags.to(index), finish(sizes, index),
                      finish(best, index));
  // The gradient of a sum needs no sizes, and PyTorch's fast kernel for it finds no bags.
  auto isDense = [](const Tensor &tensor) { return tensor.getLayout().strides.back() == 1; };
  bool isFast = weight.getDType() != DType::F64 && !hasPadding && isDense(weight) &&
                (!sampleWeights || isDense(*sampleWeights));
  Tensor zeros = full({bagCount}, 0, index);
  return std::tuple(finish(output, weight.getDType()),
                    isFast ? full({0}, 0, index) : ownBags.to(index), zeros, zeros);
}

static auto embeddingBagWithoutGradient(const Tensor &weight, const Tensor &indices,
                                        const Tensor &offsets, bool scalesGradient, int64_t mode,
                                        const OptionalTensor &sampleWeights, bool hasLastOffset,
                                        SymInt paddingIndex) {
  auto [output, bags, sizes, best] = embeddingBag(weight, indices, offsets, scalesGradient, mode,
                                                  sampleWeights, hasLastOffset, paddingIndex);
  // PyTorch then gives a sum one of these zeros for each offset.
  if (BagMode(mode) == BagMode::Sum)
    sizes = best = full(offsets.getSizes(), 0, sizes.getDType());
  return std::tuple(output, bags, sizes, best);
}

static auto embeddingBagWithPadding(const Tensor &weight, const Tensor &indices,
                                    const Tensor &offsets, bool scalesGradient, int64_t mode,
                                    const OptionalTensor &sampleWeights, bool hasLastOffset,
                                    std::optional<SymInt> paddingIndex) {
  if (paddingIndex) {
    SymInt rows = weight.getSize(0);
    require(-rows <= *paddingIndex && *paddingIndex < rows, "the padding index is not a row of {}",
            weight);
    paddingIndex = where(*paddingIndex < 0, *paddingIndex + rows, *paddingIndex);
  }
  return embeddingBagWithoutGradient(weight, indices, offsets, scalesGradient, mode, sampleWeights,
                                     hasLastOffset, paddingIndex.value_or(-1));
}

template <>
void ops::registerFamily<"Bag">(OpRegistry &ops) {
  ops.add(
      "aten::_embedding_bag(Tensor weight, Tensor indices, Tensor offsets, bool "
      "scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
      "bool include_last_offset=False, int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)",
      embeddingBag);
  ops.add(
      "aten::_embedding_bag_forward_only(Tensor weight, Tensor indices, Tensor offsets, bool "
      "scale_grad_by_freq=False, int mode=0, bool sparse=False, Tensor? per_sample_weights=None, "
      "bool include_last_offset=False, int padding_idx=-1) -> (Tensor, Tensor, Tensor, Tensor)",
      embeddingBagWithoutGradient);
  ops.add("aten::embedding_bag.padding_idx(Tensor weight, Tensor indices, Tensor offsets, bool "
          "scale_grad_by_freq, int mode, bool sparse, Tensor? per_sample_weights, bool "
          "include_last_offset, int? padding_idx) -> (Tensor, Tensor, Tensor, Tensor)",
          embeddingBagWithPadding);
}
