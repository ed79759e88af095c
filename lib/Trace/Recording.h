/// Makes the records that rushlight/Trace/WholeOps.h describes.
#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// Whether the op has no definition, and passes through.
bool isCustom(const TraceOptions &options, const Rule &rule);

/// Runs the op's definition, and records the op if the options ask for that.
Values callAndRecord(Interpreter &interpreter, const Rule &rule, Operation *op,
                     const Values &operands, std::optional<DType> declaredType);

/// Records an op that has no definition. Its results have the types that the text declares.
Values recordCustomOp(Interpreter &interpreter, const Rule &rule, Operation *op);

} // namespace rushlight::trace
