#include "rushlight/Ops/Define.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::ops;

Axes ops::getAxisRange(int64_t end) { return getAxisRange(0, end); }

Axes ops::getAxisRange(int64_t first, int64_t end) {
  Axes axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape ops::getSizeRange(const Tensor &tensor, int64_t first, int64_t end) {
  RUSHLIGHT_ASSERT(0 <= first && first <= end && end <= tensor.getRank());
  return {tensor.getSizes().begin() + first, tensor.getSizes().begin() + end};
}

Shape ops::concat(Shape lhs, const Shape &rhs) {
  lhs.insert(lhs.end(), rhs.begin(), rhs.end());
  return lhs;
}

Shape ops::withSize(Shape sizes, int64_t axis, SymInt size) {
  sizes.at(axis) = size;
  return sizes;
}

Tensor ops::reshape(const Tensor &tensor, const Shape &sizes) {
  if (sizes == tensor.getSizes())
    return tensor;
  std::optional<Layout> layout;
  if (std::optional<Shape> strides = getReshapedStrides(tensor, sizes))
    layout = {*strides, tensor.getLayout().offset};
  return tensor.makeView({View::Reshape, tensor.getDType(), sizes}, layout);
}

Tensor ops::flatten(const Tensor &tensor) { return reshape(tensor, {tensor.getElementCount()}); }

Tensor ops::atLeast1D(const Tensor &tensor) { return tensor.getRank() ? tensor : flatten(tensor); }

Tensor ops::unsqueeze(const Tensor &tensor, int64_t dim) {
  int64_t rank = tensor.getRank();
  require(-rank - 1 <= dim && dim <= rank, "dimension {} is out of range for a result of rank {}",
          dim, rank + 1);
  int64_t axis = dim < 0 ? dim + rank + 1 : dim;
  Shape sizes = tensor.getSizes();
  Layout layout = tensor.getLayout();
  SymInt stride = axis == rank ? 1 : sizes[axis] * layout.strides[axis];
  layout.strides.insert(layout.strides.begin() + axis, stride);
  sizes.insert(sizes.begin() + axis, 1);
  return tensor.makeView({View::Reshape, tensor.getDType(), sizes}, layout);
}

Tensor ops::squeeze(const Tensor &tensor, const Axes &axes) {
  Shape sizes = tensor.getSizes();
  Layout layout = tensor.getLayout();
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    sizes.erase(sizes.begin() + *axis);
    layout.strides.erase(layout.strides.begin() + *axis);
  }
  return tensor.makeView({View::Reshape, tensor.getDType(), sizes}, layout);
}

Tensor ops::permute(const Tensor &tensor, const Axes &order) {
  if (std::ranges::is_sorted(order))
    return tensor;
  Layout old = tensor.getLayout(), layout{{}, old.offset};
  Shape sizes;
  for (int64_t axis : order) {
    sizes.push_back(tensor.getSizes()[axis]);
    layout.strides.push_back(old.strides[axis]);
  }
  return tensor.makeView({View::Permute, tensor.getDType(), sizes, {}, {}, order}, layout);
}

Axes ops::invertPermutation(const Axes &order) {
  Axes inverse(order.size());
  for (size_t axis = 0; axis < order.size(); ++axis)
    inverse[order[axis]] = axis;
  return inverse;
}

Tensor ops::transpose(const Tensor &tensor, int64_t dim0, int64_t dim1) {
  Tensor checked = atLeast1D(tensor);
  Axes order = getAxisRange(checked.getRank());
  std::swap(order[checked.getAxis(dim0)], order[checked.getAxis(dim1)]);
  return permute(tensor, order);
}

Tensor ops::moveAxis(const Tensor &tensor, int64_t from, int64_t to) {
  Tensor checked = atLeast1D(tensor);
  Axes order = getAxisRange(checked.getRank());
  int64_t axis = checked.getAxis(from);
  order.erase(order.begin() + axis);
  order.insert(order.begin() + checked.getAxis(to), axis);
  return permute(tensor, order);
}

Tensor ops::slice(const Tensor &tensor, int64_t dim, SymInt start, SymInt length, SymInt step) {
  int64_t axis = tensor.getAxis(dim), rank = tensor.getRank();
  if (start == 0 && step == 1 && length == tensor.getSize(axis))
    return tensor;
  Layout layout = tensor.getLayout();
  layout.offset = layout.offset + start * layout.strides[axis];
  layout.strides[axis] = layout.strides[axis] * step;
  return tensor.makeView({View::Slice, tensor.getDType(), withSize(tensor.getSizes(), axis, length),
                          withSize(Shape(rank, 0), axis, start),
                          withSize(Shape(rank, 1), axis, step)},
                         layout);
}

Tensor ops::sliceRange(const Tensor &tensor, int64_t dim, std::optional<SymInt> start,
                       std::optional<SymInt> end, SymInt step) {
  require(step > 0, "the step must be positive, got {}", step);
  SymInt size = tensor.getSize(dim);
  auto clamp = [&](SymInt index) {
    index = max(index, -maxSize);
    return where(index < 0, max(index + size, 0), min(index, size));
  };
  SymInt first = start ? clamp(*start) : 0, last = end ? clamp(*end) : size;
  step = min(step, maxSize);
  return slice(tensor, dim, first, ceilDiv(max(last - first, 0), step), step);
}

