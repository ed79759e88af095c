#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// From the bytes of a quantised tensor, [..., row bytes], to its f32 elements, [..., elements].
/// `format` names a row of the table in Support/StoredBlockFormats.h.
Tensor decodeBlocks(const Tensor &blocks, const std::string &format);

} // namespace rushlight::ops
