#include "Doubling.h"

#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

Tensor ops::full(const Shape &sizes, const Operand &value, DType dtype) {
  return broadcastTo(value.to(dtype), sizes);
}

Tensor ops::iota(SymInt count) { return Tensor::fromNode(getGraph().iota(count)); }

Tensor ops::getIndexAlong(const Shape &sizes, int64_t axis) {
  return reshape(iota(sizes[axis]), withSize(Shape(sizes.size(), 1), axis, sizes[axis]));
}

Tensor ops::concatenate(const std::vector<Tensor> &tensors, int64_t axis) {
  const Tensor &first = tensors.front();
  SymInt length = 0;
  for (const Tensor &tensor : tensors) {
    requireRank(tensor, first.getRank(), "each tensor");
    length = length + tensor.getSize(axis);
  }
  Shape sizes = withSize(first.getSizes(), axis, length);
  requireValidSizes(sizes);

  std::vector<Tensor> parts;
  for (const Tensor &tensor : tensors) {
    Tensor part = matchSizes(tensor, withSize(sizes, axis, tensor.getSize(axis)), "each tensor");
    if (part.getSize(axis) != 0)
      parts.push_back(part);
  }
  if (parts.size() <= 1)
    return parts.empty() ? first : parts[0];
  if (std::ranges::any_of(parts, isChannelsLastImage)) {
    for (Tensor &part : parts)
      part = moveAxis(part, 1, -1);
    return moveAxis(
        concatenate(parts, axis == 1 ? first.getRank() - 1 : std::max<int64_t>(axis - 1, 0)), -1,
        1);
  }
  Node result = getGraph().undefined(first.getDType(), sizes);
  Shape starts(sizes.size(), 0);
  for (const Tensor &part : parts) {
    result = getGraph().insert(result, part.read(), starts, Shape(sizes.size(), 1));
    starts[axis] = starts[axis] + part.getSize(axis);
  }
  return Tensor::fromNode(result);
}

Tensor ops::pad(const Tensor &tensor, const Shape &before, const Shape &after,
                const Operand &fill) {
  Shape sizes = tensor.getSizes();
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    sizes[axis] = before[axis] + sizes[axis] + after[axis];
  if (sizes == tensor.getSizes())
    return tensor;
  requireValidSizes(sizes);
  if (isChannelsLastImage(tensor)) {
    auto moveChannels = [](Shape counts) {
      std::rotate(counts.begin() + 1, counts.begin() + 2, counts.end());
      return counts;
    };
    return moveAxis(pad(moveAxis(tensor, 1, -1), moveChannels(before), moveChannels(after), fill),
                    -1, 1);
  }
  Node background = full(sizes, fill, tensor.getDType()).read();
  return Tensor::fromNode(
      getGraph().insert(background, tensor.read(), before, Shape(sizes.size(), 1)));
}

Tensor ops::getLowest(DType dtype) {
  if (isFloat(dtype))
    return Tensor::fromFloat(-infinity, dtype);
  require(!isComplex(dtype), "complex numbers have no order");
  return Tensor::fromInteger(dtype <= DType::U8 ? 0 : int64_t(-1) << (8 * getByteSize(dtype) - 1),
                             dtype);
}

static Tensor guardIndices(const Tensor &indices, SymInt least, SymInt size, int64_t dim) {
  require(indices.getDType() == DType::I64 || indices.getDType() == DType::I32,
          "expected indices of dtype i64 or i32, got {}", indices);
  // A guard that fails gives 0, which must itself be in range.
  require(size > 0 || eq(indices.getElementCount(), 0),
          "dimension {} has size 0, so it cannot be indexed", dim);
  Tensor wide = indices.to(DType::I64);
  return guard(wide, (wide >= least) & (wide < size),
               makeMessage("dimension {} has size {}, so index {} is out of range", dim, size));
}

Tensor ops::checkIndices(const Tensor &indices, SymInt size, int64_t dim) {
  return guardIndices(indices, 0, size, dim);
}

Tensor ops::wrapIndices(const Tensor &indices, SymInt size, int64_t dim) {
  Tensor checked = guardIndices(indices, -size, size, dim);
  return where(checked < 0, checked + size, checked);
}

namespace {
/// Indices as the primitives take them, and the sizes of what they select.
struct Selection {
  Selection(const Tensor &whole, const std::vector<Tensor> &indices) {
    for (const Tensor &index : broadcastAll(indices)) {
      nodes.push_back(index.read());
      sizes = index.getSizes();
    }
    sizes = concat(sizes, getSizeRange(whole, indices.size(), whole.getRank()));
    requireValidSizes(sizes);
  }

  std::vector<Node> nodes;
  Shape sizes;
};
} // namespace

Tensor ops::gather(const Tensor &input, const std::vector<Tensor> &indices) {
  return Tensor::fromNode(getGraph().gather(input.read(), Selection(input, indices).nodes));
}

/// Applies a linear operation to each part of complex tensors.
template <typename Function>
static Tensor applyToParts(Combiner combiner, const Tensor &tensor, Function function) {
  if (combiner != Combiner::Sum)
    fail("'{}' is not supported for {} tensors", combiner, tensor.getDType());
  return makeComplex(function(&Parts::real), function(&Parts::imag));
}

static Combiner adaptToBools(Combiner combiner, DType dtype) {
  if (dtype != DType::Bool || combiner > Combiner::Product)
    return combiner;
  return combiner == Combiner::Sum ? Combiner::Max : Combiner::Min;
}

