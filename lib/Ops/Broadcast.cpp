/// Makes sizes agree. Those that are spelled differently are checked when the program runs.
#include "rushlight/Ops/Define.h"
#include "rushlight/Support/Polynomial.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::ops;

/// A slice has such a size, which the exporter may have seen as a plain 1.
static bool isClampedOrDivided(SymInt size) {
  return std::ranges::any_of(sym::toTerms(size), [](const sym::Term &term) {
    return std::ranges::any_of(
        term.factors, [](const sym::Atom *atom) { return atom->kind != sym::Atom::Symbol; });
  });
}

static bool mayBeOne(SymInt size) {
  int64_t factor = 0;
  for (const sym::Term &term : sym::toTerms(size))
    factor = std::gcd(factor, term.coefficient);
  return factor == 1 && !eq(size, 1).isFalse();
}

static bool mayBroadcast(SymInt size) {
  return size == 1 ||
         ((!getGraph().hasStrictShapes() || isClampedOrDivided(size)) && mayBeOne(size));
}

/// Whether one size is the other cut off at a constant, as where a table of positions is sliced to
/// the length of a sequence. Neither can then be 1 unless both are.
static bool isCappedPair(SymInt lhs, SymInt rhs) {
  auto isCapOf = [](SymInt capped, SymInt whole) {
    int64_t cap = capped.getRange().max;
    return cap > 1 && !capped.isConstant() && min(whole, cap) == capped;
  };
  return lhs != rhs && (isCapOf(lhs, rhs) || isCapOf(rhs, lhs));
}

static bool mayBroadcast(SymInt from, SymInt to) {
  return mayBroadcast(from) && !isCappedPair(from, to);
}

static SymBool fitsInto(SymInt from, SymInt to) {
  return mayBroadcast(from, to) ? eq(from, 1) || eq(from, to) : eq(from, to);
}

static bool isSimpler(SymInt lhs, SymInt rhs) {
  auto getKey = [](SymInt size) {
    std::string text = rushlight::toString(size);
    return std::tuple(!size.isConstant(), text.size(), text);
  };
  return getKey(lhs) < getKey(rhs);
}

/// What sizes broadcast to when any of them may be 1: the greatest, unless one is 0.
static SymInt joinSizes(Shape sizes) {
  std::ranges::sort(sizes, isSimpler);
  sizes.erase(std::ranges::unique(sizes).begin(), sizes.end());
  SymInt greatest = sizes[0], least = sizes[0];
  for (SymInt size : sizes) {
    greatest = max(greatest, size);
    least = min(least, size);
  }
  return greatest * (least > 0).asInt();
}

static Shape getOperandsOfMax(SymInt size) {
  const sym::Atom *atom = sym::getAtom(size);
  if (!atom || atom->kind != sym::Atom::Max)
    return {size};
  return concat(getOperandsOfMax(atom->lhs), getOperandsOfMax(atom->rhs));
}

/// Undoes `joinSizes`, so that sizes do not nest deeper with every op that broadcasts them.
static Shape splitSize(SymInt size) {
  for (const sym::Term &term : sym::toTerms(size))
    for (const sym::Atom *factor : term.factors)
      if (Shape parts = getOperandsOfMax(sym::fromAtom(factor));
          parts.size() > 1 && joinSizes(parts) == size)
        return parts;
  return {size};
}

static SymInt broadcastSize(SymInt lhs, SymInt rhs) {
  if (lhs == rhs || rhs == 1)
    return lhs;
  if (lhs == 1)
    return rhs;
  if (mayBroadcast(lhs, rhs) != mayBroadcast(rhs, lhs))
    return mayBroadcast(lhs, rhs) ? rhs : lhs;
  if (!mayBroadcast(lhs, rhs))
    return isSimpler(lhs, rhs) ? lhs : rhs;
  return joinSizes(concat(splitSize(lhs), splitSize(rhs)));
}

static Shape padWithOnes(const Shape &sizes, size_t rank) {
  return concat(Shape(rank - sizes.size(), 1), sizes);
}

Shape ops::broadcastSizes(const Shape &lhs, const Shape &rhs) {
  if (lhs == rhs)
    return lhs;
  size_t rank = std::max(lhs.size(), rhs.size());
  Shape left = padWithOnes(lhs, rank), right = padWithOnes(rhs, rank), sizes;
  for (size_t axis = 0; axis < rank; ++axis) {
    require(fitsInto(left[axis], right[axis]) || fitsInto(right[axis], left[axis]),
            "the sizes {} and {} do not broadcast together", lhs, rhs);
    sizes.push_back(broadcastSize(left[axis], right[axis]));
  }
  if (sizes != left && sizes != right)
    requireValidSizes(sizes);
  return sizes;
}

/// `broadcastTo` for sizes that have been checked.
static Tensor stretch(const Tensor &tensor, const Shape &sizes) {
  if (tensor.getSizes() == sizes)
    return tensor;
  Tensor result = tensor;
  if (tensor.getRank() < sizes.size()) {
    Layout layout = tensor.getLayout();
    layout.strides = concat(Shape(sizes.size() - tensor.getRank(), 0), layout.strides);
    result = tensor.makeView(
        {View::Reshape, tensor.getDType(), padWithOnes(tensor.getSizes(), sizes.size())}, layout);
  }
  for (int64_t axis = 0; axis < result.getRank(); ++axis)
    if (!mayBroadcast(result.getSize(axis), sizes[axis]))
      result = slice(result, axis, 0, sizes[axis]);
  if (result.getSizes() == sizes)
    return result;
  Layout layout = result.getLayout();
  for (int64_t axis = 0; axis < result.getRank(); ++axis)
    if (result.getSize(axis) != sizes[axis])
      layout.strides[axis] = where(eq(result.getSize(axis), 1), 0, layout.strides[axis]);
  return result.makeView({View::Broadcast, tensor.getDType(), sizes}, layout);
}

Tensor ops::broadcastTo(const Tensor &tensor, const Shape &sizes) {
  const char *message = "the sizes {} do not broadcast to {}";
  require(tensor.getRank() <= sizes.size(), message, tensor.getSizes(), sizes);
  for (int64_t dim = -tensor.getRank(); dim < 0; ++dim)
    require(fitsInto(tensor.getSize(dim), sizes.end()[dim]), message, tensor.getSizes(), sizes);
  return stretch(tensor, sizes);
}

std::vector<Tensor> ops::broadcastAll(std::vector<Tensor> tensors) {
  Shape sizes;
  for (const Tensor &tensor : tensors)
    sizes = broadcastSizes(sizes, tensor.getSizes());
  for (Tensor &tensor : tensors)
    tensor = stretch(tensor, sizes);
  return tensors;
}

Tensor ops::matchSizes(const Tensor &tensor, const Shape &sizes, std::string_view name) {
  const char *message = "expected {} to have sizes {}, got {}";
  require(tensor.getRank() == sizes.size(), message, name, sizes, tensor.getSizes());
  Tensor result = tensor;
  for (int64_t axis = 0; axis < tensor.getRank(); ++axis) {
    require(eq(tensor.getSize(axis), sizes[axis]), message, name, sizes, tensor.getSizes());
    result = slice(result, axis, 0, sizes[axis]);
  }
  return result;
}
