#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace rushlight::torch {

/// Gives a key to each constant whose data is not in the file, unless it has one. Fails if a
/// resource's data does not fit its type.
mlir::LogicalResult assignWeightKeys(mlir::ModuleOp module);

/// Moves the keys into the text's own syntax, from which reading it again gives the same ones.
void spellOutWeightKeys(mlir::ModuleOp module);

} // namespace rushlight::torch
