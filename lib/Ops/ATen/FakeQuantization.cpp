/// Rounding to the values that a quantised tensor could hold, as in quantisation-aware training.
#include "Elementary.h"
#include "QuantizedTensor.h"

using namespace rushlight;
using namespace rushlight::ops;

/// The rounded values, and whether each lay within the range. `steps` holds the unclamped codes.
static TensorPair restore(const Tensor &self, const Tensor &steps, const Tensor &scale,
                          const Tensor &zero, SymInt least, SymInt greatest) {
  require(least <= greatest, "the range from {} to {} is empty", least, greatest);
  Tensor codes = where(steps >= least, minimum(steps, greatest), least); // NaN gives the least.
  return {((codes - zero) * scale).to(self.getDType()), (steps >= least) & (steps <= greatest)};
}

static Tensor checkZeroPoints(const Tensor &zeros, SymInt least, SymInt greatest) {
  return guard(
      zeros, (zeros >= least) & (zeros <= greatest),
      makeMessage("the range is from {} to {}, so the zero point cannot be {}", least, greatest));
}

static TensorPair roundTensor(const Tensor &self, const Operand &scale, const Operand &zero,
                              SymInt least, SymInt greatest) {
  Tensor step = getOnlyElement(scale).to(DType::F32);
  Tensor whole = getOnlyElement(zero).to(DType::I64);
  Tensor shift = (zero.isNumber() ? checkZeroPoints(whole, least, greatest) : whole).to(DType::F32);
  return restore(self, roundEven(widenFloat(self) * (1 / step)) + shift, step, shift, least,
                 greatest);
}

static TensorPair roundTensorIf(const Tensor &self, const Tensor &scale, const Tensor &zero,
                                const Tensor &enabled, SymInt least, SymInt greatest) {
  auto [rounded, isWithin] = roundTensor(self, scale, zero, least, greatest);
  Tensor isOff = equal(getOnlyElement(enabled).to(DType::I64), 0);
  return {where(isOff, self, rounded), isOff | isWithin};
}

static TensorPair roundChannels(const Tensor &self, const Tensor &scales, const Tensor &zeros,
                                int64_t dim, SymInt least, SymInt greatest) {
  requireRank(scales, 1, "the scales");
  requireRank(zeros, 1, "the zero points");
  Tensor step = alongAxis(scales, self, dim).to(DType::F32), scaled = widenFloat(self) * (1 / step);
  // A zero point that may have a fraction is added before the rounding.
  bool isWhole = isInteger(zeros.getDType());
  Tensor shift = alongAxis(isWhole ? checkZeroPoints(zeros, least, greatest) : zeros, self, dim)
                     .to(DType::F32);
  return restore(self, isWhole ? roundEven(scaled) + shift : roundEven(scaled + shift), step, shift,
                 least, greatest);
}

static Tensor roundTensorOnly(const Tensor &self, const Operand &scale, const Operand &zero,
                              SymInt least, SymInt greatest) {
  return std::get<0>(roundTensor(self, scale, zero, least, greatest));
}

static Tensor roundChannelsOnly(const Tensor &self, const Tensor &scales, const Tensor &zeros,
                                int64_t dim, SymInt least, SymInt greatest) {
  return std::get<0>(roundChannels(self, scales, zeros, dim, least, greatest));
}

static Tensor passWithinRange(const Tensor &grad, const Tensor &mask) {
  require(mask.getDType() == DType::Bool, "expected a bool mask, got {}", mask);
  return grad * mask;
}

template <>
void ops::registerFamily<"FakeQuantization">(OpRegistry &ops) {
  ops.addPointwise("aten::fake_quantize_per_tensor_affine(Tensor self, float scale, int "
                   "zero_point, int quant_min, int quant_max) -> Tensor",
                   roundTensorOnly);
  ops.addPointwise("aten::fake_quantize_per_tensor_affine.tensor_qparams(Tensor self, Tensor "
                   "scale, Tensor zero_point, int quant_min, int quant_max) -> Tensor",
                   roundTensorOnly);
  ops.add("aten::fake_quantize_per_tensor_affine_cachemask(Tensor self, float scale, int "
          "zero_point, int quant_min, int quant_max) -> (Tensor output, Tensor mask)",
          roundTensor);
  ops.add("aten::_fake_quantize_per_tensor_affine_cachemask_tensor_qparams(Tensor self, Tensor "
          "scale, Tensor zero_point, Tensor fake_quant_enabled, int quant_min, int quant_max) -> "
          "(Tensor output, Tensor mask)",
          roundTensorIf);
  ops.add("aten::fake_quantize_per_channel_affine(Tensor self, Tensor scale, Tensor zero_point, "
          "int axis, int quant_min, int quant_max) -> Tensor",
          roundChannelsOnly);
  ops.add("aten::fake_quantize_per_channel_affine_cachemask(Tensor self, Tensor scale, Tensor "
          "zero_point, int axis, int quant_min, int quant_max) -> (Tensor output, Tensor mask)",
          roundChannels);
  ops.addPointwise("aten::fake_quantize_per_tensor_affine_cachemask_backward(Tensor grad, Tensor "
                   "mask) -> Tensor",
                   passWithinRange);
  ops.addPointwise("aten::fake_quantize_per_channel_affine_cachemask_backward(Tensor grad, Tensor "
                   "mask) -> Tensor",
                   passWithinRange);
}
