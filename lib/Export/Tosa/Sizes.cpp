/// The part of TosaBuilder that moves elements, whatever their sizes are.
#include "Common/SourceOps.h"
#include "Rewriter.h"
#include "TosaBuilder.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::exporter;
using namespace rushlight::exporter::tosa;
using sym::Atom;

/// In a reshape or a slice, it stands for the size that is left.
static constexpr int64_t inferred = -1;

void TosaBuilder::noteAxes(const Tensor &tensor) {
  for (auto [number, size] : llvm::enumerate(tensor.type.getSizes()))
    if (!size.isConstant() && !findAxis([&](SymInt other) { return other == size; }))
      axes.push_back({tensor, number});
}

const TosaBuilder::Axis *TosaBuilder::findAxis(llvm::function_ref<bool(SymInt)> test) const {
  auto found = llvm::find_if(axes, [&](const Axis &axis) {
    Value value = axis.tensor.value;
    return test(axis.getSize()) &&
           value.getParentRegion()->isAncestor(builder.getBlock()->getParent());
  });
  return found == axes.end() ? nullptr : &*found;
}

/// The constants for which `value` is `slope * unit + offset`, with a positive slope.
static std::optional<std::pair<int64_t, int64_t>> findLine(SymInt value, SymInt unit) {
  auto getLeading = [](SymInt sum) { return sum.getTerms()->terms.front().coefficient; };
  int64_t slope = getLeading(value) / getLeading(unit);
  std::optional<int64_t> offset = (value - slope * unit).getConstant();
  return slope > 0 && offset ? std::optional(std::pair(slope, *offset)) : std::nullopt;
}

//===--- Shapes -------------------------------------------------------------------------------===//

Type TosaBuilder::getShapeType(size_t rank) {
  return mlir::OpaqueType::get(builder.getStringAttr("tosa"), format("shape<{}>", rank));
}

Value TosaBuilder::makeShape(llvm::ArrayRef<SymInt> sizes) {
  if (auto known = getConstants(sizes))
    return emit("const_shape", getShapeType(sizes.size()), {},
                {{"values", builder.getIndexTensorAttr(*known)}});
  Values dimensions = llvm::map_to_vector(sizes, [&](SymInt size) { return makeDimension(size); });
  return sizes.size() == 1 ? dimensions.front()
                           : emit("concat_shape", getShapeType(sizes.size()), dimensions);
}

struct TosaBuilder::ShapeAlgebra {
  Value join(llvm::StringRef name, Value lhs, Value rhs) {
    return owner.emit(name, lhs.getType(), {lhs, rhs});
  }
  Value constant(int64_t value) { return owner.makeShape(SymInt(value)); }
  Value add(Value lhs, Value rhs) { return join("add_shape", lhs, rhs); }
  Value multiply(Value lhs, Value rhs) { return join("mul_shape", lhs, rhs); }
  Value atom(const Atom *atom) { return owner.makeDimension(sym::fromAtom(atom)); }

  TosaBuilder &owner;
};

Value TosaBuilder::makeDimension(SymInt size) {
  ShapeAlgebra algebra{*this};
  auto measure = [&](const Axis &axis) {
    // MLIR 22 does not validate a `dim` of the types that need a further extension.
    Tensor plain =
        cast(axis.tensor, isIntegerOrBool(axis.tensor.getDType()) ? DType::I32 : DType::F32);
    return emit("dim", getShapeType(1), plain.value,
                {{"axis", builder.getI32IntegerAttr(int32_t(axis.number))}});
  };
  if (const Axis *axis = findAxis([&](SymInt other) { return other == size; }))
    return measure(*axis);
  const Atom *atom = sym::getAtom(size);
  if (!atom)
    return sym::fold(size, algebra);
  if (atom->kind == Atom::Symbol) {
    const Axis *axis = findAxis([&](SymInt other) { return findLine(other, size).has_value(); });
    auto line = axis ? findLine(axis->getSize(), size) : std::nullopt;
    if (!line)
      refuse(location, "a size depends on the values of the inputs, and in TOSA it may depend only "
                       "on their sizes");
    Value multiple = algebra.add(measure(*axis), algebra.constant(-line->second));
    return algebra.join("div_floor_shape", multiple, algebra.constant(line->first));
  }
  Value lhs = makeDimension(atom->lhs), one = algebra.constant(1);
  if (atom->kind < Atom::IsNonNegative)
    return algebra.join(atom->kind == Atom::FloorDiv ? "div_floor_shape"
                        : atom->kind == Atom::Min    ? "min_shape"
                                                     : "max_shape",
                        lhs, makeDimension(atom->rhs));
  // A condition holds if what must not be negative is not.
  if (atom->kind == Atom::IsZero)
    lhs = algebra.join("min_shape", lhs, makeDimension(-atom->lhs));
  Value raised = algebra.join("max_shape", algebra.add(lhs, one), algebra.constant(0));
  return algebra.join("min_shape", raised, one);
}

