/// Ops that make tensors from sizes and numbers. Those that promise no contents give zeros.
#include "rushlight/Ops/Define.h"

#include <cmath>

using namespace rushlight;
using namespace rushlight::ops;

static Tensor makeFull(const Shape &sizes, const Operand &value, OptionalDType dtype) {
  requireValidSizes(sizes);
  return full(sizes, value, dtype.value_or(getPromotedType({value})));
}

template <int Fill>
static Tensor filled(const Shape &sizes, OptionalDType dtype) {
  return makeFull(sizes, Fill, dtype.value_or(DType::F32));
}

static Tensor newFull(const Tensor &self, const Shape &sizes, const Operand &value,
                      OptionalDType dtype) {
  return makeFull(sizes, value, dtype.value_or(self.getDType()));
}

template <int Fill>
static Tensor newFilled(const Tensor &self, const Shape &sizes, OptionalDType dtype) {
  return newFull(self, sizes, Fill, dtype);
}

static Tensor fullLike(const Tensor &self, const Operand &value, OptionalDType dtype,
                       OptionalFormat format) {
  return full(self.getSizes(), value, dtype.value_or(self.getDType()))
      .copy(getStridesOfCopy(self, format.value_or(MemoryFormat::Preserve)));
}

template <int Fill>
static Tensor filledLike(const Tensor &self, OptionalDType dtype, OptionalFormat format) {
  return fullLike(self, Fill, dtype, format);
}

static Tensor empty(const Shape &sizes, OptionalDType dtype, OptionalFormat format) {
  return filledLike<0>(filled<0>(sizes, dtype), dtype, format.value_or(MemoryFormat::Contiguous));
}

/// Strides that leave gaps give only the order of the axes.
static Tensor emptyStrided(const Shape &sizes, const Shape &strides, OptionalDType dtype) {
  require(sizes.size() == strides.size(), "the sizes {} and strides {} differ in length", sizes,
          strides);
  return filled<0>(sizes, dtype).copy(getDenseStrides(sizes, getAxisOrder(sizes, {strides})));
}

static Tensor newEmptyStrided(const Tensor &self, const Shape &sizes, const Shape &strides,
                              OptionalDType dtype) {
  return emptyStrided(sizes, strides, dtype.value_or(self.getDType()));
}

static Tensor scalarTensor(const Operand &value, OptionalDType dtype) {
  return value.to(dtype.value_or(DType::F32));
}

static Tensor fromScalar(const Operand &value, OptionalDType dtype) {
  return makeFull({}, value, dtype);
}

static DType inferDType(const std::vector<Value> &items, int depth) {
  require(depth < 64, "the lists are nested too deeply");
  DType dtype = items.empty() ? DType::F32 : DType::Bool;
  for (const Value &item : items) {
    const auto *list = std::get_if<List>(&item);
    if (!list && !isNumber(item))
      fail("expected numbers or lists of them, got {}", item);
    dtype = promoteTypes(dtype,
                         list ? inferDType(**list, depth + 1) : getPromotedType({toOperand(item)}));
  }
  return dtype;
}

static Tensor stackItems(const std::vector<Value> &items, DType dtype) {
  std::vector<Tensor> rows;
  for (const Value &item : items) {
    const auto *list = std::get_if<List>(&item);
    rows.push_back(unsqueeze(list ? stackItems(**list, dtype) : toOperand(item).to(dtype), 0));
  }
  return rows.empty() ? full({0}, 0, dtype) : concatenate(rows, 0);
}

static Tensor fromList(const std::vector<Value> &items, OptionalDType dtype) {
  return stackItems(items, dtype.value_or(inferDType(items, 0)));
}

static std::optional<SymInt> getWholeNumber(const Operand &number) {
  std::optional<double> real = number.getKnownFloat();
  if (isFloat(number.getDType()) && real && *real == std::trunc(*real))
    return number.to(DType::I64).getKnownInteger();
  if (isInteger(number.getDType()) && !number.getKnownInteger())
    return readInteger(number);
  return number.getKnownInteger();
}

