/// Branches and loops that are decided at run time.
#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// Runs the path for a condition that is `taken`, and gives what it yields.
using BranchRunner = llvm::function_ref<Values(bool taken)>;
/// Takes the number of the trip and then the carried values. Gives whether another trip follows,
/// and then the values for it.
using TripRunner = llvm::function_ref<Values(const Values &)>;

// In each of these, the paths may use the operands of `op` and all that its regions use.

/// Follows one path if the condition is known, and else traces both. One that always fails becomes
/// a check that it is not taken.
Values evaluateBranch(Interpreter &interpreter, Operation *op, SymBool condition, BranchRunner run);

/// Unrolls the trips that are known to run, unless they are many, and traces the rest. `values` are
/// the condition and the carried values.
Values evaluateLoop(Interpreter &interpreter, Operation *op, SymInt limit, Values values,
                    TripRunner run);
/// Leaves the trips from number `first` on to run time.
Values traceLoop(Interpreter &interpreter, Operation *op, int64_t first, SymInt limit,
                 Values values, TripRunner run);

/// Makes a message of the program's own words, so that no `{}` in them is taken for a placeholder.
ops::Message quote(llvm::StringRef text);

} // namespace rushlight::trace
