#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// Traces one entry into a function, followed by the bodies of its branches and loops. They are in
/// no module yet. Throws Failure.
Functions traceEntry(Session &session, const Entry &entry);

/// Traces them in turn, and again until all that they do with state is known.
Functions traceEntries(Session &session, llvm::ArrayRef<Entry> entries);

} // namespace rushlight::trace
