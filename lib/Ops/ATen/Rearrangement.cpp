/// Ops that copy elements to places that sizes alone decide.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor cat(const std::vector<Tensor> &tensors, int64_t dim) {
  require(!tensors.empty(), "expected at least one tensor");
  DType dtype = getPromotedType(tensors);
  std::vector<Tensor> parts;
  for (const Tensor &tensor : tensors)
    if (tensor.getSizes() != Shape{0}) // PyTorch skips these, whatever the rank of the others.
      parts.push_back(tensor.to(dtype));
  return parts.empty() ? full({0}, 0, dtype) : concatenate(parts, parts[0].getAxis(dim)).copy();
}

static Tensor stack(const std::vector<Tensor> &tensors, int64_t dim) {
  std::vector<Tensor> parts;
  for (const Tensor &tensor : tensors)
    parts.push_back(unsqueeze(tensor, dim));
  return cat(parts, dim);
}

static Tensor repeat(const Tensor &self, const Shape &repeats) {
  require(repeats.size() >= self.getRank(), "{} needs more repeats than {}", self, repeats);
  Shape own = concat(Shape(repeats.size() - self.getRank(), 1), self.getSizes());
  Shape spaced, repeated, merged;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    spaced.insert(spaced.end(), {1, own[axis]});
    repeated.insert(repeated.end(), {repeats[axis], own[axis]});
    merged.push_back(repeats[axis] * own[axis]);
  }
  requireValidSizes(repeated);
  return reshape(broadcastTo(reshape(self, spaced), repeated), merged);
}

static Tensor tile(const Tensor &self, const Shape &repeats) {
  int64_t missing = std::max<int64_t>(self.getRank() - int64_t(repeats.size()), 0);
  return repeat(self, concat(Shape(missing, 1), repeats));
}

static Tensor repeatInterleave(const Tensor &self, SymInt repeats, std::optional<int64_t> dim,
                               std::optional<SymInt> /*outputSize*/) {
  Tensor x = dim ? self : flatten(self);
  int64_t axis = x.getAxis(dim.value_or(0));
  Tensor spaced = unsqueeze(x, axis + 1);
  Shape repeated = withSize(spaced.getSizes(), axis + 1, repeats);
  requireValidSizes(repeated);
  return reshape(broadcastTo(spaced, repeated),
                 withSize(x.getSizes(), axis, x.getSize(axis) * repeats));
}

static Tensor flip(const Tensor &self, const Axes &dims) {
  Tensor result = self;
  for (int64_t axis : self.getAxes(dims))
    result = slice(result, axis, self.getSize(axis) - 1, self.getSize(axis), -1);
  return result;
}

static Tensor roll(const Tensor &self, const Shape &shifts, const Axes &dims) {
  if (dims.empty() && shifts.size() == 1)
    return reshape(roll(flatten(self), shifts, {0}), self.getSizes());
  require(!shifts.empty() && shifts.size() == dims.size(), "expected one shift for each dimension");
  Tensor result = self;
  for (size_t index = 0; index < dims.size(); ++index) {
    int64_t axis = self.getAxis(dims[index]);
    SymInt size = self.getSize(axis), shift = min(floorMod(shifts[index], max(size, 1)), size);
    result = concatenate(
        {slice(result, axis, size - shift, shift), slice(result, axis, 0, size - shift)}, axis);
  }
  return result;
}

/// A copy of `self`, in which the view that `choose` takes has been replaced.
template <typename Choose>
static Tensor replacePart(const Tensor &self, const Tensor &source, Choose choose) {
  Tensor result = self.copy(getStridesOfCopy(self, MemoryFormat::Preserve)), part = choose(result);
  part.write(matchSizes(source, part.getSizes(), "the source").to(self.getDType()));
  return result;
}

static Tensor sliceScatter(const Tensor &self, const Tensor &source, int64_t dim,
                           std::optional<SymInt> start, std::optional<SymInt> end, SymInt step) {
  return replacePart(self, source,
                     [&](const Tensor &copy) { return sliceRange(copy, dim, start, end, step); });
}

static Tensor selectScatter(const Tensor &self, const Tensor &source, int64_t dim, SymInt index) {
  return replacePart(self, source, [&](const Tensor &copy) { return select(copy, dim, index); });
}

static Tensor getZeroGradient(const Tensor &grad, const Shape &sizes) {
  requireValidSizes(sizes);
  return full(sizes, 0, grad.getDType());
}

