/// PyTorch's quantised tensors, such as those of `torch.qint8`. They exist only in the trace.
#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// Stands for `(codes - zero) * scale`.
struct QuantizedTensor : Object {
  QuantizedTensor(Tensor codes, Tensor scale, Tensor zero)
      : codes(std::move(codes)), scale(std::move(scale)), zero(std::move(zero)) {}

  Tensor codes;
  /// An f64 and an i64, of rank 0 or with one element for each channel.
  Tensor scale, zero;
};

/// Null unless the value is one.
const QuantizedTensor *findQuantized(const Value &value);

/// Runs an op for plain tensors on operands that include quantised ones. It gives nothing if there
/// are none, or if the definition takes them as they are.
std::optional<std::vector<Value>> callOnQuantized(const Definition &definition,
                                                  const std::vector<Value> &given);

/// Requires one element, and gives it with rank 0.
Tensor getOnlyElement(const Tensor &tensor);
/// A parameter for each index along `dim`, in a shape that broadcasts to the input.
Tensor alongAxis(const Tensor &values, const Tensor &input, int64_t dim);

} // namespace rushlight::ops
