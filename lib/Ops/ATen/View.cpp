/// Ops whose results share their operand's storage.
#include "rushlight/Ops/Define.h"

#include <utility>

using namespace rushlight;
using namespace rushlight::ops;

/// Replaces a size of -1 with what makes `count` elements.
static Shape inferSizes(const Shape &given, SymInt count) {
  auto unknown = std::ranges::find(given, SymInt(-1));
  Shape sizes = unknown == given.end() ? given : withSize(given, unknown - given.begin(), 1);
  requireValidSizes(sizes);
  if (unknown != given.end()) {
    require(product(sizes) > 0, "the size -1 in {} could be anything", given);
    sizes[unknown - given.begin()] = floorDiv(count, product(sizes));
  }
  require(eq(product(sizes), count), "the sizes {} do not fit {} elements", given, count);
  return sizes;
}

static Tensor view(const Tensor &self, const Shape &sizes) {
  return reshape(self, inferSizes(sizes, self.getElementCount()));
}

static Tensor viewOrCopy(const Tensor &self, const Shape &sizes) {
  if (sizes == self.getSizes())
    return self;
  return reshape(self.noteMayAlias(getReshapedStrides(self, sizes) ? self : self.copy()), sizes);
}

static Tensor reshapeOp(const Tensor &self, const Shape &sizes) {
  return viewOrCopy(self, inferSizes(sizes, self.getElementCount()));
}

static Shape replaceAxes(const Tensor &self, int64_t first, int64_t end, const Shape &sizes) {
  return concat(concat(getSizeRange(self, 0, first), sizes),
                getSizeRange(self, end, self.getRank()));
}

static Tensor flattenDims(const Tensor &self, int64_t startDim, int64_t endDim) {
  Tensor x = atLeast1D(self);
  int64_t first = x.getAxis(startDim), end = x.getAxis(endDim) + 1;
  require(first < end, "dimension {} comes after dimension {}", startDim, endDim);
  return viewOrCopy(x, replaceAxes(x, first, end, {product(getSizeRange(x, first, end))}));
}

static Tensor unflatten(const Tensor &self, int64_t dim, const Shape &sizes) {
  require(!sizes.empty(), "the sizes must not be empty");
  int64_t axis = self.getAxis(dim);
  return reshape(self, replaceAxes(self, axis, axis + 1, inferSizes(sizes, self.getSize(axis))));
}

static Tensor squeezeDims(const Tensor &self, const Axes &dims) {
  Axes axes;
  for (int64_t axis : self.getAxes(dims)) {
    SymInt size = self.getSize(axis);
    if (size == 1)
      axes.push_back(axis);
    else // The result's rank cannot wait until the program runs.
      require(ne(size, 1), "dimension {} has size 1 only at run time, so it cannot be squeezed",
              axis);
  }
  return squeeze(self, axes);
}

static Tensor permuteDims(const Tensor &self, const Axes &dims) {
  require(dims.size() == self.getRank() && self.getAxes(dims).size() == dims.size(),
          "expected {} dimensions, got {}", self.getRank(), int64_t(dims.size()));
  Axes order;
  for (int64_t dim : dims)
    order.push_back(self.getAxis(dim));
  return permute(self, order);
}

static Tensor transposeMatrix(const Tensor &self) {
  require(self.getRank() <= 2, "expected at most 2 dimensions, got {}", self);
  return transpose(self, 0, -1);
}

static Tensor reverseAxes(const Tensor &self) {
  Axes order = getAxisRange(self.getRank());
  return permute(self, {order.rbegin(), order.rend()});
}

static Tensor expand(const Tensor &self, const Shape &given) {
  Shape sizes = given;
  for (int64_t dim = -std::min<int64_t>(self.getRank(), sizes.size()); dim < 0; ++dim)
    sizes.end()[dim] = where(eq(sizes.end()[dim], -1), self.getSize(dim), sizes.end()[dim]);
  if (sizes != self.getSizes())
    requireValidSizes(sizes);
  return broadcastTo(self, sizes);
}

