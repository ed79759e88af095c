/// What the definitions of quantised ops share.
#pragma once

#include "Define.h"

namespace rushlight::ops::onnx {

/// Bytes that stand for `(codes - zero) * scale`. The parameters broadcast to the codes.
struct Quantized {
  /// With one scale and zero point for the whole tensor.
  static Quantized perTensor(const Tensor &codes, const Tensor &scale, const OptionalTensor &zero);

  /// In f32.
  Tensor dequantize() const;

  Tensor codes, scale;
  OptionalTensor zero;
};

/// `codes - zero` in `dtype`.
Tensor center(const Tensor &codes, const OptionalTensor &zero, DType dtype);

/// `round(steps) + zero`, saturated to the integer `dtype`.
Tensor roundToCodes(const Tensor &steps, const OptionalTensor &zero, DType dtype);

/// With one scale and zero point for the whole tensor. The result has the zero point's dtype, and
/// without one `dtype`.
Tensor quantize(const Tensor &x, const Tensor &scale, const OptionalTensor &zero, DType dtype);

/// To u8, with the parameters that fit the tensor's range.
Quantized quantizeDynamically(const Tensor &x);

/// A parameter of the whole tensor, of each index along `axis`, or with a `blockSize` of each
/// block along it, in a shape that broadcasts to `sizes`.
Tensor alignToCodes(const Tensor &parameter, const Shape &sizes, int64_t axis,
                    int64_t blockSize = 0);

/// The product of two quantised matrices, in f32. The left one may have parameters for each row,
/// and the right one for each column.
Tensor multiplyQuantized(const Quantized &a, const Quantized &b);

} // namespace rushlight::ops::onnx
