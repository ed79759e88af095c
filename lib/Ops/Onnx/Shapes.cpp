/// Constants, sizes, and the ops that only rearrange a tensor.
#include "Layers.h"

#include "rushlight/Ops/Loops.h"

namespace rushlight::ops::onnx {

static Tensor constant(const OptionalTensor &value, const OptionalTensor &sparse,
                       std::optional<double> real, const std::optional<std::vector<double>> &reals,
                       std::optional<int64_t> integer, const std::optional<Shape> &integers) {
  int count = value.has_value() + sparse.has_value() + real.has_value() + reals.has_value() +
              integer.has_value() + integers.has_value();
  require(count == 1, "expected one attribute with a value, got {}", count);
  if (real || reals)
    return real ? Tensor::fromFloat(*real, DType::F32) : makeFloats(*reals, DType::F32);
  if (integer || integers)
    return integer ? Tensor::fromInteger(*integer) : makeIntegers(*integers);
  return value ? *value : *sparse;
}

static Shape readSizes(const Tensor &shape) {
  Shape sizes = readIntegers(shape, {0, maxSize});
  requireValidSizes(sizes);
  return sizes;
}

static Tensor constantOfShape(const Tensor &shape, const OptionalTensor &value) {
  if (!value)
    return full(readSizes(shape), 0, DType::F32);
  require(value->getElementCount() == 1, "expected a value of one element, got {}", *value);
  return broadcastTo(reshape(*value, {}), readSizes(shape));
}

static Tensor shape(const Tensor &data, int64_t start, std::optional<int64_t> end) {
  int64_t rank = data.getRank();
  auto clamp = [&](int64_t dim) {
    return std::clamp<int64_t>(dim < 0 ? dim + rank : dim, 0, rank);
  };
  int64_t first = clamp(start);
  return makeIntegers(getSizeRange(data, first, std::max(first, clamp(end.value_or(rank)))));
}

static Tensor range(const Tensor &start, const Tensor &limit, const Tensor &delta, DType stash) {
  requireSameDType(start, limit);
  requireSameDType(start, delta);
  DType dtype = start.getDType();
  Tensor first = getScalar(start, "start"), end = getScalar(limit, "limit"),
         step = getScalar(delta, "delta");
  if (isInteger(dtype)) {
    SymInt from = readIntegers(first)[0], to = readIntegers(end)[0], by = readIntegers(step)[0];
    require(ne(by, 0), "the step must not be 0");
    SymInt sign = where(by < 0, -1, 1);
    return aten("arange.start_step", from, from + sign * max((to - from) * sign, 0), by, dtype);
  }
  requireFloat(start);
  DType compute = isHalf(dtype) ? stash : dtype;
  Tensor steps = (end.to(compute) - first.to(compute)).to(DType::F64) / step.to(DType::F64);
  Tensor count = maximum(ops::apply(MapKind::Ceil, {steps}), 0);
  if (!findIntegers(count.to(DType::I64))) // An infinity or a NaN must not pass for a count.
    count = where(count <= maxSize, count, -1);
  Tensor indices = iota(readSizes(count.to(DType::I64))[0]);
  return (first.to(compute) + indices.to(compute) * step.to(compute)).to(dtype);
}

/// For a shape of which any element may turn out to be 0 or -1 when the program runs.
static Shape inferRuntimeSizes(const Tensor &data, const Shape &given) {
  SymInt known = 1, unknownCount = 0;
  Shape sizes;
  for (SymInt size : given) {
    sizes.push_back(where(size < 0, 1, max(size, 0)));
    known = known * sizes.back();
    unknownCount = unknownCount + (size < 0).asInt();
  }
  requireValidSizes(sizes);
  require(unknownCount <= (known > 0).asInt(), "the size -1 in {} could be anything", given);
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    sizes[axis] = where(given[axis] < 0, floorDiv(data.getElementCount(), known), sizes[axis]);
  return sizes;
}

static Tensor reshapeOp(const Tensor &data, const Tensor &shape, bool allowsZero) {
  Shape sizes = readIntegers(shape, {-1, maxSize});
  bool isOpen = false;
  for (int64_t axis = 0; axis < int64_t(sizes.size()); ++axis) {
    SymInt &size = sizes[axis];
    bool isRead = size.isSymbol() && size.getRange().min < 0;
    isOpen |= isRead;
    if (allowsZero)
      continue;
    if (axis >= data.getRank())
      require(size != 0, "a size of 0 at axis {} has none to copy from {}", axis, data);
    else if (isRead || size.isConstant())
      size = where(eq(size, 0), data.getSize(axis), size);
    else // A size that came from another tensor's keeps its name.
      require(size == data.getSize(axis) || ne(size, 0) || eq(data.getSize(axis), 0),
              "the computed sizes {} have a 0 where {} has none; only allowzero=1 supports that",
              sizes, data);
  }
  if (!isOpen)
    return aten("reshape", data, sizes);
  // Each size becomes one symbol, so that later ops need not carry its whole expression.
  Shape inferred = inferRuntimeSizes(data, sizes);
  for (SymInt &size : inferred)
    if (!size.isConstant() && !size.isSymbol())
      size = readInteger(Tensor::fromInteger(size), {0, maxSize});
  return aten("reshape", data, inferred);
}

static Tensor flattenOp(const Tensor &input, int64_t dim) {
  int64_t rank = input.getRank(), axis = dim == rank ? rank : input.getAxis(dim);
  return reshape(input,
                 {product(getSizeRange(input, 0, axis)), product(getSizeRange(input, axis, rank))});
}

static Tensor squeezeOp(const Tensor &data, const std::optional<Axes> &dims) {
  if (!dims)
    return aten("squeeze", data);
  Axes axes = data.getAxes(*dims);
  for (int64_t axis : axes)
    require(eq(data.getSize(axis), 1), "axis {} of {} does not have size 1", axis, data);
  return squeeze(data, axes);
}

static Tensor unsqueezeOp(const Tensor &data, const Shape &dims) {
  int64_t rank = data.getRank() + int64_t(dims.size());
  Shape sizes;
  SymInt added = 0;
  for (int64_t axis = 0; axis < rank; ++axis) {
    SymBool isNew = false;
    for (SymInt dim : dims)
      isNew = isNew || eq(dim, axis) || eq(dim, axis - rank);
    SymInt size = 1;
    for (int64_t old = 0; old < data.getRank(); ++old)
      size = where(!isNew && eq(old + added, axis), data.getSize(old), size);
    // With axes that are known only at run time, one symbol stands for all those choices.
    bool isPlain = isNew.asInt().isConstant() && added.isConstant();
    sizes.push_back(isPlain ? size : readInteger(Tensor::fromInteger(size), {0, maxSize}));
    added = added + isNew.asInt();
  }
  require(eq(added, int64_t(dims.size())), "the axes {} are not distinct axes of a rank of {}",
          dims, rank);
  return reshape(data, sizes);
}

static Tensor transposeOp(const Tensor &data, const std::optional<Axes> &order) {
  Axes reversed = getAxisRange(data.getRank());
  std::ranges::reverse(reversed);
  return aten("permute", data, order.value_or(reversed));
}

static Tensor expand(const Tensor &input, const Tensor &shape) {
  return broadcastTo(input, broadcastSizes(input.getSizes(), readSizes(shape)));
}

static Tensor tile(const Tensor &input, const Tensor &repeats) {
  Shape counts = readSizes(repeats);
  require(counts.size() == input.getRank(), "the repeats {} do not fit {}", counts, input);
  return aten("repeat", input, counts);
}

static Tensor concatOp(const Tensors &inputs, int64_t dim) {
  require(!inputs.empty(), "expected at least one input");
  Tensors parts;
  for (const Tensor &input : inputs) {
    requireSameDType(inputs.front(), input);
    // Exporters give an empty part any sizes.
    if (input.getElementCount() != 0 || input.getSize(dim) != 0)
      parts.push_back(input);
  }
  return parts.empty() ? inputs.front() : concatenate(parts, parts.front().getAxis(dim));
}

static Tensors splitInto(const Tensor &input, const std::optional<Shape> &lengths, int64_t dim) {
  if (lengths) {
    Values parts = *std::get<List>(callAtenForAll("split_with_sizes", input, *lengths, dim)[0]);
    Tensors tensors;
    for (const Value &part : parts)
      tensors.push_back(std::get<Tensor>(part));
    return tensors;
  }
  SymInt size = input.getSize(dim), length = floorDiv(size, getOutputCount());
  require(eq(length * getOutputCount(), size), "a size of {} has no {} equal parts", size,
          int64_t(getOutputCount()));
  return splitInto(input, Shape(getOutputCount(), length), dim);
}

static Tensors split(const Tensor &input, const std::optional<Shape> &lengths, int64_t dim,
                     std::optional<int64_t> count) {
  require(!lengths || !count, "expected either 'split' or 'num_outputs', got both");
  if (!count)
    return splitInto(input, lengths, dim);
  require(*count > 0 && *count == getOutputCount(), "num_outputs is {}, but the node has {}",
          *count, int64_t(getOutputCount()));
  SymInt size = input.getSize(dim);
  Shape even(*count, ceilDiv(size, *count));
  even.back() = size - (*count - 1) * even.front();
  return splitInto(input, even, dim);
}

/// The bounds of slices. Exporters give the ends of an i64 for those that are open.
static Shape readBounds(const Tensor &bounds) {
  require(isInteger(bounds.getDType()), "expected integers, got {}", bounds);
  if (std::optional<Shape> known = findIntegers(bounds))
    return *known;
  Shape values;
  require(bounds.getElementCount().isConstant(), "the count of the bounds {} must be known",
          bounds);
  for (int64_t index = 0; index < bounds.getElementCount().getConstantTerm(); ++index) {
    Tensor bound = select(flatten(bounds), 0, index);
    // Clamping would hide that an element is a size which has been read before.
    std::optional<Shape> known = findIntegers(bound);
    values.push_back(known ? known->front()
                           : readIntegers(clamp(bound.to(DType::I64), -maxSize, maxSize),
                                          {-maxSize, maxSize})[0]);
  }
  return values;
}

static Tensor sliceAxis(const Tensor &data, int64_t axis, SymInt start, SymInt end, SymInt step) {
  require(ne(step, 0), "a step must not be 0");
  if ((step > 0).isTrue())
    return sliceRange(data, axis, start, end, step);
  SymInt size = data.getSize(axis), back = (step < 0).asInt(), sign = 1 - 2 * back;
  auto bound = [](SymInt value) { return min(max(value, -maxSize), maxSize); };
  auto clamp = [&](SymInt index, SymInt least) {
    index = bound(index);
    return min(max(where(index < 0, index + size, index), least), size - back);
  };
  SymInt first = clamp(start, 0), last = clamp(end, -back);
  step = bound(step);
  SymInt length = max(ceilDiv(max((last - first) * sign, 0), step * sign), 0);
  return slice(data, axis, max(first, 0), length, step);
}

static Tensor sliceAxes(const Tensor &data, const Shape &starts, const Shape &ends,
                        const std::optional<Axes> &dims, const Shape &steps) {
  Axes axes = dims.value_or(getAxisRange(starts.size()));
  require(ends.size() == starts.size() && axes.size() == starts.size() &&
              steps.size() == starts.size(),
          "expected as many ends, axes and steps as starts");
  data.getAxes(axes); // Rejects a repeated one.
  Tensor result = data;
  for (size_t index = 0; index < axes.size(); ++index)
    result = sliceAxis(result, axes[index], starts[index], ends[index], steps[index]);
  return result;
}

static Tensor sliceByAttributes(const Tensor &data, const Shape &starts, const Shape &ends,
                                const std::optional<Axes> &dims) {
  return sliceAxes(data, starts, ends, dims, Shape(starts.size(), 1));
}

static Tensor sliceOp(const Tensor &data, const Tensor &starts, const Tensor &ends,
                      const std::optional<Axes> &dims, const OptionalTensor &steps) {
  Shape first = readBounds(starts);
  return sliceAxes(data, first, readBounds(ends), dims,
                   steps ? readBounds(*steps) : Shape(first.size(), 1));
}

/// The `count` elements that `mode` puts along an axis from the place `start` on.
static Tensor getBorder(const Tensor &data, int64_t axis, SymInt start, SymInt count,
                        std::string_view mode) {
  SymInt size = data.getSize(axis);
  require(size > 0 || eq(count, 0), "axis {} is empty, so it has no {} to pad with", axis, mode);
  Tensor index = iota(count) + start;
  if (mode == "edge") {
    index = clamp(index, 0, size - 1);
  } else if (mode == "wrap") {
    index = aten("remainder.Scalar", index, size);
  } else {
    index = aten("remainder.Scalar", index, max(2 * size - 2, 1));
    index = size - 1 - abs(size - 1 - index);
  }
  return moveAxis(gather(moveAxis(data, axis, 0), {index}), 0, axis);
}

static Tensor padAxes(const Tensor &data, const Shape &pads, const Operand &value,
                      const std::optional<Axes> &dims, const std::string &mode) {
  require(mode == "constant" || mode == "reflect" || mode == "edge" || mode == "wrap",
          "expected the mode constant, reflect, edge or wrap, got '{}'", mode);
  Axes axes = dims.value_or(getAxisRange(data.getRank()));
  require(pads.size() == 2 * data.getAxes(axes).size(), "the pads {} do not fit {}", pads, data);
  Shape before(data.getRank(), 0), after = before, sizes = data.getSizes();
  Tensor result = data;
  for (size_t index = 0; index < axes.size(); ++index) {
    int64_t axis = data.getAxis(axes[index]);
    SymInt first = pads[index], last = pads[index + axes.size()];
    SymInt size = sizes[axis], kept = size + min(first, 0) + min(last, 0);
    sizes[axis] = first + size + last;
    require(min(first, last) >= -maxSize && max(first, last) <= maxSize &&
                (mode == "constant" ? sizes[axis] : kept) >= 0,
            "the pads {} do not fit {}", pads, data);
    // One side may cut off more than there is, and so some of the other side's padding.
    kept = max(kept, 0);
    result = slice(result, axis, min(max(-first, 0), size), kept);
    before[axis] = (last >= 0).isTrue() ? max(first, 0) : min(max(first, 0), max(sizes[axis], 0));
    after[axis] = sizes[axis] - before[axis] - kept;
  }
  if (mode == "constant")
    result = pad(result, before, after, value);
  for (int64_t axis = 0; axis < data.getRank(); ++axis)
    if (mode != "constant" && (before[axis] != 0 || after[axis] != 0))
      result = concatenate({getBorder(result, axis, -before[axis], before[axis], mode), result,
                            getBorder(result, axis, result.getSize(axis), after[axis], mode)},
                           axis);
  return result;
}

static Tensor padByAttributes(const Tensor &data, const Shape &pads, double value,
                              const std::string &mode) {
  return padAxes(data, pads, value, std::nullopt, mode);
}

static Tensor padOp(const Tensor &data, const Shape &pads, const OptionalTensor &value,
                    const std::optional<Axes> &dims, const std::string &mode) {
  // Some exporters give an empty tensor for a value that is left out.
  bool hasValue = value && value->getElementCount() != 0;
  return padAxes(data, pads, hasValue ? Operand(getScalar(*value, "constant_value")) : Operand(0),
                 dims, mode);
}

template <>
void registerFamily<"Shapes">(Registry &ops) {
  ops.add(1,
          "Constant(*, Tensor? value, Tensor? sparse_value, float? value_float, float[]? "
          "value_floats, int? value_int, SymInt[]? value_ints)",
          constant);
  ops.add(9, "ConstantOfShape(Tensor input, *, Tensor? value)", constantOfShape);
  ops.add(1, "Identity(t input)", [](const Value &input) { return input; });
  ops.add(1, "Shape(Tensor data, *, int start=0, int? end)", shape);
  ops.add(1, "Size(Tensor data)",
          [](const Tensor &data) { return Tensor::fromInteger(data.getElementCount()); });
  ops.add(11, "Range(Tensor start, Tensor limit, Tensor delta, *, ScalarType stash_type=1)", range);
  ops.add(5, "Reshape(Tensor data, Tensor shape, *, bool allowzero=0)", reshapeOp);
  ops.add(1, "Flatten(Tensor input, *, int axis=1)", flattenOp);
  ops.add(1, "Squeeze(Tensor data, *, int[]? axes)", squeezeOp);
  ops.add(13, "Squeeze(Tensor data, Axis[]? axes)", squeezeOp);
  ops.add(1, "Unsqueeze(Tensor data, *, SymInt[] axes)", unsqueezeOp);
  ops.add(13, "Unsqueeze(Tensor data, SymInt[] axes)", unsqueezeOp);
  ops.add(1, "Transpose(Tensor data, *, int[]? perm)", transposeOp);
  ops.add(8, "Expand(Tensor input, Tensor shape)", expand);
  ops.add(6, "Tile(Tensor input, Tensor repeats)", tile);
  ops.add(4, "Concat(Tensor... inputs, *, int axis)", concatOp);
  ops.add(2, "Split(Tensor input, *, SymInt[]? split, int axis=0) -> Tensor...", splitInto);
  ops.add(13, "Split(Tensor input, SymInt[]? split, *, int axis=0, int? num_outputs) -> Tensor...",
          split);
  ops.add(1, "Slice(Tensor data, *, SymInt[] starts, SymInt[] ends, int[]? axes)",
          sliceByAttributes);
  ops.add(10, "Slice(Tensor data, Tensor starts, Tensor ends, Axis[]? axes, Tensor? steps)",
          sliceOp);
  ops.add(2, "Pad(Tensor data, *, SymInt[] pads, float value=0.0, str mode=\"constant\")",
          padByAttributes);
  ops.add(11,
          "Pad(Tensor data, SymInt[] pads, Tensor? constant_value, Axis[]? axes, *, str "
          "mode=\"constant\")",
          padOp);
}

} // namespace rushlight::ops::onnx
