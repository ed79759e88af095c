/// Lets programs that pack the same weights hold them once, as do the graphs of one PyTorch model.
#pragma once

#include "rushlight/Runtime/Memory.h"

namespace rushlight {

/// A live buffer that was given earlier and has the same bytes, or else this one. Requires that
/// neither is ever written again. Thread-safe.
Buffer shareEqualBuffer(Buffer buffer, int64_t bytes);

} // namespace rushlight
