/// The generated op classes, alone in a file because they are slow to compile.
#include "rushlight/Core/CoreDialect.h"

#include "mlir/IR/Builders.h"

#define GET_OP_CLASSES
#include "rushlight/Core/CoreOps.cpp.inc"
