#pragma once

#include "rushlight/Ops/Define.h"

namespace rushlight::ops {

/// From the bytes of a quantised tensor, [..., row bytes], to its f32 elements, [..., elements].
/// `format` names a row of the table in Support/StoredBlockFormats.h.
Tensor decodeBlocks(const Tensor &blocks, const std::string &format);

/// The i8 at each index into a table of up to 16, in the form that later passes recognise.
Tensor lookUp(const std::vector<int8_t> &values, const Tensor &indices);

} // namespace rushlight::ops