static Tensor sliceBackward(const Tensor &grad, const Shape &sizes, int64_t dim, SymInt start,
                            SymInt end, SymInt step) {
  return sliceScatter(getZeroGradient(grad, sizes), grad, dim, start, end, step);
}

static Tensor selectBackward(const Tensor &grad, const Shape &sizes, int64_t dim, SymInt index) {
  return selectScatter(getZeroGradient(grad, sizes), grad, dim, index);
}

static Tensor constantPad(const Tensor &self, const Shape &pads, const Operand &value) {
  require(pads.size() % 2 == 0 && pads.size() <= 2 * self.getRank(),
          "the padding {} does not fit {}", pads, self);
  Tensor kept = self;
  Shape sizes = self.getSizes(), starts(sizes.size(), 0);
  for (size_t index = 0; index < pads.size(); index += 2) {
    int64_t axis = self.getRank() - 1 - index / 2;
    SymInt before = pads[index], after = pads[index + 1]; // A negative one cuts elements off.
    SymInt length = sizes[axis] + min(before, 0) + min(after, 0);
    require(length >= 0 && min(before, after) >= -maxSize && max(before, after) <= maxSize,
            "the padding {} does not fit {}", pads, self);
    kept = slice(kept, axis, max(-before, 0), length);
    starts[axis] = max(before, 0);
    sizes[axis] = sizes[axis] + before + after;
  }
  requireValidSizes(sizes);
  Node background = full(sizes, value, self.getDType()).read();
  return Tensor::fromNode(
      getGraph().insert(background, kept.read(), starts, Shape(sizes.size(), 1)));
}

static Tensor pad(const Tensor &self, const Shape &pads, const std::string &mode,
                  const std::optional<Operand> &value) {
  require(mode == "constant", "padding in mode '{}' is not supported", mode);
  return constantPad(self, pads, value.value_or(0));
}

/// How far each element lies above the main diagonal of its matrix.
static Tensor getDiagonalIndex(const Tensor &self) {
  require(self.getRank() >= 2, "expected at least 2 dimensions, got {}", self);
  Shape matrix{self.getSize(-2), self.getSize(-1)};
  return getIndexAlong(matrix, 1) - getIndexAlong(matrix, 0);
}

static Tensor tril(const Tensor &self, SymInt diagonal) {
  return where(getDiagonalIndex(self) <= diagonal, self, SymBool(false));
}

static Tensor triu(const Tensor &self, SymInt diagonal) {
  return where(getDiagonalIndex(self) >= diagonal, self, SymBool(false));
}

void ops::registerRearrangementOps(OpRegistry &ops) {
  ops.add("aten::cat(Tensor[] tensors, int dim=0) -> Tensor", cat);
  ops.add("aten::stack(Tensor[] tensors, int dim=0) -> Tensor", stack);
  ops.add("aten::repeat(Tensor self, SymInt[] repeats) -> Tensor", repeat);
  ops.add("aten::tile(Tensor self, SymInt[] dims) -> Tensor", tile);
  ops.add("aten::repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? "
          "output_size=None) -> Tensor",
          repeatInterleave);
  ops.addPointwise("aten::flip(Tensor self, int[] dims) -> Tensor", flip);
  ops.add("aten::roll(Tensor self, SymInt[1] shifts, int[1] dims=[]) -> Tensor", roll);
  ops.add("aten::slice_scatter(Tensor self, Tensor src, int dim=0, SymInt? start=None, SymInt? "
          "end=None, SymInt step=1) -> Tensor",
          sliceScatter);
  ops.add("aten::select_scatter(Tensor self, Tensor src, int dim, SymInt index) -> Tensor",
          selectScatter);
  ops.add("aten::slice_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt start, "
          "SymInt end, SymInt step) -> Tensor",
          sliceBackward);
  ops.add("aten::select_backward(Tensor grad_output, SymInt[] input_sizes, int dim, SymInt index) "
          "-> Tensor",
          selectBackward);
  ops.add("aten::constant_pad_nd(Tensor self, SymInt[] pad, Scalar value=0) -> Tensor",
          constantPad);
  ops.add(
      "aten::pad(Tensor self, SymInt[] pad, str mode=\"constant\", float? value=None) -> Tensor",
      pad);
  ops.add("aten::tril(Tensor self, SymInt diagonal=0) -> Tensor", tril);
  ops.add("aten::triu(Tensor self, SymInt diagonal=0) -> Tensor", triu);
}
