#pragma once

#include "CoreGraph.h"

namespace rushlight::trace {

/// If `factor` is integers that are scaled and shifted in half precision, the same in f32 with no
/// rounding on the way. A matmul can then apply a block's scale to a sum, and not to each term.
std::optional<ops::Node> dequantizeExactly(CoreGraph &graph, ops::Node factor);

} // namespace rushlight::trace
