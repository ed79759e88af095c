/// What follows from the position of an element alone. Exporters spell a write to a slice, or a
/// list of indices, as concatenations of iotas.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// The value of every element of a tensor of bools, if it compares positions and sizes whose bounds
/// decide it.
std::optional<bool> decideCondition(mlir::Value condition);

/// The part of a concatenation whose elements `op` takes, all of them and in order, or null.
mlir::Value findSlicedPart(SliceOp op);

} // namespace rushlight::core
