/// Copies, and changes of dtype, device and memory format.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor toCopy(const Tensor &self, std::optional<DType> dtype, OptionalFormat format) {
  return self.to(dtype.value_or(self.getDType()))
      .copy(getStridesOfCopy(self, format.value_or(MemoryFormat::Preserve)));
}

static Tensor cloneOp(const Tensor &self, OptionalFormat format) {
  return toCopy(self, std::nullopt, format);
}

static Tensor contiguous(const Tensor &self, MemoryFormat format) {
  require(format != MemoryFormat::Preserve || isContiguous(self),
          "preserve_format cannot make a tensor contiguous");
  return self.noteMayAlias(isContiguous(self, format) ? self : cloneOp(self, format));
}

static Tensor toOptionalDType(const Tensor &self, std::optional<DType> dtype, bool copy,
                              OptionalFormat format) {
  if (copy || (dtype && dtype != self.getDType()))
    return toCopy(self, dtype, format);
  return !format || format == MemoryFormat::Preserve ? self : contiguous(self, *format);
}

static Tensor toDType(const Tensor &self, DType dtype, bool copy, OptionalFormat format) {
  return toOptionalDType(self, dtype, copy, format);
}

static Tensor toOther(const Tensor &self, const Tensor &other, bool copy, OptionalFormat format) {
  return toDType(self, other.getDType(), copy, format);
}

static Tensor toPrimDevice(const Tensor &self, std::optional<int64_t> code, bool copy) {
  std::optional<DType> dtype;
  if (code)
    dtype = binding::Parameter<DType>::convert({SymInt(*code), "dtype"});
  return toOptionalDType(self, dtype, copy, std::nullopt);
}

static Tensor typeAs(const Tensor &self, const Tensor &other) {
  return toOther(self, other, false, std::nullopt);
}

template <DType Type>
static Tensor castTo(const Tensor &self) {
  return toDType(self, Type, false, std::nullopt);
}

static Tensor identity(const Tensor &self) { return self; }

static Tensor copy(const Tensor &self, const Tensor &source) {
  return broadcastTo(source.to(self.getDType()), self.getSizes())
      .copy(getStridesOfCopy(self, MemoryFormat::Preserve));
}

static Tensor fill(const Tensor &self, const Operand &value) {
  requireRank(value, 0, "the value");
  return copy(self, value);
}

template <>
void ops::registerFamily<"Conversion">(OpRegistry &ops) {
  ops.add("aten::clone(Tensor self, *, MemoryFormat? memory_format=None) -> Tensor", cloneOp);
  ops.add("aten::contiguous(Tensor(a) self, *, MemoryFormat memory_format=0) -> Tensor(a)",
          contiguous);
  ops.add("aten::_to_copy(Tensor self, *, ScalarType? dtype=None, Layout? layout=None, Device? "
          "device=None, bool? pin_memory=None, bool non_blocking=False, MemoryFormat? "
          "memory_format=None) -> Tensor",
          toCopy);
  ops.add("aten::to.dtype(Tensor(a) self, ScalarType dtype, bool non_blocking=False, bool "
          "copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
          toDType);
  ops.add("aten::to.device(Tensor(a) self, Device device, ScalarType dtype, bool "
          "non_blocking=False, bool copy=False, MemoryFormat? memory_format=None) -> Tensor(a)",
          toDType);
  ops.add("aten::to.dtype_layout(Tensor(a) self, *, ScalarType? dtype=None, Layout? layout=None, "
          "Device? device=None, bool? pin_memory=None, bool non_blocking=False, bool copy=False, "
          "MemoryFormat? memory_format=None) -> Tensor(a)",
          toOptionalDType);
  ops.add("aten::to.other(Tensor(a) self, Tensor other, bool non_blocking=False, bool copy=False, "
          "MemoryFormat? memory_format=None) -> Tensor(a)",
          toOther);
  ops.add("aten::to.prim_Device(Tensor(a) self, Device? device, int? dtype=None, bool "
          "non_blocking=False, bool copy=False) -> Tensor(b|a)",
          toPrimDevice);
  // PyTorch's schemas do not say so, but these return their operand if the dtypes are equal.
  ops.add("aten::_cast_Float(Tensor(a) self, bool non_blocking=False) -> Tensor(a)",
          castTo<DType::F32>);
  ops.add("aten::_cast_Long(Tensor(a) self, bool non_blocking=False) -> Tensor(a)",
          castTo<DType::I64>);
  ops.add("aten::type_as(Tensor(a) self, Tensor other) -> Tensor(a)", typeAs);
  ops.addPointwise("prims::convert_element_type(Tensor a, ScalarType dtype) -> Tensor",
                   [](const Tensor &self, DType dtype) { return self.to(dtype); });

  ops.add("aten::alias(Tensor(a) self) -> Tensor(a)", identity);
  ops.add("prims::view_of(Tensor(a) a) -> Tensor(a)", identity);
  ops.add("aten::cpu(Tensor(a) self) -> Tensor(b|a)", identity);
  ops.add("aten::detach(Tensor(a) self) -> Tensor(a)", identity);
  ops.add("aten::detach_(Tensor(a!) self) -> Tensor(a!)", identity);
  ops.add("aten::lift_fresh(Tensor(a) self) -> Tensor(a)", identity);

  ops.add("aten::copy(Tensor self, Tensor src, bool non_blocking=False) -> Tensor", copy);
  ops.add("aten::fill.Scalar(Tensor self, Scalar value) -> Tensor", fill);
  ops.add("aten::fill.Tensor(Tensor self, Tensor value) -> Tensor", fill);
  ops.add("aten::zero(Tensor self) -> Tensor", [](const Tensor &self) { return fill(self, 0); });
  ops.add("aten::resolve_conj(Tensor(a) self) -> Tensor(a)", identity);
  ops.add("aten::resolve_neg(Tensor(a) self) -> Tensor(a)", identity);
}
