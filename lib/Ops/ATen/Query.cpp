/// Ops that give Python values: sizes, dtypes, and the elements of tensors of size 1.
#include "rushlight/Ops/Define.h"

using namespace rushlight;
using namespace rushlight::ops;

static Shape getSizes(const Tensor &self) { return self.getSizes(); }
static SymInt getSize(const Tensor &self, int64_t dim) { return self.getSize(dim); }
static SymInt getElementCount(const Tensor &self) { return self.getElementCount(); }

static Shape getStrides(const Tensor &self) {
  return self.revealLayout(/*withPlace=*/false).strides;
}
static SymInt getOffset(const Tensor &self) { return self.revealLayout(/*withPlace=*/true).offset; }

static SymInt getStride(const Tensor &self, int64_t dim) {
  return getStrides(self)[self.getAxis(dim)];
}

static Value item(const Tensor &self) {
  requireReal(self);
  require(eq(self.getElementCount(), 1), "expected a tensor of one element, got {}", self);
  DType dtype = self.getDType();
  Tensor number = reshape(self, {}).to(isFloat(dtype)     ? DType::F64
                                       : isInteger(dtype) ? DType::I64
                                                          : dtype);
  if (std::optional<SymInt> known = number.getKnownInteger())
    return dtype == DType::Bool ? Value(SymBool::fromBit(*known)) : Value(*known);
  if (std::optional<double> known = number.getKnownFloat())
    return *known;
  return RuntimeNumber{number.copy()};
}

template <DType Type>
static Value itemAs(const Tensor &self) {
  return item(self.to(Type));
}

static std::tuple<> assertMetadata(const Tensor &tensor, const std::optional<Shape> &sizes,
                                   const std::optional<Shape> & /*strides*/,
                                   std::optional<DType> dtype) {
  if (sizes)
    matchSizes(tensor, *sizes, "the tensor");
  if (dtype)
    require(dtype == tensor.getDType(), "expected a tensor of dtype {}, got {}", *dtype, tensor);
  return {};
}

static SymBool hasFormat(const Tensor &self, MemoryFormat format) {
  self.revealLayout(/*withPlace=*/false);
  bool fitsRank = format < MemoryFormat::ChannelsLast ||
                  self.getRank() == (format == MemoryFormat::ChannelsLast ? 4 : 5);
  return fitsRank &&
         isContiguous(self, format == MemoryFormat::Preserve ? MemoryFormat::Contiguous : format);
}

template <>
void ops::registerFamily<"Query">(OpRegistry &ops) {
  ops.add("aten::size(Tensor self) -> int[]", getSizes);
  ops.add("aten::size.int(Tensor self, int dim) -> int", getSize);
  ops.add("aten::sym_size.int(Tensor self, int dim) -> SymInt", getSize);
  ops.add("aten::len.Tensor(Tensor t) -> int", [](const Tensor &self) { return self.getSize(0); });
  ops.add("aten::dim(Tensor self) -> int",
          [](const Tensor &self) { return SymInt(self.getRank()); });
  ops.add("aten::numel(Tensor self) -> int", getElementCount);
  ops.add("aten::sym_numel(Tensor self) -> SymInt", getElementCount);
  ops.add("aten::stride(Tensor self) -> int[]", getStrides);
  ops.add("aten::stride.int(Tensor self, int dim) -> int", getStride);
  ops.add("aten::sym_stride.int(Tensor self, int dim) -> SymInt", getStride);
  ops.add("aten::storage_offset(Tensor self) -> int", getOffset);
  ops.add("aten::is_contiguous(Tensor self) -> bool",
          [](const Tensor &self) { return hasFormat(self, MemoryFormat::Contiguous); });
  ops.add("aten::is_floating_point(Tensor self) -> bool", [](const Tensor &self) {
    return SymBool(isFloat(self.getDType()) || isMinifloat(self.getDType()));
  });
  ops.add("prim::dtype(Tensor a) -> int", [](const Tensor &self) { return self.getDType(); });
  ops.add("prim::device(Tensor a) -> Device", [](const Tensor &) { return Value(Device()); });
  ops.add("prim::layout(Tensor a) -> Layout", [](const Tensor &) { return SymInt(0); });
  ops.add("aten::_assert_tensor_metadata(Tensor a, SymInt[]? size=None, SymInt[]? stride=None, "
          "ScalarType? dtype=None, *, Device? device=None, Layout? layout=None) -> ()",
          assertMetadata);

  ops.add("aten::item(Tensor self) -> Scalar", item);
  ops.add("aten::_local_scalar_dense(Tensor self) -> Scalar", item);
  ops.add("aten::ScalarImplicit(Tensor a) -> Scalar", item);
  ops.add("aten::Int.Tensor(Tensor a) -> int", itemAs<DType::I64>);
  ops.add("aten::IntImplicit(Tensor a) -> int", itemAs<DType::I64>);
  ops.add("aten::Float.Tensor(Tensor a) -> float", itemAs<DType::F64>);
  ops.add("aten::FloatImplicit(Tensor a) -> float", itemAs<DType::F64>);
  ops.add("aten::Bool.Tensor(Tensor a) -> bool", itemAs<DType::Bool>);
  ops.add("aten::sym_storage_offset(Tensor self) -> SymInt", getOffset);
  ops.add("aten::sym_is_contiguous(Tensor self, MemoryFormat memory_format=0) -> SymBool",
          hasFormat);
  ops.add("aten::is_contiguous.memory_format(Tensor self, MemoryFormat memory_format) -> bool",
          hasFormat);
}
