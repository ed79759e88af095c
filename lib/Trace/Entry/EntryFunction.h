#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// Traces one entry into a function, followed by the bodies of its branches and loops. They are in
/// no module yet. Throws Failure.
Functions traceEntry(ModuleTrace &moduleTrace, const Entry &entry);

/// Traces all the entries, and repeats that until it finds nothing new that they do with state.
Functions traceEntries(ModuleTrace &moduleTrace, llvm::ArrayRef<Entry> entries);

} // namespace rushlight::trace
