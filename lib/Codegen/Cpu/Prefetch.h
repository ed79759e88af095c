#pragma once

#include "MatrixCopy.h"

namespace rushlight::codegen {

/// So many bytes of a stream must be on their way, for one core to keep memory busy.
constexpr int64_t streamedBytesAhead = 6 << 10;

/// Brings what `body` reads and writes over a rectangle into the second-level cache.
void emitMatrixPrefetch(KernelEmitter &emitter, mlir::Block &body, const Point &point,
                        const Span &rows, const Span &columns);

/// Addresses in scratch memory, for a micro-kernel to fetch between its multiplications. A core has
/// about a dozen misses in flight, so asking for more at once stalls it.
class PrefetchList {
public:
  static constexpr int64_t capacity = 1024;

  /// `memory` has room for `capacity` addresses. Without it, the list stays empty.
  PrefetchList(KernelEmitter &emitter, mlir::Value memory) : emitter(emitter), memory(memory) {}

  /// If `isWanted`, adds share `part` of `parts` of what `body` reads and writes over a rectangle.
  void add(SymBool isWanted, mlir::Block &body, const Point &point, const Span &rows,
           const Span &columns, SymInt part = 0, SymInt parts = 1);
  SymInt getCount() const { return min(count, capacity); }

private:
  KernelEmitter &emitter;
  mlir::Value memory;
  SymInt count;
};

} // namespace rushlight::codegen
