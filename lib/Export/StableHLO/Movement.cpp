/// The part of StableHLOBuilder that moves elements. IREE cannot compile `dynamic_reshape`,
/// `dynamic_pad` or `dynamic_gather`, nor `dynamic_update_slice` on unknown sizes, so those are
/// spelled with gathers and concatenations, which every consumer takes.
#include "StableHLOBuilder.h"

#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::exporter;

std::optional<llvm::SmallVector<int64_t>> exporter::findAxes(llvm::ArrayRef<SymInt> from,
                                                             llvm::ArrayRef<SymInt> to) {
  llvm::SmallVector<int64_t> axes;
  for (auto [axis, size] : llvm::enumerate(to))
    if (axes.size() < from.size() && from[axes.size()] == size)
      axes.push_back(int64_t(axis));
    else if (size != 1)
      return std::nullopt;
  return axes.size() == from.size() ? std::optional(axes) : std::nullopt;
}

//===--- Sources ------------------------------------------------------------------------------===//

auto StableHLOBuilder::fill(TensorType type, uint64_t bits) -> Tensor {
  if (areConstant(type.getSizes()))
    return {makeLiteral(repeatElement(type, bits), type)->getResult(0), type};
  return broadcast(makeScalar(type.getDType(), bits), type.getShape(), {});
}

auto StableHLOBuilder::iota(const Shape &sizes, int64_t axis) -> Tensor {
  auto type = TensorType::get(builder.getContext(), sizes, DType::I64);
  mlir::NamedAttribute along("iota_dimension", builder.getI64IntegerAttr(axis));
  return areConstant(sizes) ? makeTensor("iota", type, {}, along)
                            : makeTensor("dynamic_iota", type, makeVector(sizes), along);
}

auto StableHLOBuilder::combine(llvm::StringRef name, Tensor lhs, SymInt rhs) -> Tensor {
  Tensor repeated = broadcast({evaluate(rhs), lhs.type.with(Shape())}, lhs.type.getShape(), {});
  return {apply(name, {lhs.value, repeated.value}), lhs.type};
}

auto StableHLOBuilder::getPositions(const Shape &sizes, SymInt offset, const Shape &strides)
    -> Tensor {
  Tensor sum{{}, TensorType::get(builder.getContext(), sizes, DType::I64)};
  for (auto [axis, size, stride] : llvm::enumerate(sizes, strides)) {
    if (size == 1 || stride == 0)
      continue;
    Tensor indices = iota(sizes, int64_t(axis));
    Value steps = stride == 1 ? indices : combine("multiply", indices, stride);
    sum.value = sum.value ? apply("add", {sum.value, steps}) : steps;
  }
  if (!sum.value)
    sum = fill(sum.type, 0);
  return offset == 0 ? sum : combine("add", sum, offset);
}

//===--- Views --------------------------------------------------------------------------------===//

auto StableHLOBuilder::broadcast(Tensor input, const Shape &sizes, llvm::ArrayRef<int64_t> axes)
    -> Tensor {
  TensorType type = input.type.with(sizes);
  if (type == input.type)
    return input;
  mlir::NamedAttribute places("broadcast_dimensions", getArray(axes));
  if (areConstant(sizes))
    return makeTensor("broadcast_in_dim", type, input.value, places);
  Axes repeated, kept;
  for (auto [axis, place] : llvm::enumerate(axes))
    (input.getSize(axis) == sizes[place] ? kept : repeated).push_back(int64_t(axis));
  return makeTensor("dynamic_broadcast_in_dim", type, {input.value, makeVector(sizes)},
                    {places,
                     {"known_expanding_dimensions", getArray(repeated)},
                     {"known_nonexpanding_dimensions", getArray(kept)}});
}

auto StableHLOBuilder::reshape(Tensor input, const Shape &sizes) -> Tensor {
  if (input.type.getShape() == sizes)
    return input;
  if (areConstant(sizes) && areConstant(input.type.getSizes()))
    return makeTensor("reshape", input.type.with(sizes), input.value);
  if (std::optional<Axes> axes = findAxes(input.type.getSizes(), sizes))
    return broadcast(input, sizes, *axes);
  return reshapeByGathering(input, sizes);
}

