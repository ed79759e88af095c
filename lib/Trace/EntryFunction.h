#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// Traces one entry into a function that is in no module yet. Throws Failure.
mlir::OwningOpRef<FuncOp> traceEntry(Session &session, const Entry &entry);

} // namespace rushlight::trace