static Tensor broadcastInDim(const Tensor &self, const Shape &sizes, const Axes &places) {
  Shape spaced(sizes.size(), 1);
  require(places.size() == self.getRank(), "expected a place for each dimension of {}", self);
  for (int64_t axis = 0, least = 0; axis < self.getRank(); least = places[axis++] + 1) {
    require(least <= places[axis] && places[axis] < int64_t(sizes.size()),
            "expected ascending dimensions of the sizes {}", sizes);
    spaced[places[axis]] = self.getSize(axis);
  }
  return expand(reshape(self, spaced), sizes);
}

static Tensor narrow(const Tensor &self, int64_t dim, SymInt start, SymInt length) {
  SymInt size = self.getSize(dim), first = where(start < 0, start + size, start);
  require(first >= 0 && length >= 0 && first <= size && length <= size - first,
          "{} elements from index {} do not lie within dimension {} of size {}", length, start, dim,
          size);
  return slice(self, dim, first, length);
}

static Tensor narrowAtTensor(const Tensor &self, int64_t dim, const Tensor &start, SymInt length) {
  require(start.getRank() == 0 && isInteger(start.getDType()),
          "expected the start to be an integer of rank 0, got {}", start);
  std::optional<SymInt> known = start.getKnownInteger();
  return narrow(self, dim, known ? *known : readInteger(start.to(DType::I64)), length);
}

/// A third axis goes last, and the others first.
template <int Rank>
static Tensor raiseRank(Tensor self) {
  while (self.getRank() < Rank)
    self = unsqueeze(self, self.getRank() == 2 ? 2 : 0);
  return self;
}

template <int Rank>
static std::vector<Tensor> raiseRanks(std::vector<Tensor> tensors) {
  std::ranges::transform(tensors, tensors.begin(), raiseRank<Rank>);
  return tensors;
}

static std::vector<Tensor> splitWithSizes(const Tensor &self, const Shape &lengths, int64_t dim) {
  std::vector<Tensor> pieces;
  SymInt start = 0;
  for (SymInt length : lengths) {
    pieces.push_back(narrow(self, dim, start, length));
    start = start + length;
  }
  require(eq(start, self.getSize(dim)),
          "the sizes {} do not add up to {}, the size of dimension {}", lengths, self.getSize(dim),
          dim);
  return pieces;
}

static int64_t getPieceCount(SymInt count) {
  constexpr int64_t maxPieces = 1 << 20;
  require(count.isConstant(),
          "the number of pieces depends on a symbolic size, which is not supported");
  require(count <= maxPieces, "{} pieces are too many", count);
  return count.getConstantTerm();
}

/// `count` pieces of `length`, but for the last, which takes what is left.
static std::vector<Tensor> splitEvenly(const Tensor &self, SymInt count, SymInt length,
                                       int64_t dim) {
  Shape lengths(getPieceCount(count), length);
  lengths.back() = self.getSize(dim) - (count - 1) * length;
  return splitWithSizes(self, lengths, dim);
}

static std::vector<Tensor> split(const Tensor &self, SymInt length, int64_t dim) {
  SymInt size = self.getSize(dim);
  require(length > 0 || (eq(length, 0) && eq(size, 0)), "cannot split into pieces of size {}",
          length);
  return splitEvenly(self, max(ceilDiv(size, min(length, maxSize)), 1), length, dim);
}

static std::vector<Tensor> chunk(const Tensor &self, int64_t chunks, int64_t dim) {
  require(chunks > 0, "the number of chunks must be positive, got {}", chunks);
  SymInt size = self.getSize(dim), length = ceilDiv(size, std::min(chunks, maxSize));
  if (size.isConstant() && size != 0)
    return split(self, length, dim);
  require(eq(size, 0) || (chunks - 1) * length < size, "a size of {} gives fewer than {} chunks",
          size, chunks);
  return splitEvenly(self, chunks, length, dim);
}

static std::vector<Tensor> unbind(const Tensor &self, int64_t dim) {
  std::vector<Tensor> pieces;
  for (int64_t index = 0, count = getPieceCount(self.getSize(dim)); index < count; ++index)
    pieces.push_back(select(self, dim, index));
  return pieces;
}