Tensor ops::select(const Tensor &tensor, int64_t dim, SymInt index) {
  int64_t axis = tensor.getAxis(dim);
  SymInt size = tensor.getSize(axis);
  require(-size <= index && index < size, "index {} is out of range for dimension {} of size {}",
          index, dim, size);
  return squeeze(slice(tensor, axis, where(index < 0, index + size, index), 1), {axis});
}

Tensor ops::bitcast(const Tensor &tensor, DType dtype, const Shape &sizes, Layout layout) {
  return tensor.makeView({View::Bitcast, dtype, sizes}, std::move(layout));
}

/// The whole storage in PyTorch's order, as elements of the tensor's dtype.
static Tensor getPhysicalElements(const Tensor &tensor) {
  Tensor base = tensor.getBase();
  Tensor ordered = permute(base, getAxisOrder(base.getSizes(), {base.getLayout().strides}));
  DType dtype = tensor.getDType();
  if (base.getDType() == dtype)
    return ordered;
  SymInt bytes = base.getElementCount() * getByteSize(base.getDType());
  SymInt count = floorDiv(bytes, getByteSize(dtype));
  require(eq(count * getByteSize(dtype), bytes), "a storage of {} bytes cannot be viewed as {}",
          bytes, dtype);
  return bitcast(ordered, dtype, {count}, {{1}, 0});
}

Tensor ops::asStrided(const Tensor &tensor, const Shape &sizes, const Layout &layout) {
  require(sizes.size() == layout.strides.size(), "the sizes {} and strides {} differ in length",
          sizes, layout.strides);
  requireValidSizes(sizes);
  require(layout.offset >= 0, "the storage offset {} is negative", layout.offset);
  Tensor storage = getPhysicalElements(tensor);
  SymInt count = storage.getElementCount(), last = layout.offset;
  SymBool fits = layout.offset < count;
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    SymInt stride = layout.strides[axis], steps = sizes[axis] - 1;
    require(stride >= 0, "the strides {} include a negative one", layout.strides);
    // Each term is bounded on its own, or their sum could wrap back into range.
    fits = fits && (steps <= 0 || stride <= floorDiv(maxSize, max(steps, 1)));
    last = last + steps * stride;
  }
  require(eq(product(sizes), 0) || (fits && last < count),
          "sizes {}, strides {} and offset {} reach beyond a storage of {} elements", sizes,
          layout.strides, layout.offset, count);
  return storage.makeView(
      {View::Strided, tensor.getDType(), sizes, {layout.offset}, layout.strides}, layout);
}

/// A view whose strides follow from its operand's by `derive`, whatever those are.
template <typename Derive>
static Tensor restride(const Tensor &tensor, const Shape &sizes, Derive derive) {
  Layout logical = derive(Layout{getRowMajorStrides(tensor.getSizes()), 0});
  return tensor.makeView(
      {View::Strided, tensor.getDType(), sizes, {logical.offset}, logical.strides},
      derive(tensor.getLayout()));
}

Tensor ops::diagonal(const Tensor &tensor, SymInt offset, int64_t dim1, int64_t dim2) {
  int64_t row = tensor.getAxis(dim1), column = tensor.getAxis(dim2);
  Axes axes = tensor.getAxes({row, column});
  auto dropAxes = [&](Shape values) {
    values.erase(values.begin() + axes[1]);
    values.erase(values.begin() + axes[0]);
    return values;
  };
  SymInt top = max(-max(offset, -maxSize), 0), left = max(offset, 0);
  SymInt length = max(min(tensor.getSize(row) - top, tensor.getSize(column) - left), 0);
  return restride(tensor, concat(dropAxes(tensor.getSizes()), {length}), [&](const Layout &old) {
    return Layout{concat(dropAxes(old.strides), {old.strides[row] + old.strides[column]}),
                  old.offset + top * old.strides[row] + left * old.strides[column]};
  });
}

Tensor ops::unfold(const Tensor &tensor, int64_t dim, SymInt window, SymInt step) {
  Tensor x = atLeast1D(tensor);
  int64_t axis = x.getAxis(dim);
  require(step > 0 && window >= 0 && window <= x.getSize(axis),
          "windows of size {} and step {} do not fit a size of {}", window, step, x.getSize(axis));
  SymInt count = floorDiv(x.getSize(axis) - window, step) + 1;
  Shape sizes = concat(withSize(x.getSizes(), axis, count), {window});
  requireValidSizes(sizes);
  Tensor windows = restride(x, sizes, [&](const Layout &old) {
    SymInt stride = old.strides[axis];
    return Layout{concat(withSize(old.strides, axis, stride * step), {stride}), old.offset};
  });
  return tensor.getRank() ? windows : select(windows, 0, 0);
}
