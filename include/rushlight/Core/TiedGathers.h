/// A language model's embedding is often the weight of its last matmul too. Once that is packed,
/// gathering from the packed form saves keeping the weight twice.
#pragma once

#include "rushlight/Core/CoreDialect.h"

namespace rushlight::core {

/// The gathers of `body` whose table is the transpose of this constant matrix.
llvm::SmallVector<GatherOp> findTiedGathers(mlir::Block &body, mlir::Value matrix);

/// Makes them read `matrix`, a constant with the elements of the one that they were found for.
void gatherFromColumns(llvm::ArrayRef<GatherOp> gathers, mlir::Value matrix);

} // namespace rushlight::core
