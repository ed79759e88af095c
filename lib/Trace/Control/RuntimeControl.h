/// Branches and loops that are decided at run time.
#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// The block that runs if the condition is `taken`.
mlir::Block &getBranch(torch::PrimIfOp op, bool taken);

/// Traces both branches. One that always fails becomes a check that it is not taken.
Values traceBranch(Interpreter &interpreter, torch::PrimIfOp op, SymBool condition);

/// Traces the trips from number `first` on. `values` are the condition and the carried values.
Values traceLoop(Interpreter &interpreter, torch::PrimLoopOp op, int64_t first, SymInt limit,
                 Values values);

/// Makes a message of the program's own words, so that no `{}` in them is taken for a placeholder.
ops::Message quote(llvm::StringRef text);

} // namespace rushlight::trace
