/// The steps of `extractValues`. They throw Failure or Error.
#pragma once

#include "Interpreter.h"

#include <set>

namespace rushlight::trace {

/// Makes the entry return the values that `options.returns` names, and end there. On the way it
/// inlines what hides those values, each function that runs once, and each branch that is decided.
/// Returns whether the op that gives the last value fails.
bool exposeValues(mlir::ModuleOp module, const Entry &entry, TraceOptions options);

/// What the ops of an entry reach in ways that their text does not show.
struct Reach {
  std::set<std::pair<std::string, std::string>> classesAndSlots;
  llvm::DenseSet<Operation *> functions;
};

/// Drops the entry's ops that its results do not depend on, through operands or through writes.
Reach sliceEntry(mlir::ModuleOp module, const Entry &entry, TraceOptions options, bool fails);

/// Drops the functions, globals, objects and slots that the entry does not need.
void pruneModule(mlir::ModuleOp module, FuncOp entry, const Reach &reach);

} // namespace rushlight::trace
