#pragma once

#include "rushlight/Torch/TorchDialect.h"

#include <mlir/IR/TypeUtilities.h>

#include "rushlight/Torch/FlowDialect.h.inc"
#include "rushlight/Torch/HALDialect.h.inc"
#include "rushlight/Torch/LinalgExtDialect.h.inc"
#include "rushlight/Torch/StreamDialect.h.inc"
#include "rushlight/Torch/TorchConversionDialect.h.inc"
#include "rushlight/Torch/UtilDialect.h.inc"

#define GET_ATTRDEF_CLASSES
#include "rushlight/Torch/FlowAttributes.h.inc"
#define GET_ATTRDEF_CLASSES
#include "rushlight/Torch/HALAttributes.h.inc"

#define GET_OP_CLASSES
#include "rushlight/Torch/IREEOps.h.inc"
