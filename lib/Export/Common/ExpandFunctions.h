#pragma once

#include "rushlight/Support/Primitives.h"

#include "mlir/Pass/Pass.h"

namespace rushlight::exporter {

/// Spells out the functions of floats that a dialect lacks, to within a few units in the last
/// place. It can do without Trunc, RoundEven, Expm1, Log1p, Log2, Tan, Asin, Acos, Atan, Atan2,
/// Sinh, Cosh, Erf and Rem. A Rem is exact if the quotient has at most twice the bits of the dtype,
/// less 8.
std::unique_ptr<mlir::Pass> createExpandFunctionsPass(std::vector<MapKind> lacking);

} // namespace rushlight::exporter