Tensor ops::scatter(Combiner combiner, const Tensor &target, const Tensor &update,
                    const std::vector<Tensor> &indices) {
  requireSameDType(target, update);
  DType dtype = target.getDType();
  require(combiner == Combiner::Replace || !isMinifloat(dtype), "{} tensors cannot accumulate",
          dtype);
  if (combiner != Combiner::Replace && isComplex(dtype))
    return applyToParts(combiner, target, [&](Tensor Parts::*part) {
      return scatter(combiner, getParts(target).*part, getParts(update).*part, indices);
    });
  if (combiner != Combiner::Replace && isHalf(dtype))
    return scatter(combiner, widen(target), widen(update), indices).to(dtype);
  Selection selection(target, indices);
  Node values = broadcastTo(update, selection.sizes).read();
  return Tensor::fromNode(
      getGraph().scatter(adaptToBools(combiner, dtype), target.read(), values, selection.nodes));
}

static Tensor multiply(const Tensor &lhs, const Tensor &rhs) { return lhs * rhs; }

Axes ops::getReducedAxes(const Tensor &self, const std::optional<Axes> &dims) {
  return dims && !dims->empty() ? self.getAxes(*dims) : getAxisRange(self.getRank());
}

Tensor ops::reduce(Combiner combiner, const Tensor &input, const Axes &axes, bool keepDim) {
  DType dtype = input.getDType();
  if (axes.empty())
    return input;
  if (isComplex(dtype) && combiner != Combiner::Product)
    return applyToParts(combiner, input, [&](Tensor Parts::*part) {
      return reduce(combiner, getParts(input).*part, axes, keepDim);
    });
  Tensor wide = isComplex(dtype) ? reduceByDoubling(widen(input), axes, 1, multiply)
                                 : Tensor::fromNode(getGraph().reduce(adaptToBools(combiner, dtype),
                                                                      widen(input).read(), axes));
  Tensor result = wide.to(dtype);
  Shape kept = input.getSizes();
  for (int64_t axis : axes)
    kept[axis] = 1;
  return keepDim ? reshape(result, kept) : result;
}

Tensor ops::sum(const Tensor &input, const Axes &axes, bool keepDim) {
  return reduce(Combiner::Sum, input, axes, keepDim);
}

Tensor ops::amax(const Tensor &input, const Axes &axes, bool keepDim) {
  return reduce(Combiner::Max, input, axes, keepDim);
}

Tensor ops::mean(const Tensor &input, const Axes &axes, bool keepDim) {
  return (sum(widen(input), axes, keepDim) / countElements(input, axes)).to(input.getDType());
}

SymInt ops::countElements(const Tensor &input, const Axes &axes) {
  SymInt count = 1;
  for (int64_t axis : axes)
    count = count * input.getSize(axis);
  return count;
}

Tensor ops::scan(Combiner combiner, const Tensor &input, int64_t axis) {
  DType dtype = input.getDType();
  if (isComplex(dtype) && combiner == Combiner::Product)
    return scanByDoubling(input.to(DType::C128), axis, multiply).to(dtype);
  if (isComplex(dtype))
    return applyToParts(combiner, input, [&](Tensor Parts::*part) {
      return scan(combiner, getParts(input).*part, axis);
    });
  Node wide = getGraph().scan(adaptToBools(combiner, dtype), widen(input).read(), axis);
  return Tensor::fromNode(wide).to(dtype);
}

Softmax::Softmax(const Tensor &input, const Axes &axes) {
  requireFloat(input);
  Tensor x = widen(input);
  max = amax(x, axes, KeepDim);
  shifted = x - max; // So that exp cannot overflow.
  exponentials = exp(shifted);
  total = sum(exponentials, axes, KeepDim);
}

Tensor Softmax::getProbabilities() const { return exponentials * (1 / total); }
Tensor Softmax::getLogProbabilities() const { return shifted - log(total); }

Tensor Softmax::getSafeProbabilities() const {
  return where(equal(max, -infinity), 0, getProbabilities());
}

Tensor ops::multiplyMatrices(const Tensor &lhs, const Tensor &rhs) {
  if (isComplex(lhs.getDType())) {
    Parts a = getParts(lhs), b = getParts(rhs);
    return makeComplex(multiplyMatrices(a.real, b.real) - multiplyMatrices(a.imag, b.imag),
                       multiplyMatrices(a.real, b.imag) + multiplyMatrices(a.imag, b.real));
  }
  require(lhs.getDType() != DType::Bool, "bool matrices cannot be multiplied");
  SymInt rows = lhs.getSize(-2), depth = lhs.getSize(-1), columns = rhs.getSize(-1);
  require(eq(depth, rhs.getSize(-2)), "matrices of sizes {} and {} cannot be multiplied",
          lhs.getSizes(), rhs.getSizes());
  if (rhs.getSize(-2).isConstant())
    depth = rhs.getSize(-2);
  Shape batch = broadcastSizes(getSizeRange(lhs, 0, lhs.getRank() - 2),
                               getSizeRange(rhs, 0, rhs.getRank() - 2));
  requireValidSizes(concat(batch, {rows, columns}));
  Node left = broadcastTo(slice(lhs, -1, 0, depth), concat(batch, {rows, depth})).read();
  Node right = broadcastTo(slice(rhs, -2, 0, depth), concat(batch, {depth, columns})).read();
  return Tensor::fromNode(getGraph().matmul(left, right));
}
