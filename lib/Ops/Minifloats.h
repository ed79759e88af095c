/// What the op definitions do with minifloats, on which there is no arithmetic.
#pragma once

#include "rushlight/Ops/Value.h"

namespace rushlight::ops {

class Definition;

/// `Tensor::to`, where the tensor's dtype or the new one is a minifloat.
Tensor convertMinifloat(const Tensor &tensor, DType dtype);

/// Runs an op that computes with minifloats on widened operands, and rounds its result. It gives
/// nothing if there are none, or if the definition takes them as they are. Other ops are refused.
std::optional<std::vector<Value>> callOnMinifloats(const Definition &definition,
                                                   const std::vector<Value> &given);

} // namespace rushlight::ops