//===--- Moves --------------------------------------------------------------------------------===//

TosaBuilder::Tensor TosaBuilder::reshape(const Tensor &input, const Shape &sizes) {
  if (sizes == input.getShape())
    return input;
  Shape spelled = sizes;
  auto isSymbolic = std::not_fn(std::mem_fn(&SymInt::isConstant));
  if (llvm::count_if(spelled, isSymbolic) == 1)
    *llvm::find_if(spelled, isSymbolic) = inferred;
  Value source = input.value;
  if (Operation *op = source.getDefiningOp(); op && op->getName().getStringRef() == "tosa.reshape")
    source = op->getOperand(0);
  // Two symbolic sizes may have changed places, which a builtin type would not show.
  if (source.getType() == convert(input.type.with(sizes)) && llvm::count_if(sizes, isSymbolic) < 2)
    return {source, input.type.with(sizes)};
  return makeTensor("reshape", input.type.with(sizes), {source, makeShape(spelled)});
}

TosaBuilder::Tensor TosaBuilder::reverse(const Tensor &input, size_t axis) {
  if (input.type.getSizes()[axis] == 1)
    return input;
  return makeTensor("reverse", input.type, input.value,
                    {{"axis", builder.getI32IntegerAttr(int32_t(axis))}});
}

TosaBuilder::Tensor TosaBuilder::slice(Tensor input, const Shape &starts, const Shape &sizes) {
  Shape first = starts, spelled = sizes;
  for (auto [axis, start, size] : llvm::enumerate(first, spelled)) {
    SymInt whole = input.type.getSizes()[axis], rest = whole - start - size;
    if (start.isConstant() && size.isConstant())
      continue;
    // What lies at a constant distance from the end does so from the start of the reversed axis.
    if (rest.isConstant() && (size.isConstant() || (start.isConstant() && rest != 0))) {
      SymInt kept = size.isConstant() ? size : whole - rest;
      input = reverse(slice(reverse(input, axis), axis, rest, kept), axis);
      start = size.isConstant() ? 0 : start;
      rest = 0;
    }
    if (start.isConstant() && !size.isConstant() && rest == 0)
      size = inferred;
  }
  if (sizes == input.getShape())
    return input;
  return makeTensor("slice", input.type.with(sizes),
                    {input.value, makeShape(first), makeShape(spelled)});
}

TosaBuilder::Tensor TosaBuilder::slice(const Tensor &input, size_t axis, SymInt start,
                                       SymInt size) {
  Shape sizes = input.getShape(), starts(sizes.size(), 0);
  starts[axis] = start;
  sizes[axis] = size;
  return slice(input, starts, sizes);
}

TosaBuilder::Tensor TosaBuilder::pad(const Tensor &input, const Shape &before, const Shape &after,
                                     uint64_t bits) {
  Shape sizes = input.getShape(), margins;
  for (auto [size, first, last] : llvm::zip(sizes, before, after)) {
    size = first + size + last;
    margins.insert(margins.end(), {first, last});
  }
  if (sizes == input.getShape())
    return input;
  // MLIR 22 takes only constant margins, and at level 8K only for so many axes.
  bool isConstant = getConstants(margins).has_value();
  if (isConstant && margins.size() <= maxRank)
    return makeTensor(
        "pad", input.type.with(sizes),
        {input.value, makeShape(margins), makeConstant(input.type.with({1}), bits).value});
  Tensor result = input;
  for (auto [axis, first, last] : llvm::enumerate(before, after)) {
    if (first == 0 && last == 0)
      continue;
    Shape own = result.getShape();
    if (isConstant && llvm::count_if(own, std::mem_fn(&SymInt::isConstant)) + 1 >= own.size()) {
      auto place = own.begin() + ptrdiff_t(axis);
      result =
          reshape(result, {product({own.begin(), place}), *place, product({place + 1, own.end()})});
      *place = sizes[axis];
      result = reshape(pad(result, {0, first, 0}, {0, last, 0}, bits), own);
      continue;
    }
    llvm::SmallVector<Tensor> parts{result};
    for (bool isFirst : {true, false})
      if (own[axis] = isFirst ? first : last; own[axis] != 0)
        parts.insert(isFirst ? parts.begin() : parts.end(), fill(input.type.with(own), bits));
    result = concatenate(parts, axis);
  }
  return result;
}

TosaBuilder::Tensor TosaBuilder::pad(const Tensor &input, size_t axis, SymInt before,
                                     SymInt after) {
  Shape first(input.type.getRank(), 0), last = first;
  first[axis] = before;
  last[axis] = after;
  return pad(input, first, last, 0);
}