/// The last axes move whole, as far as they stay as they are and have known sizes.
auto StableHLOBuilder::reshapeByGathering(Tensor input, const Shape &sizes) -> Tensor {
  Shape from = input.type.getShape(), to = sizes;
  while (from.size() > 1 && !to.empty() && from.back() == to.back() && to.back().isConstant()) {
    from.pop_back();
    to.pop_back();
  }
  llvm::SmallVector<Tensor> indices;
  auto [sources, results] = groupAxes(from, to);
  for (auto [source, result] : llvm::zip_equal(sources, results)) {
    Shape strides(to.size(), 0);
    for (SymInt stride = 1; int64_t axis : llvm::reverse(result))
      strides[axis] = std::exchange(stride, stride * to[axis]);
    indices.append(splitPositions(getPositions(to, 0, strides),
                                  llvm::ArrayRef(from).slice(source.front(), source.size())));
  }
  return gather(input, indices);
}

auto StableHLOBuilder::permute(Tensor input, llvm::ArrayRef<int64_t> order) -> Tensor {
  if (llvm::is_sorted(order))
    return input;
  auto sizes = llvm::map_to_vector(order, [&](int64_t axis) { return input.getSize(axis); });
  return makeTensor("transpose", input.type.with(sizes), input.value,
                    {{"permutation", getArray(order)}});
}

auto StableHLOBuilder::reverse(Tensor input, llvm::ArrayRef<int64_t> axes) -> Tensor {
  if (axes.empty())
    return input;
  return makeTensor("reverse", input.type, input.value, {{"dimensions", getArray(axes)}});
}

auto StableHLOBuilder::slice(Tensor input, const Shape &starts, const Shape &sizes,
                             const Shape &steps) -> Tensor {
  TensorType type = input.type.with(sizes);
  Shape zeros(sizes.size(), 0), ones(sizes.size(), 1), limits;
  if (type == input.type && starts == zeros && steps == ones)
    return input;
  for (auto [start, size, step] : llvm::zip(starts, sizes, steps))
    limits.push_back(start + (step == 1 ? size : max((size - 1) * step + 1, 0)));
  if (areConstant(starts) && areConstant(sizes) && areConstant(steps))
    return makeTensor("slice", type, input.value,
                      {{"start_indices", getArray(starts)},
                       {"limit_indices", getArray(limits)},
                       {"strides", getArray(steps)}});
  if (!areConstant(sizes) || steps != ones) {
    // From such a sum XLA learns the sizes, even where the starts depend on data.
    Value first = makeVector(starts);
    Value end = steps == ones && !areConstant(starts) ? apply("add", {first, makeVector(sizes)})
                                                      : makeVector(limits);
    return makeTensor("real_dynamic_slice", type, {input.value, first, end, makeVector(steps)});
  }
  Values operands{input.value};
  for (SymInt start : starts)
    operands.push_back(evaluate(start));
  return makeTensor("dynamic_slice", type, operands, {{"slice_sizes", getArray(sizes)}});
}

auto StableHLOBuilder::slice(Tensor input, size_t axis, SymInt start, SymInt count) -> Tensor {
  Shape sizes = input.type.getShape(), starts(sizes.size(), 0);
  sizes[axis] = count;
  starts[axis] = start;
  return slice(input, starts, sizes, Shape(sizes.size(), 1));
}

//===--- Joins --------------------------------------------------------------------------------===//

auto StableHLOBuilder::concatenate(llvm::ArrayRef<Tensor> parts, int64_t axis) -> Tensor {
  Shape sizes = parts.front().type.getShape();
  sizes[axis] = 0;
  Values operands;
  for (Tensor part : parts) {
    sizes[axis] = sizes[axis] + part.getSize(axis);
    if (part.getSize(axis) != 0)
      operands.push_back(part);
  }
  TensorType type = parts.front().type.with(sizes);
  if (operands.size() == 1)
    return {operands.front(), type};
  return makeTensor("concatenate", type, operands,
                    {{"dimension", builder.getI64IntegerAttr(axis)}});
}

