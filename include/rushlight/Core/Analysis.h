/// Small questions about `core` values that several passes ask.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// On an elementwise op that each of its readers should compute for itself.
constexpr llvm::StringLiteral recomputedAttrName = "core.recomputed";

/// Whether `op` only rearranges the elements of its one operand. Null is allowed.
bool isView(mlir::Operation *op);

/// Whether `op` costs so little that each user should compute it again: a view, a cast that does
/// not narrow, a constant or an iota. Null is allowed.
bool isFree(mlir::Operation *op);

/// Follows views to the value whose elements they rearrange.
mlir::Value skipViews(mlir::Value value);

/// Follows reshapes and bitcasts to the value whose bytes they name.
mlir::Value skipAliases(mlir::Value value);

/// The one element that `op` surrounds its update with, or null if it does anything else.
mlir::Value findPaddingValue(InsertOp op);

/// After fusion: follows aliases and in-place launches to the value that brought the memory.
mlir::Value getAllocation(mlir::Value value);

/// After fusion: the last op that touches each allocation.
llvm::DenseMap<mlir::Value, mlir::Operation *> findLastUsers(mlir::Block &body);

/// Finds the values that are the same on every call, and that could be computed at load time.
llvm::DenseSet<mlir::Value> findConstantValues(mlir::Block &body);

/// Finds the values that are the same on every call and that may be kept from load time: those no
/// larger than the weights they come from, and small tables.
llvm::DenseSet<mlir::Value> findLoadTimeValues(mlir::Block &body);

} // namespace rushlight::core