TosaBuilder::Tensor TosaBuilder::concatenate(llvm::ArrayRef<Tensor> parts, size_t axis) {
  constexpr size_t maxParts = 64; // The limit of TOSA's level 8K.
  if (parts.size() == 1)
    return parts.front();
  if (size_t half = parts.size() / 2; parts.size() > maxParts)
    return concatenate(
        {concatenate(parts.take_front(half), axis), concatenate(parts.drop_front(half), axis)},
        axis);
  Shape sizes = parts.front().getShape();
  sizes[axis] = 0;
  Values operands;
  for (const Tensor &part : parts) {
    sizes[axis] = sizes[axis] + part.type.getSizes()[axis];
    operands.push_back(part.value);
  }
  return makeTensor("concat", parts.front().type.with(sizes), operands,
                    {{"axis", builder.getI32IntegerAttr(int32_t(axis))}});
}

TosaBuilder::Tensor TosaBuilder::tile(const Tensor &input, const Shape &multiples) {
  Shape sizes = input.getShape();
  for (auto [size, multiple] : llvm::zip(sizes, multiples))
    size = size * multiple;
  if (sizes == input.getShape())
    return input;
  return makeTensor("tile", input.type.with(sizes), {input.value, makeShape(multiples)});
}

//===--- Sizes that come from other tensors ---------------------------------------------------===//

TosaBuilder::Tensor TosaBuilder::makeMarks(const Axis &axis) {
  Shape sizes(axis.tensor.type.getRank(), 1);
  sizes[axis.number] = axis.getSize();
  Tensor line = reshape(slice(axis.tensor, Shape(sizes.size(), 0), sizes), {axis.getSize()});
  if (!isIntegerOrBool(line.getDType())) {
    line = cast(line, DType::F32);
    line = apply("equal", DType::Bool, {line, line});
  }
  line = cast(line, DType::Bool);
  return apply("logical_or", DType::Bool, {line, makeConstant(line.type.with({1}), 1)});
}

TosaBuilder::Tensor TosaBuilder::makeMarks(SymInt length) {
  const Axis *axis = findAxis([&](SymInt size) { return findLine(length, size).has_value(); });
  auto line = axis ? findLine(length, axis->getSize()) : std::nullopt;
  if (!line)
    return tile(makeConstant(getType(DType::Bool, {1}), 1), {length});
  Tensor marks = tile(makeMarks(*axis), {line->first});
  return line->second >= 0 ? pad(marks, Shape{0}, Shape{line->second}, 1)
                           : slice(marks, 0, 0, length);
}

TosaBuilder::Tensor TosaBuilder::broadcast(const Tensor &input, const Shape &sizes) {
  Shape multiples(sizes.size(), 1);
  for (auto [multiple, from, to] : llvm::zip(multiples, input.type.getSizes(), sizes))
    multiple = from != to && to.isConstant() ? to : 1;
  Tensor result = tile(input, multiples);
  for (auto [axis, size] : llvm::enumerate(sizes)) {
    if (result.type.getSizes()[axis] == size)
      continue;
    Shape line(sizes.size(), 1);
    Tensor unused = makeConstant(input.type.with(line), 0);
    line[axis] = size;
    result = apply("select", input.getDType(), {reshape(makeMarks(size), line), result, unused});
  }
  return result;
}

TosaBuilder::Tensor TosaBuilder::fill(core::TensorType type, uint64_t bits) {
  Shape known;
  llvm::append_range(known, getStaticSizes(type.getSizes(), 1));
  return broadcast(makeConstant(type.with(known), bits), type.getShape());
}

TosaBuilder::Tensor TosaBuilder::count(SymInt length) {
  core::TensorType type = getType(DType::I32, {length});
  if (length.isConstant()) {
    auto numbers = llvm::to_vector(llvm::seq<int32_t>(int32_t(length.getConstantTerm())));
    return {makeLiteral(builder.getI32TensorAttr(numbers), type)->getResult(0), type};
  }
  // Each step doubles the number of ones that an element has summed. Padding by a constant needs no
  // shape op, but without a bound on the length it would be vast.
  constexpr int64_t maxPadding = 1 << 20;
  int64_t bound = std::min<int64_t>(length.getRange().max, INT32_MAX);
  Tensor sums = cast(makeMarks(length), DType::I32);
  auto shift = [&](SymInt distance) { return slice(pad(sums, 0, distance, 0), 0, 0, length); };
  for (int64_t reach = 1; reach < bound; reach *= 2)
    sums =
        apply("add", DType::I32, {sums, shift(bound <= maxPadding ? reach : min(reach, length))});
  return shift(1);
}

Value TosaBuilder::getSize(Value tensor, int64_t axis) {
  core::TensorType type = argumentTypes.lookup(tensor);
  Tensor ones = cast(makeMarks(Axis{{tensor, type}, size_t(axis)}), DType::I32);
  Tensor sum = makeTensor("reduce_sum", ones.type.with({1}), ones.value,
                          {{"axis", builder.getI32IntegerAttr(0)}});
  return cast(reshape(sum, {}), integerType).value;
}
