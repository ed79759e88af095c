/// The `prims` that differ from every ATen op in their operands or meaning. Aliases.cpp lists those
/// that do not, and the views and reductions are with their families.
#include "Compose.h"

using namespace rushlight;
using namespace rushlight::ops;

static Tensor divideByDType(const Tensor &self, const Tensor &other) {
  if (!isIntegerOrBool(getPromotedType({self, other})))
    return self / other;
  return callOp("aten.div.Tensor_mode", {self, other, std::string("trunc")});
}

static Tensor cubeRoot(const Tensor &self) {
  Tensor x = widenFloat(self);
  return callOp("aten.copysign.Tensor", {pow(abs(x), 1.0 / 3), x}).to(self.getDType());
}

static Tensor fullOfSizes(const Shape &sizes, const Operand &value, DType dtype) {
  requireValidSizes(sizes);
  return full(sizes, value, dtype);
}

static Tensor fullOfLayout(const Tensor &self, const Operand &value, DType dtype) {
  return full(self.getSizes(), value, dtype).copy(getStridesOfCopy(self, MemoryFormat::Preserve));
}

static Tensor makeStrided(const Shape &sizes, const Shape &strides, DType dtype) {
  return callOp("aten.empty_strided", {toList(sizes), toList(strides), SymInt(encodeDType(dtype))});
}

static Tensor drawUniformOfSizes(const Shape &sizes, double low, double high, DType dtype,
                                 const Shape &strides) {
  return callOp("aten.uniform_", {makeStrided(sizes, strides, dtype), low, high});
}

static Tensor drawNormalOfSizes(const Shape &sizes, double mean, double deviation, DType dtype) {
  return callOp("aten.normal_functional", {fullOfSizes(sizes, 0, dtype), mean, deviation});
}

/// None of the transforms is normalized.
static Tensor callTransform(std::string_view name, const Tensor &self, const Shape &dims,
                            const Value &last) {
  return callOp(name, {self, toList(dims), SymInt(0), last});
}

template <>
void ops::registerFamily<"Prims">(OpRegistry &ops) {
  ops.addPointwise("prims::div(Tensor self, Tensor other) -> Tensor", divideByDType);
  ops.addPointwise("prims::cbrt(Tensor self) -> Tensor", cubeRoot);
  ops.add("prims::full(SymInt[] shape, Scalar fill_value, *, ScalarType dtype, Device device, bool "
          "requires_grad) -> Tensor",
          fullOfSizes);
  ops.add("prims::full_like(Tensor a, Scalar fill_value, *, ScalarType dtype, Device device, bool "
          "requires_grad) -> Tensor",
          fullOfLayout);
  ops.add("prims::empty(SymInt[] shape, *, ScalarType dtype, Device device, bool requires_grad) -> "
          "Tensor",
          [](const Shape &sizes, DType dtype) { return fullOfSizes(sizes, 0, dtype); });
  ops.add("prims::empty_strided(SymInt[] shape, SymInt[] strides, *, ScalarType dtype, Device "
          "device, bool requires_grad) -> Tensor",
          makeStrided);
  ops.add(
      "prims::scalar_tensor(Scalar s, *, ScalarType? dtype=None, Device? device=None) -> Tensor",
      [](const Operand &value, OptionalDType dtype) {
        return value.to(dtype.value_or(DType::F32));
      });
  ops.addPointwise("prims::device_put(Tensor a, Device device, bool non_blocking=False) -> Tensor",
                   [](const Tensor &self) { return self; });
  ops.add("prims::uniform(SymInt[] shape, *, Scalar low, Scalar high, ScalarType dtype, Device "
          "device, SymInt[] stride, Generator? generator=None) -> Tensor",
          drawUniformOfSizes);
  ops.add("prims::normal(SymInt[] shape, *, Scalar mean, Scalar std, ScalarType dtype, Device "
          "device, bool requires_grad, Generator? generator=None) -> Tensor",
          drawNormalOfSizes);
  ops.add("prims::fft_r2c(Tensor self, *, int[] dim, bool onesided) -> Tensor",
          [](const Tensor &self, const Shape &dims, bool isOneSided) {
            return callTransform("aten._fft_r2c", self, dims, SymBool(isOneSided));
          });
  ops.add("prims::fft_c2c(Tensor self, *, int[] dim, bool forward) -> Tensor",
          [](const Tensor &self, const Shape &dims, bool isForward) {
            return callTransform("aten._fft_c2c", self, dims, SymBool(isForward));
          });
  ops.add("prims::fft_c2r(Tensor self, *, int[] dim, SymInt last_dim_size) -> Tensor",
          [](const Tensor &self, const Shape &dims, SymInt length) {
            return callTransform("aten._fft_c2r", self, dims, length);
          });
}
