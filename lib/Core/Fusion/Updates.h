/// Writes through views, such as `cache[layer, :, positions] = keys`.
///
/// The trace spells one as an update of the view, and then puts each view back into its parent.
/// Taken literally that copies the whole view twice, to change a few elements.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// An insert or scatter that can write straight into what its target is a view of.
struct Update {
  mlir::Operation *writer;
  /// From the writer's target up to the whole tensor.
  llvm::SmallVector<mlir::Operation *> views;
};

/// Rewrites each such write to end in one insert into the whole tensor, and its readers to take
/// their views of that. Returns the updates by those inserts.
llvm::DenseMap<mlir::Operation *, Update> gatherUpdates(mlir::Block &body);

} // namespace rushlight::core
