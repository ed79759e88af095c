/// PyTorch's rules for strides. A symbolic size is taken to be more than 1 here, as PyTorch takes
/// it when it exports a program.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static int64_t getTypicalValue(SymInt value) {
  return value
      .substitute([](SymInt symbol) {
        Range range = symbol.getRange();
        return SymInt(std::clamp<int64_t>(64, range.min, range.max));
      })
      .getConstantTerm();
}

/// Positive if axis `lhs` lies outside `rhs`, negative if inside, 0 if no operand says.
static int compareAxes(const Shape &sizes, const std::vector<Shape> &strides, int64_t lhs,
                       int64_t rhs) {
  for (const Shape &operand : strides) {
    int64_t left = getTypicalValue(operand[lhs]), right = getTypicalValue(operand[rhs]);
    if (left == 0 || right == 0)
      continue;
    if (left != right)
      return left > right ? 1 : -1;
    if (getTypicalValue(sizes[lhs]) > getTypicalValue(sizes[rhs]))
      return 1;
  }
  return 0;
}

Axes ops::getAxisOrder(const Shape &sizes, const std::vector<Shape> &strides) {
  // An insertion sort from the innermost axis, since broadcast axes leave the order partial.
  Axes order = getAxisRange(sizes.size());
  for (int64_t next = int64_t(order.size()) - 2; next >= 0; --next)
    for (size_t moving = next, inner = next + 1; inner < order.size(); ++inner) {
      int comparison = compareAxes(sizes, strides, order[inner], order[moving]);
      if (comparison < 0)
        break;
      if (comparison > 0) {
        std::swap(order[inner], order[moving]);
        moving = inner;
      }
    }
  return order;
}

Shape ops::getDenseStrides(const Shape &sizes, const Axes &order) {
  Shape strides(sizes.size());
  SymInt stride = 1;
  for (auto axis = order.rbegin(); axis != order.rend(); ++axis) {
    strides[*axis] = stride;
    stride = stride * sizes[*axis];
  }
  return strides;
}

Shape ops::getStridesOfCopy(const Tensor &tensor, MemoryFormat format) {
  const Shape &sizes = tensor.getSizes();
  if (format == MemoryFormat::Contiguous)
    return getRowMajorStrides(sizes);
  if (format == MemoryFormat::Preserve)
    return getDenseStrides(sizes, getAxisOrder(sizes, {tensor.getLayout().strides}));
  requireRank(tensor, format == MemoryFormat::ChannelsLast ? 4 : 5, "a channels-last tensor");
  Axes order = getAxisRange(tensor.getRank());
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return getDenseStrides(sizes, order);
}

bool ops::isContiguous(const Tensor &tensor, MemoryFormat format) {
  Shape actual = tensor.getLayout().strides, dense = getStridesOfCopy(tensor, format);
  for (int64_t axis = 0; axis < tensor.getRank(); ++axis)
    if (tensor.getSize(axis) != 1 && actual[axis] != dense[axis])
      return tensor.getElementCount() == 0;
  return true;
}

std::optional<Shape> ops::getReshapedStrides(const Tensor &tensor, const Shape &sizes) {
  if (isContiguous(tensor))
    return getRowMajorStrides(sizes);
  // Each run of axes that are evenly spaced in memory must become a run of whole new axes.
  Shape old = tensor.getLayout().strides, strides(sizes.size());
  int64_t next = int64_t(sizes.size()) - 1;
  for (int64_t axis = tensor.getRank() - 1; axis >= 0;) {
    SymInt step = old[axis], length = tensor.getSize(axis), covered = 1;
    for (--axis; axis >= 0 && (tensor.getSize(axis) == 1 || old[axis] == step * length); --axis)
      length = length * tensor.getSize(axis);
    for (; next >= 0 && (covered != length || sizes[next] == 1); --next) {
      strides[next] = step * covered;
      covered = covered * sizes[next];
    }
    if (covered != length)
      return std::nullopt;
  }
  return strides;
}