static SymInt countSteps(const Operand &start, const Operand &end, const Operand &step) {
  std::optional<double> first = start.getKnownFloat(), last = end.getKnownFloat(),
                        stride = step.getKnownFloat();
  if (!first || !last || !stride) {
    Tensor steps = (end.to(DType::F64) - start.to(DType::F64)) / step.to(DType::F64);
    Tensor isValid = (steps >= 0) & (steps <= double(maxSize));
    return readInteger(where(isValid, apply(MapKind::Ceil, {steps}), -1).to(DType::I64),
                       {0, maxSize});
  }
  double count = std::ceil((*last - *first) / *stride);
  if (!((*last - *first) / *stride >= 0 && count <= double(maxSize)))
    fail("cannot count from {} to {} in steps of {}", *first, *last, *stride);
  return int64_t(count);
}

static Tensor countInFloats(const Operand &start, const Operand &end, const Operand &step,
                            DType dtype) {
  DType compute = isInteger(dtype) ? DType::I64 : DType::F64;
  return (iota(countSteps(start, end, step)).to(compute) * step.to(compute) + start.to(compute))
      .to(dtype);
}

static Tensor countInIntegers(SymInt count, SymInt start, SymInt step, DType dtype) {
  requireValidSizes({count});
  Tensor offsets = scale(iota(count), step);
  return (start == 0 ? offsets : offsets + start).to(dtype);
}

static Tensor arangeStep(const Operand &start, const Operand &end, const Operand &step,
                         OptionalDType optionalDType) {
  DType dtype = optionalDType.value_or(getPromotedType({start, end, step}));
  std::optional<SymInt> first = getWholeNumber(start), last = getWholeNumber(end),
                        stride = getWholeNumber(step);
  if (!first || !last || !stride)
    return countInFloats(start, end, step, dtype);
  require((*stride > 0 && *first <= *last) || (*stride < 0 && *first >= *last),
          "cannot count from {} to {} in steps of {}", *first, *last, *stride);
  SymInt sign = where(*stride < 0, -1, 1);
  return countInIntegers(ceilDiv((*last - *first) * sign, *stride * sign), *first, *stride, dtype);
}

/// `out` keeps its sizes. The tracer sees to one that PyTorch would resize.
static Tensor arangeInto(const Operand &start, const Operand &end, const Operand &step,
                         const Tensor &out) {
  Tensor values = arangeStep(start, end, step, out.getDType());
  out.write(reshape(matchSizes(values, {out.getElementCount()}, "the range"), out.getSizes()));
  return out;
}

static Tensor linspace(const Operand &start, const Operand &end, SymInt steps,
                       OptionalDType optionalDType) {
  requireValidSizes({steps});
  DType dtype = optionalDType.value_or(DType::F32);
  Tensor first = start.to(dtype).to(DType::F64), last = end.to(dtype).to(DType::F64);
  Tensor index = iota(steps), step = (last - first) / max(steps - 1, 1);
  // Each half counts from its own end, so that both ends are exact.
  return where(index < max(floorDiv(steps, 2), 1), first + step * index,
               last - step * (steps - 1 - index))
      .to(dtype);
}

static Tensor eye(SymInt rows, SymInt columns, OptionalDType dtype) {
  Shape sizes{rows, columns};
  requireValidSizes(sizes);
  return equal(getIndexAlong(sizes, 0), getIndexAlong(sizes, 1)).to(dtype.value_or(DType::F32));
}

static Tensor emptyPermuted(const Shape &sizes, const Axes &order, OptionalDType dtype) {
  require(std::ranges::is_permutation(order, getAxisRange(sizes.size())),
          "expected an order for the dimensions of {}", sizes);
  return filled<0>(sizes, dtype).copy(getDenseStrides(sizes, order));
}

