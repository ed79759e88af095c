#pragma once

#include "mlir/IR/Block.h"

namespace rushlight::core {

/// torchao decodes a 4-bit float by building the bits of an f32. Where such floats only go on to be
/// the weight of a matmul, this makes them a lookup of the codes, which can then stay packed.
void tabulateDecodedWeights(mlir::Block &body);

} // namespace rushlight::core
