#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// Prepares for fusion the quantisations whose parameters follow from the range of a whole tensor.
/// Left alone, the range and all the codes would be one row of one kernel, and so one thread's.
/// Afterwards the kernel that makes the tensor finds the range of each row, a small one finds the
/// parameters, and a third writes the codes.
void scheduleDynamicRanges(llvm::ArrayRef<CastOp> quantizations);

} // namespace rushlight::core