template <>
void ops::registerFamily<"Factory">(OpRegistry &ops) {
  ops.add("aten::full(SymInt[] size, Scalar fill_value, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          makeFull);
  ops.add("aten::zeros(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          filled<0>);
  ops.add("aten::ones(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          filled<1>);
  ops.add(
      "aten::empty.memory_format(SymInt[] size, *, ScalarType? dtype=None, Layout? layout=None, "
      "Device? device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
      empty);
  ops.add("aten::empty_strided(SymInt[] size, SymInt[] stride, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          emptyStrided);
  ops.add("aten::new_full(Tensor self, SymInt[] size, Scalar fill_value, *, ScalarType? "
          "dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          newFull);
  ops.add("aten::new_zeros(Tensor self, SymInt[] size, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          newFilled<0>);
  ops.add("aten::new_ones(Tensor self, SymInt[] size, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          newFilled<1>);
  ops.add("aten::new_empty(Tensor self, SymInt[] size, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          newFilled<0>);
  ops.add("aten::new_empty_strided(Tensor self, SymInt[] size, SymInt[] stride, *, ScalarType? "
          "dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          newEmptyStrided);
  ops.add("aten::full_like(Tensor self, Scalar fill_value, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None, MemoryFormat? "
          "memory_format=None) -> Tensor",
          fullLike);
  ops.add("aten::zeros_like(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
          filledLike<0>);
  ops.add("aten::ones_like(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
          filledLike<1>);
  ops.add("aten::empty_like(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None, MemoryFormat? memory_format=None) -> Tensor",
          filledLike<0>);

  ops.add("aten::scalar_tensor(Scalar s, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          scalarTensor);
  ops.add("aten::tensor(t[] data, *, ScalarType? dtype=None, Device? device=None, bool "
          "requires_grad=False) -> Tensor",
          fromList);
  ops.add("aten::tensor.int(int t, *, ScalarType? dtype=None, Device? device=None, bool "
          "requires_grad=False) -> Tensor",
          fromScalar);
  ops.add("aten::tensor.float(float t, *, ScalarType? dtype=None, Device? device=None, bool "
          "requires_grad=False) -> Tensor",
          fromScalar);
  ops.add("aten::tensor.bool(bool t, *, ScalarType? dtype=None, Device? device=None, bool "
          "requires_grad=False) -> Tensor",
          fromScalar);
  ops.add("aten::_shape_as_tensor(Tensor self) -> Tensor", [](const Tensor &self) {
    return stackItems({self.getSizes().begin(), self.getSizes().end()}, DType::I64);
  });
  ops.add(
      "prim::NumToTensor.Scalar(Scalar a) -> Tensor",
      [](const Operand &value) { return value.copy(); }, Trait::HasDeclaredType);

  ops.add("aten::arange(Scalar end, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          [](const Operand &end, OptionalDType dtype) { return arangeStep(0, end, 1, dtype); });
  ops.add("aten::arange.start(Scalar start, Scalar end, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          [](const Operand &start, const Operand &end, OptionalDType dtype) {
            return arangeStep(start, end, 1, dtype);
          });
  ops.add("aten::arange.start_step(Scalar start, Scalar end, Scalar step=1, *, ScalarType? "
          "dtype=None, Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          arangeStep);
  ops.add("aten::arange.start_out(Scalar start, Scalar end, Scalar step=1, *, Tensor(a!) out) -> "
          "Tensor(a!)",
          arangeInto);
  ops.add("prims::iota(SymInt length, *, SymInt start, SymInt step, ScalarType dtype, Device "
          "device, bool requires_grad) -> Tensor",
          countInIntegers);
  ops.add("aten::linspace(Scalar start, Scalar end, int steps, *, ScalarType? dtype=None, Layout? "
          "layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          linspace);
  ops.add("aten::eye(SymInt n, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          [](SymInt size, OptionalDType dtype) { return eye(size, size, dtype); });
  ops.add("aten::eye.m(SymInt n, SymInt m, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None) -> Tensor",
          eye);
  ops.add("aten::empty_permuted(SymInt[] size, int[] physical_layout, *, ScalarType? dtype=None, "
          "Layout? layout=None, Device? device=None, bool? pin_memory=None) -> Tensor",
          emptyPermuted);
}
