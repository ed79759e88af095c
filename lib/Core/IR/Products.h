#pragma once

#include "rushlight/Support/Primitives.h"

namespace rushlight::core {

/// Whether a matmul or a convolution may sum products of these types in `sum`: their compute type,
/// or i32 if both are bytes.
inline bool canSumProducts(DType lhs, DType rhs, DType sum) {
  if (sum == DType::I32 && isByte(lhs) && isByte(rhs))
    return true;
  return getComputeType(lhs) == sum && getComputeType(rhs) == sum && accepts(Combiner::Sum, sum);
}

} // namespace rushlight::core
