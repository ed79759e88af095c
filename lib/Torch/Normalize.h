#pragma once

#include <mlir/IR/BuiltinOps.h>

namespace rushlight::torch {

/// Leaves one spelling for each construct, bridges type hints that disagree, and verifies.
/// In:    A module fresh from the parser, marked if it was cut off.
/// Fails: If the module is not valid even then.
mlir::LogicalResult normalizeAndVerify(mlir::ModuleOp module);

/// Moves the regions that global slots had before August 2022 into the module's one initializer.
/// This reorders literals, so they must have their keys by now.
mlir::LogicalResult mergeSlotInitializers(mlir::ModuleOp module);

} // namespace rushlight::torch
