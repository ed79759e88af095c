#pragma once

#include "TensorBuilder.h"

namespace rushlight::core {

/// `value * factor`, if `value` is the scaled sums of a product of bytes plus other terms, such as
/// a bias and a residual; else null. The factor goes into each term's own scale, which leaves one
/// multiply-add for each term. Only the last bits change, as they do with the product itself.
mlir::Value foldIntoScales(TensorBuilder &builder, mlir::Value value, double factor);

} // namespace rushlight::core
