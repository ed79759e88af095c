/// Runs a matmul's last body, which makes results of its finished sums.
#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

/// On a tile of sums that is still in the first-level cache. It is a loop, and no part of the
/// unrolled tile, so that a long body costs neither registers nor compile time there.
void emitEpilogueInMemory(KernelEmitter &emitter, const Point &point, const Span &rows,
                          const Span &columns, const Matrix &sums);

/// On one vector of sums, whose place is `vector`.
void emitEpilogueInRegisters(KernelEmitter &emitter, Point vector, mlir::Value sums);

} // namespace rushlight::codegen