static Tensor asStridedOp(const Tensor &self, const Shape &sizes, const Shape &strides,
                          std::optional<SymInt> offset) {
  return asStrided(self, sizes,
                   {strides, offset.value_or(self.revealLayout(/*withPlace=*/true).offset)});
}

/// The tensor's layout, counted in elements of `dtype`.
static Layout rescaleLayout(const Tensor &self, DType dtype) {
  auto rescale = [&](SymInt count) {
    return floorDiv(count * getByteSize(self.getDType()), getByteSize(dtype));
  };
  Layout layout = self.getLayout();
  std::ranges::transform(layout.strides, layout.strides.begin(), rescale);
  return {layout.strides, rescale(layout.offset)};
}

static Tensor viewDType(const Tensor &self, DType dtype) {
  Shape sizes = self.getSizes();
  Layout layout = rescaleLayout(self, dtype);
  if (int64_t from = getByteSize(self.getDType()), to = getByteSize(dtype); from != to) {
    require(self.getRank() > 0 && eq(floorMod(self.getSize(-1) * from, to), 0),
            "{} cannot be viewed as {}", self, dtype);
    sizes.back() = floorDiv(sizes.back() * from, to);
    layout.strides.back() = 1;
  }
  return dtype == self.getDType() ? self : bitcast(self, dtype, sizes, layout);
}

static Tensor viewAsReal(const Tensor &self) {
  require(isComplex(self.getDType()), "expected a complex tensor, got {}", self);
  DType dtype = getComponentType(self.getDType());
  Layout layout = rescaleLayout(self, dtype);
  layout.strides.emplace_back(1);
  return bitcast(self, dtype, concat(self.getSizes(), {2}), layout);
}

static Tensor viewAsComplex(const Tensor &self) {
  DType dtype = getComplexType(self.getDType());
  require(getComponentType(dtype) == self.getDType(), "there is no complex dtype made of {}",
          self.getDType());
  require(eq(self.getSize(-1), 2), "expected a last dimension of size 2, got {}", self);
  Layout layout = rescaleLayout(self, dtype);
  layout.strides.pop_back();
  return bitcast(self, dtype, getSizeRange(self, 0, self.getRank() - 1), layout);
}

static Tensor realPart(const Tensor &self) {
  return isComplex(self.getDType()) ? select(viewAsReal(self), -1, 0) : self;
}

static Tensor moveDims(const Tensor &self, const Axes &sources, const Axes &destinations) {
  require(sources.size() == destinations.size(), "expected one destination for each source");
  Axes moved = self.getAxes(sources), order = getAxisRange(self.getRank());
  std::erase_if(order, [&](int64_t axis) { return std::ranges::count(moved, axis); });
  for (int64_t place : self.getAxes(destinations))
    for (size_t index = 0; index < sources.size(); ++index)
      if (self.getAxis(destinations[index]) == place)
        order.insert(order.begin() + place, self.getAxis(sources[index]));
  return permute(self, order);
}

static std::vector<Tensor> splitIntoSections(const Tensor &self, SymInt sections, int64_t dim) {
  require(sections > 0, "the number of sections must be positive, got {}", sections);
  Shape lengths;
  for (int64_t index = 0, count = getPieceCount(sections); index < count; ++index)
    lengths.push_back(floorDiv(self.getSize(dim) + (count - 1 - index), count));
  return splitWithSizes(self, lengths, dim);
}

static std::vector<Tensor> splitAtIndices(const Tensor &self, const Shape &indices, int64_t dim) {
  std::vector<Tensor> pieces;
  SymInt start = 0;
  for (SymInt end : concat(indices, {self.getSize(dim)}))
    pieces.push_back(sliceRange(self, dim, std::exchange(start, end), end, 1));
  return pieces;
}

