#include "rushlight/Core/Concatenation.h"

#include "rushlight/Core/Analysis.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;
using Builder = mlir::ImplicitLocOpBuilder;

static SymInt getSize(Value tensor, int64_t axis) { return getTensorType(tensor).getSizes()[axis]; }

static TensorType withSize(Value tensor, int64_t axis, SymInt size) {
  Shape sizes = getTensorType(tensor).getShape();
  sizes[axis] = size;
  return getTensorType(tensor).with(sizes);
}

std::optional<Concatenation> Concatenation::match(InsertOp last) {
  llvm::ArrayRef<SymInt> sizes = last.getType().getSizes();
  Concatenation whole;
  whole.axis = llvm::mismatch(sizes, last.getUpdate().getType().getSizes()).first - sizes.begin();
  if (whole.axis == sizes.size())
    return std::nullopt;
  Shape starts(sizes.size(), 0), steps(sizes.size(), 1);
  SymInt &start = starts[whole.axis] = sizes[whole.axis];
  Value rest = last;
  while (auto insert = rest.getDefiningOp<InsertOp>()) {
    Value part = insert.getUpdate();
    start = start - getSize(part, whole.axis);
    if (withSize(part, whole.axis, sizes[whole.axis]) != last.getType() ||
        !llvm::equal(insert.getStarts(), starts) || !llvm::equal(insert.getSteps(), steps))
      return std::nullopt;
    whole.parts.push_back(part);
    rest = insert.getTarget();
  }
  std::ranges::reverse(whole.parts);
  return start == 0 ? std::optional(whole) : std::nullopt;
}

/// The axis of its result that `op` makes of `axis`, if it leaves that as it is.
static std::optional<int64_t> followAxis(Operation *op, int64_t axis) {
  llvm::ArrayRef<SymInt> from = getTensorType(op->getOperand(0)).getSizes(),
                         to = getTensorType(op->getResult(0)).getSizes();
  using Axis = std::optional<int64_t>;
  return llvm::TypeSwitch<Operation *, Axis>(op)
      .Case([&](PermuteOp permute) {
        return llvm::find(permute.getOrder(), axis) - permute.getOrder().begin();
      })
      .Case([&](ReshapeOp) -> Axis {
        for (size_t place = 0; place < to.size(); ++place)
          if (to[place] == from[axis] &&
              product(to.take_front(place)) == product(from.take_front(axis)))
            return place;
        return std::nullopt;
      })
      .Case([&](GatherOp gather) {
        return axis < gather.getIndices().size() ? Axis() : axis + to.size() - from.size();
      })
      .Case([&](SliceOp slice) {
        return to[axis] == from[axis] && slice.getSteps()[axis] == 1 ? axis : Axis();
      })
      .Case<BroadcastOp, CastOp>([&](auto) { return axis; })
      .Default(Axis());
}

static Value repeatOn(Builder &builder, Operation *op, Value input, TensorType type) {
  Operation *copy = builder.clone(*op);
  copy->setOperand(0, input);
  copy->getResult(0).setType(type);
  return copy->getResult(0);
}

/// For a slice that cuts the axis of the concatenation.
static std::optional<Concatenation> cut(Builder &builder, const Concatenation &whole, SliceOp op) {
  Concatenation result{whole.axis};
  SymInt first = op.getStarts()[whole.axis], end = first + getSize(op, whole.axis), start = 0;
  if (!first.isConstant() || !end.isConstant() || op.getSteps()[whole.axis] != 1)
    return std::nullopt;
  for (Value part : whole.parts) {
    SymInt size = getSize(part, whole.axis);
    Shape starts = op.getStarts();
    starts[whole.axis] = max(first - start, 0);
    if (SymInt count = min(end - start, size) - starts[whole.axis]; (count > 0).isTrue())
      result.parts.push_back(
          SliceOp::create(builder, withSize(op, whole.axis, count), part, starts, op.getSteps()));
    start = start + size;
  }
  return result.parts.empty() ? std::nullopt : std::optional(result);
}

std::optional<Concatenation> Concatenation::follow(Builder &builder, Operation *op) const {
  Value result = op->getResult(0);
  if (parts.size() == 1)
    return Concatenation{0, {repeatOn(builder, op, parts[0], getTensorType(result))}};
  std::optional<int64_t> next = followAxis(op, axis);
  if (!next) {
    auto slice = mlir::dyn_cast<SliceOp>(op);
    return slice ? cut(builder, *this, slice) : std::nullopt;
  }
  return Concatenation{*next, llvm::map_to_vector(parts, [&](Value part) {
                         return repeatOn(builder, op, part,
                                         withSize(result, *next, getSize(part, axis)));
                       })};
}

Value Concatenation::join(Builder &builder) const {
  if (parts.size() == 1)
    return parts[0];
  SymInt length = 0;
  for (Value part : parts)
    length = length + getSize(part, axis);
  TensorType type = withSize(parts[0], axis, length);
  Value whole = UndefinedOp::create(builder, type);
  Shape starts(type.getRank(), 0);
  for (Value part : parts) {
    whole = InsertOp::create(builder, type, whole, part, starts, Shape(starts.size(), 1));
    starts[axis] = starts[axis] + getSize(part, axis);
  }
  return whole;
}
