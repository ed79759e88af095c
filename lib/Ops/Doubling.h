/// Scans and reductions for which there is no Combiner. They take a logarithmic number of passes.
#pragma once

#include "rushlight/Ops/Tensor.h"

namespace rushlight::ops {

/// Associative, and elementwise.
using Combine = Tensor (*)(const Tensor &earlier, const Tensor &later);

/// Each element combined with all before it along an axis.
Tensor scanByDoubling(const Tensor &input, int64_t axis, Combine combine);
/// Combines along ascending axes, which the result lacks.
Tensor reduceByDoubling(const Tensor &input, const Axes &axes, const Operand &identity,
                        Combine combine);

} // namespace rushlight::ops