/// The first elements in new sizes, and zeros for any more. In place, the sizes must stay the same.
static Tensor resizeStorage(const Tensor &self, const Shape &sizes, OptionalFormat format) {
  requireValidSizes(sizes);
  require(isContiguous(self) && (!format || format == MemoryFormat::Contiguous),
          "only contiguous tensors can be resized");
  SymInt count = product(sizes), kept = min(count, self.getElementCount());
  return reshape(pad(slice(flatten(self), 0, 0, kept), {0}, {count - kept}, 0), sizes);
}

template <>
void ops::registerFamily<"View">(OpRegistry &ops) {
  ops.add("aten::view(Tensor(a) self, SymInt[] size) -> Tensor(a)", view);
  ops.add("aten::_unsafe_view(Tensor self, SymInt[] size) -> Tensor", view);
  ops.add("aten::view_as(Tensor(a) self, Tensor other) -> Tensor(a)",
          [](const Tensor &self, const Tensor &other) { return view(self, other.getSizes()); });
  ops.add("aten::reshape(Tensor(a) self, SymInt[] shape) -> Tensor(a)", reshapeOp);
  ops.add(
      "aten::reshape_as(Tensor(a) self, Tensor other) -> Tensor(a)",
      [](const Tensor &self, const Tensor &other) { return reshapeOp(self, other.getSizes()); });
  ops.add("aten::_reshape_alias(Tensor(a) self, SymInt[] size, SymInt[] stride) -> Tensor(a)",
          [](const Tensor &self, const Shape &sizes, const Shape &) { return view(self, sizes); });
  ops.add("aten::flatten.using_ints(Tensor(a) self, int start_dim=0, int end_dim=-1) -> Tensor(a)",
          flattenDims);
  ops.add("aten::unflatten.int(Tensor(a) self, int dim, SymInt[] sizes) -> Tensor(a)", unflatten);
  ops.add("prims::collapse(Tensor a, int start, int end) -> Tensor", flattenDims);
  ops.add("prims::split_dim(Tensor(a) a, int dim, SymInt outer_length) -> Tensor(a)",
          [](const Tensor &self, int64_t dim, SymInt outer) {
            return unflatten(self, dim, {outer, -1});
          });
  ops.add("aten::unsqueeze(Tensor(a) self, int dim) -> Tensor(a)", unsqueeze);
  ops.add("aten::squeeze(Tensor(a) self) -> Tensor(a)",
          [](const Tensor &self) { return squeezeDims(self, getAxisRange(self.getRank())); });
  ops.add("aten::squeeze.dim(Tensor(a) self, int dim) -> Tensor(a)",
          [](const Tensor &self, int64_t dim) { return squeezeDims(self, {dim}); });
  ops.add("aten::squeeze.dims(Tensor(a) self, int[] dim) -> Tensor(a)", squeezeDims);
  ops.add("prims::squeeze(Tensor(a) a, int[] dimensions) -> Tensor(a)", squeezeDims);
  // PyTorch's schemas do not say so, but these return views.
  ops.add("aten::atleast_1d(Tensor(a) self) -> Tensor(a)", raiseRank<1>);
  ops.add("aten::atleast_1d.Sequence(Tensor(a)[] tensors) -> Tensor(a)[]", raiseRanks<1>);
  ops.add("aten::atleast_2d(Tensor(a) self) -> Tensor(a)", raiseRank<2>);
  ops.add("aten::atleast_2d.Sequence(Tensor(a)[] tensors) -> Tensor(a)[]", raiseRanks<2>);
  ops.add("aten::atleast_3d(Tensor(a) self) -> Tensor(a)", raiseRank<3>);
  ops.add("aten::atleast_3d.Sequence(Tensor(a)[] tensors) -> Tensor(a)[]", raiseRanks<3>);

  ops.add("aten::permute(Tensor(a) self, int[] dims) -> Tensor(a)", permuteDims);
  ops.add("aten::transpose.int(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose);
  ops.add("aten::movedim.int(Tensor(a) self, int source, int destination) -> Tensor(a)", moveAxis);
  ops.add("aten::t(Tensor(a) self) -> Tensor(a)", transposeMatrix);
  ops.add("aten::numpy_T(Tensor(a) self) -> Tensor(a)", reverseAxes);
  ops.add("aten::mT(Tensor(a) self) -> Tensor(a)",
          [](const Tensor &self) { return transpose(self, -2, -1); });

  ops.add("aten::expand(Tensor(a) self, SymInt[] size, *, bool implicit=False) -> Tensor(a)",
          expand);
  ops.add("prims::broadcast_in_dim(Tensor(a) a, SymInt[] shape, int[] broadcast_dimensions) -> "
          "Tensor(a)",
          broadcastInDim);
  ops.add("aten::broadcast_to(Tensor(a) self, SymInt[] size) -> Tensor(a)", expand);
  ops.add(
      "aten::expand_as(Tensor(a) self, Tensor other) -> Tensor(a)",
      [](const Tensor &self, const Tensor &other) { return broadcastTo(self, other.getSizes()); });

  ops.add("aten::slice.Tensor(Tensor(a) self, int dim=0, SymInt? start=None, SymInt? end=None, "
          "SymInt step=1) -> Tensor(a)",
          sliceRange);
  ops.add("aten::select.int(Tensor(a) self, int dim, SymInt index) -> Tensor(a)", select);
  ops.add("aten::narrow(Tensor(a) self, int dim, SymInt start, SymInt length) -> Tensor(a)",
          narrow);
  ops.add("aten::narrow.Tensor(Tensor(a) self, int dim, Tensor start, SymInt length) -> Tensor(a)",
          narrowAtTensor);
  ops.add("aten::split.Tensor(Tensor(a -> *) self, SymInt split_size, int dim=0) -> Tensor(a)[]",
          split);
  ops.add("aten::split.sizes(Tensor(a -> *) self, SymInt[] split_size, int dim=0) -> Tensor(a)[]",
          splitWithSizes);
  ops.add(
      "aten::split_with_sizes(Tensor(a -> *) self, SymInt[] split_sizes, int dim=0) -> Tensor(a)[]",
      splitWithSizes);
  ops.add("aten::chunk(Tensor(a -> *) self, int chunks, int dim=0) -> Tensor(a)[]", chunk);
  ops.add("aten::unbind.int(Tensor(a -> *) self, int dim=0) -> Tensor(a)[]", unbind);

  ops.add("aten::as_strided(Tensor(a) self, SymInt[] size, SymInt[] stride, SymInt? "
          "storage_offset=None) -> Tensor(a)",
          asStridedOp);
  ops.add("aten::diagonal(Tensor(a) self, int offset=0, int dim1=0, int dim2=1) -> Tensor(a)",
          diagonal);
  ops.add("aten::unfold(Tensor(a) self, int dimension, int size, int step) -> Tensor(a)", unfold);

  ops.add("aten::view.dtype(Tensor(a) self, ScalarType dtype) -> Tensor(a)", viewDType);
  ops.add("aten::view_as_real(Tensor(a) self) -> Tensor(a)", viewAsReal);
  ops.add("aten::view_as_complex(Tensor(a) self) -> Tensor(a)", viewAsComplex);
  ops.add("aten::real(Tensor(a) self) -> Tensor(a)", realPart);
  ops.add("aten::imag(Tensor(a) self) -> Tensor(a)",
          [](const Tensor &self) { return select(viewAsReal(self), -1, 1); });
  ops.add("aten::movedim.intlist(Tensor(a) self, int[] source, int[] destination) -> Tensor(a)",
          moveDims);
  ops.add("aten::swapaxes(Tensor(a) self, int axis0, int axis1) -> Tensor(a)", transpose);
  ops.add("aten::swapdims(Tensor(a) self, int dim0, int dim1) -> Tensor(a)", transpose);
  ops.add(
      "aten::tensor_split.sections(Tensor(a -> *) self, SymInt sections, int dim=0) -> Tensor(a)[]",
      splitIntoSections);
  ops.add(
      "aten::tensor_split.indices(Tensor(a -> *) self, SymInt[] indices, int dim=0) -> Tensor(a)[]",
      splitAtIndices);
  ops.add("aten::resize(Tensor self, SymInt[] size, *, MemoryFormat? memory_format=None) -> Tensor",
          resizeStorage);
}
