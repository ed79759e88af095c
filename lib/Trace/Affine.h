#pragma once

#include "rushlight/Support/SymInt.h"

#include <mlir/IR/AffineExpr.h>

namespace rushlight::trace {

/// The value of an affine expression, given those of its dimensions and symbols.
SymInt evaluateAffine(mlir::AffineExpr expression, const Shape &dimensions, const Shape &symbols);

/// The constant `a` if `value` is `a * symbol + b` for some `b` that is free of the symbol.
std::optional<int64_t> getSlope(SymInt value, SymInt symbol);

} // namespace rushlight::trace
