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

static Tensor rotateByQuarters(const Tensor &self, int64_t turns, const Axes &dims) {
  require(dims.size() == 2 && self.getAxes(dims).size() == 2, "expected two dimensions of {}",
          self);
  turns &= 3;
  if (turns % 2 == 0)
    return turns == 0 ? self : flip(self, dims);
  Tensor flipped = flip(self, {dims[turns == 1 ? 1 : 0]}).copy();
  Tensor result = transpose(flipped, dims[0], dims[1]);
  return result.copy(result.getLayout().strides);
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

static Tensor diagonalScatter(const Tensor &self, const Tensor &source, SymInt offset, int64_t dim1,
                              int64_t dim2) {
  return replacePart(self, source,
                     [&](const Tensor &copy) { return diagonal(copy, offset, dim1, dim2); });
}

static Tensor diagonalBackward(const Tensor &grad, const Shape &sizes, SymInt offset, int64_t dim1,
                               int64_t dim2) {
  return diagonalScatter(getZeroGradient(grad, sizes), grad, offset, dim1, dim2);
}

static Tensor embedDiagonal(const Tensor &self, SymInt offset, int64_t dim1, int64_t dim2) {
  SymInt side = self.getSize(-1) + max(offset, -offset);
  Shape sizes = getSizeRange(self, 0, self.getRank() - 1);
  for (int64_t axis : unsqueeze(self, 0).getAxes({dim1, dim2}))
    sizes.insert(sizes.begin() + axis, side);
  return diagonalBackward(self, sizes, offset, dim1, dim2);
}

static Tensor diag(const Tensor &self, SymInt offset) {
  require(self.getRank() == 1 || self.getRank() == 2, "expected a vector or a matrix, got {}",
          self);
  return self.getRank() == 1 ? embedDiagonal(self, offset, 0, 1) : diagonal(self, offset, 0, 1);
}

/// The sizes and strides count in a copy of the whole storage, as they do for `as_strided`.
static Tensor asStridedScatter(const Tensor &self, const Tensor &source, const Shape &sizes,
                               const Shape &strides, std::optional<SymInt> offset) {
  Tensor base = self.getBase();
  requireSameDType(self, base);
  Tensor storage = base.copy(base.getLayout().strides);
  Layout own = self.revealLayout(/*withPlace=*/true);
  asStrided(storage, sizes, {strides, offset.value_or(own.offset)})
      .write(matchSizes(source, sizes, "the source").to(self.getDType()));
  return asStrided(storage, self.getSizes(), own);
}

static Tensor unfoldBackward(const Tensor &grad, const Shape &sizes, int64_t dim, SymInt window,
                             SymInt step) {
  requireValidSizes(sizes);
  Tensor places = unfold(reshape(iota(product(sizes)), sizes), dim, window, step);
  requireRank(grad, places.getRank(), "the gradient");
  Tensor zeros = getZeroGradient(grad, {product(sizes)});
  return reshape(scatter(Combiner::Sum, zeros, grad, {places}), sizes);
}

/// Splits the last three axes into `parts`, reorders those, and joins them into `joined`.
static Tensor regroupImage(const Tensor &self, const Shape &parts, const Axes &order,
                           const Shape &joined) {
  Shape leading = getSizeRange(self, 0, self.getAxis(-3));
  requireValidSizes(concat(leading, parts));
  return reshape(permute(reshape(self, concat({product(leading)}, parts)), order),
                 concat(leading, joined));
}

static Tensor pixelShuffle(const Tensor &self, SymInt factor) {
  SymInt channels = floorDiv(self.getSize(-3), factor * factor), height = self.getSize(-2),
         width = self.getSize(-1);
  require(factor > 0 && eq(channels * factor * factor, self.getSize(-3)),
          "the channels of {} do not form squares of side {}", self, factor);
  return regroupImage(self, {channels, factor, factor, height, width}, {0, 1, 4, 2, 5, 3},
                      {channels, height * factor, width * factor});
}

static Tensor pixelUnshuffle(const Tensor &self, SymInt factor) {
  SymInt channels = self.getSize(-3), height = floorDiv(self.getSize(-2), factor),
         width = floorDiv(self.getSize(-1), factor);
  require(factor > 0 && eq(height * factor, self.getSize(-2)) &&
              eq(width * factor, self.getSize(-1)),
          "the pixels of {} do not form squares of side {}", self, factor);
  return regroupImage(self, {channels, height, factor, width, factor}, {0, 1, 3, 5, 2, 4},
                      {channels * factor * factor, height, width});
}

static Tensor channelShuffle(const Tensor &self, SymInt groups) {
  require(self.getRank() > 2, "expected at least 3 dimensions, got {}", self);
  SymInt channels = self.getSize(1), area = product(getSizeRange(self, 2, self.getRank()));
  require(groups > 0 && eq(floorMod(channels, groups), 0), "{} channels do not form {} groups",
          channels, groups);
  return reshape(
      transpose(reshape(self, {self.getSize(0), groups, floorDiv(channels, groups), area}), 1, 2),
      self.getSizes());
}

/// Joins tensors that have first been given at least `rank` axes.
static Tensor stackAtRank(std::vector<Tensor> tensors, int64_t rank, bool isHorizontal) {
  for (Tensor &tensor : tensors)
    while (tensor.getRank() < rank)
      tensor = unsqueeze(tensor, 0);
  return cat(tensors, isHorizontal && !tensors.empty() && tensors[0].getRank() > 1);
}

static Tensor stackColumns(std::vector<Tensor> tensors) {
  for (Tensor &tensor : tensors)
    if (tensor.getRank() < 2)
      tensor = reshape(tensor, {tensor.getElementCount(), 1});
  return cat(tensors, 1);
}

static std::vector<Tensor> meshgrid(const std::vector<Tensor> &tensors,
                                    const std::string &indexing) {
  require(indexing == "ij" || indexing == "xy", "expected the indexing ij or xy, got '{}'",
          indexing);
  require(!tensors.empty(), "expected at least one tensor");
  std::vector<Tensor> grids;
  for (const Tensor &tensor : tensors) {
    require(tensor.getRank() <= 1, "expected vectors, got {}", tensor);
    requireSameDType(tensors[0], tensor);
    size_t axis = indexing == "xy" && tensors.size() > 1 && grids.size() < 2 ? 1 - grids.size()
                                                                             : grids.size();
    grids.push_back(
        reshape(tensor, withSize(Shape(tensors.size(), 1), axis, tensor.getElementCount())));
  }
  return broadcastAll(grids);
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

template <>
void ops::registerFamily<"Rearrangement">(OpRegistry &ops) {
  ops.add("aten::cat(Tensor[] tensors, int dim=0) -> Tensor", cat);
  ops.add("aten::stack(Tensor[] tensors, int dim=0) -> Tensor", stack);
  ops.add("aten::repeat(Tensor self, SymInt[] repeats) -> Tensor", repeat);
  ops.add("aten::tile(Tensor self, SymInt[] dims) -> Tensor", tile);
  ops.add("aten::repeat_interleave.self_int(Tensor self, SymInt repeats, int? dim=None, *, SymInt? "
          "output_size=None) -> Tensor",
          repeatInterleave);
  ops.addPointwise("aten::flip(Tensor self, int[] dims) -> Tensor", flip);
  ops.addPointwise("aten::flipud(Tensor self) -> Tensor",
                   [](const Tensor &self) { return flip(self, {self.getAxis(0)}); });
  ops.addPointwise("aten::fliplr(Tensor self) -> Tensor",
                   [](const Tensor &self) { return flip(self, {1}); });
  ops.add("aten::rot90(Tensor self, int k=1, int[] dims=[0, 1]) -> Tensor", rotateByQuarters);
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
  ops.add("aten::tril(Tensor self, SymInt diagonal=0) -> Tensor", tril);
  ops.add("aten::triu(Tensor self, SymInt diagonal=0) -> Tensor", triu);
  ops.add("aten::diagonal_scatter(Tensor self, Tensor src, int offset=0, int dim1=0, int dim2=1) "
          "-> Tensor",
          diagonalScatter);
  ops.add("aten::diagonal_backward(Tensor grad_output, SymInt[] input_sizes, int offset, int dim1, "
          "int dim2) -> Tensor",
          diagonalBackward);
  ops.add("aten::diag_embed(Tensor self, int offset=0, int dim1=-2, int dim2=-1) -> Tensor",
          embedDiagonal);
  ops.add("aten::diag(Tensor self, int diagonal=0) -> Tensor", diag);
  ops.add("aten::as_strided_scatter(Tensor self, Tensor src, SymInt[] size, SymInt[] stride, "
          "SymInt? storage_offset=None) -> Tensor",
          asStridedScatter);
  ops.add("aten::unfold_backward(Tensor grad_in, SymInt[] input_sizes, int dim, int size, int "
          "step) -> Tensor",
          unfoldBackward);
  ops.add("aten::pixel_shuffle(Tensor self, int upscale_factor) -> Tensor", pixelShuffle);
  ops.add("aten::pixel_unshuffle(Tensor self, int downscale_factor) -> Tensor", pixelUnshuffle);
  ops.add("aten::channel_shuffle(Tensor self, SymInt groups) -> Tensor", channelShuffle);
  ops.add("aten::hstack(Tensor[] tensors) -> Tensor",
          [](const std::vector<Tensor> &tensors) { return stackAtRank(tensors, 1, true); });
  ops.add("aten::column_stack(Tensor[] tensors) -> Tensor", stackColumns);
  ops.add("aten::vstack(Tensor[] tensors) -> Tensor",
          [](const std::vector<Tensor> &tensors) { return stackAtRank(tensors, 2, false); });
  // PyTorch's schemas do not say so, but these return views.
  ops.add("aten::meshgrid.indexing(Tensor(a)[] tensors, *, str indexing) -> Tensor(a)[]", meshgrid);
  ops.add("aten::meshgrid(Tensor(a)[] tensors) -> Tensor(a)[]",
          [](const std::vector<Tensor> &tensors) { return meshgrid(tensors, "ij"); });
  ops.add("aten::broadcast_tensors(Tensor(a)[] tensors) -> Tensor(a)[]", broadcastAll);
}
