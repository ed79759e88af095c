#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::exporter {

/// Adds the primitives that compute `op` before it. They cost n² for a length n that is symbolic or
/// has no factor up to 64.
mlir::Value expandFourier(core::FourierOp op);

} // namespace rushlight::exporter
