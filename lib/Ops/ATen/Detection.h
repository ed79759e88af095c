/// What the ops on boxes share.
#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// With a sum, torchvision's `roi_align`. With a maximum, each bin is the greatest of the weighted
/// pixels that its samples would add up.
Tensor reduceRegions(Combiner combiner, const Tensor &input, const Tensor &boxes,
                     const Operand &spatialScale, SymInt rows, SymInt columns, int64_t ratio,
                     bool isAligned);

} // namespace rushlight::ops