auto StableHLOBuilder::pad(Tensor input, Tensor element, const Shape &before, const Shape &after)
    -> Tensor {
  Shape sizes = input.type.getShape();
  if (areConstant(before) && areConstant(after)) {
    for (auto [size, low, high] : llvm::zip(sizes, before, after))
      size = low + size + high;
    if (sizes == input.type.getShape())
      return input;
    return makeTensor("pad", input.type.with(sizes), {input.value, element.value},
                      {{"edge_padding_low", getArray(before)},
                       {"edge_padding_high", getArray(after)},
                       {"interior_padding", getArray(Shape(sizes.size(), 0))}});
  }
  for (int64_t axis = 0; axis < input.getRank(); ++axis) {
    auto makeBorder = [&](SymInt width) {
      Shape border = input.type.getShape();
      border[axis] = width;
      return broadcast(element, border, {});
    };
    input = concatenate({makeBorder(before[axis]), input, makeBorder(after[axis])}, axis);
  }
  return input;
}

auto StableHLOBuilder::insert(Tensor target, Tensor update, const Shape &starts) -> Tensor {
  if (target.type == update.type)
    return update;
  if (areConstant(target.type.getSizes()) && areConstant(update.type.getSizes())) {
    Values operands{target.value, update.value};
    for (SymInt start : starts)
      operands.push_back(evaluate(start));
    return makeTensor("dynamic_update_slice", target.type, operands);
  }
  int64_t axis = 0;
  while (target.getSize(axis) == update.getSize(axis))
    ++axis;
  SymInt start = starts[axis], end = start + update.getSize(axis);
  Tensor middle = insert(slice(target, axis, start, end - start), update, starts);
  return concatenate(
      {slice(target, axis, 0, start), middle, slice(target, axis, end, target.getSize(axis) - end)},
      axis);
}

//===--- Gathers ------------------------------------------------------------------------------===//

auto StableHLOBuilder::stackIndices(llvm::ArrayRef<Tensor> indices) -> Tensor {
  if (indices.size() == 1)
    return indices.front();
  Shape column = indices.front().type.getShape();
  int64_t rank = indices.front().getRank();
  column.emplace_back(1);
  return concatenate(
      llvm::map_to_vector(indices, [&](Tensor index) { return reshape(index, column); }), rank);
}

auto StableHLOBuilder::gather(Tensor input, llvm::ArrayRef<Tensor> indices) -> Tensor {
  Shape leading = indices.front().type.getShape();
  auto count = int64_t(indices.size()), rank = int64_t(leading.size());
  llvm::ArrayRef<SymInt> rest = input.type.getSizes().drop_front(count);
  // The sizes of a slice are constants, so an axis of unknown size gets indices too.
  if (!areConstant(rest)) {
    leading.push_back(rest.front());
    auto spread = llvm::map_to_vector(
        indices, [&](Tensor index) { return broadcast(index, leading, listAxes(0, rank)); });
    spread.push_back(iota(leading, rank));
    return gather(input, spread);
  }
  Shape sizes = leading, window(count, 1);
  llvm::append_range(sizes, rest);
  llvm::append_range(window, rest);
  // Any index would have failed its check.
  if (input.type.getElementCount() == 0)
    return fill(input.type.with(sizes), 0);
  std::string numbers =
      format("gather<offset_dims = {0}, collapsed_slice_dims = {1}, start_index_map = {1}, "
             "index_vector_dim = {2}>",
             spellList(listAxes(rank, int64_t(sizes.size()))), spellList(listAxes(0, count)), rank);
  return makeTensor(
      "gather", input.type.with(sizes), {input.value, stackIndices(indices).value},
      {{"dimension_numbers", spellAttribute(numbers)}, {"slice_sizes", getArray(window)}});
}

/// The indices that row-major positions have in a tensor of these sizes.
auto StableHLOBuilder::splitPositions(Tensor positions, llvm::ArrayRef<SymInt> sizes)
    -> llvm::SmallVector<Tensor> {
  llvm::SmallVector<Tensor> indices;
  for (SymInt size : llvm::reverse(sizes.drop_front())) {
    indices.push_back(size == 1 ? fill(positions.type, 0) : combine("remainder", positions, size));
    if (size != 1)
      positions = combine("divide", positions, size);
  }
  indices.push_back(positions);
  std::ranges::reverse(indices);
  return indices;
}

auto StableHLOBuilder::take(Tensor input, Tensor positions) -> Tensor {
  if (areConstant(input.type.getSizes()))
    input = reshape(input, {input.type.getElementCount()});
  return gather(input, splitPositions(positions, input.type.getSizes()));
}
