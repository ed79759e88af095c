/// Branches and loops that are decided at run time.
#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// A branch that cannot but fail becomes a check that it is not taken.
Values traceBranch(Interpreter &interpreter, torch::PrimIfOp op, SymBool condition);

/// Traces the trips from number `first` on. `values` are the condition and the carried values.
Values traceLoop(Interpreter &interpreter, torch::PrimLoopOp op, int64_t first, SymInt limit,
                 Values values);

/// The program's own words, whose braces are no placeholders of ours.
ops::Message quote(llvm::StringRef text);

} // namespace rushlight::trace
