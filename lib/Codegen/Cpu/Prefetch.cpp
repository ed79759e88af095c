#include "Prefetch.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;

namespace {
/// An access that covers a rectangle with rows of whole cache lines.
struct Lines {
  mlir::Value pointer;
  DType dtype;
  SymInt position;
  Span outer, inner;

  int64_t countPerLine() const { return cacheLineBytes / getByteSize(dtype); }
  SymInt countPerRow() const { return ceilDiv(inner.count, countPerLine()); }

  /// Gives `visit` the number and the address of each line.
  void forEach(KernelEmitter &emitter, const Point &point,
               llvm::function_ref<void(SymInt, mlir::Value)> visit) const {
    emitter.loop(outer.count, [&](SymInt row) {
      Point inRow = point.with(outer.variable, outer.first + row);
      emitter.loop(countPerRow(), [&](SymInt line) {
        // If the rows start within lines, the rectangle before has brought in the first.
        Point at = inRow.with(inner.variable, inner.first + (line + 1) * countPerLine() - 1);
        visit(row * countPerRow() + line,
              emitter.getAddress(pointer, dtype, emitter.place(position, at)));
      });
    });
  }
};
} // namespace

static llvm::SmallVector<Lines> findLines(KernelEmitter &emitter, mlir::Block &body,
                                          const Span &rows, const Span &columns) {
  llvm::SmallVector<Lines> found;
  for (mlir::Operation &op : body) {
    auto load = mlir::dyn_cast<core::LoadOp>(op);
    auto store = mlir::dyn_cast<core::StoreOp>(op);
    SymInt position = KernelEmitter::getExpression(&op);
    // What repeats along either axis is in the cache already.
    if (!(load ? load.getIndices().empty() : store && store.getIndices().empty()) ||
        !position.dependsOn(rows.variable) || !position.dependsOn(columns.variable))
      continue;
    auto isAlong = [&](const Span &span) {
      return position.substitute(span.variable, 1) - position.substitute(span.variable, 0) == 1;
    };
    if (isAlong(rows) || isAlong(columns))
      found.push_back({emitter.getPointer(load ? load.getPointer() : store.getPointer()),
                       core::getTensorType(load ? load.getResult() : store.getValue()).getDType(),
                       position, isAlong(columns) ? rows : columns,
                       isAlong(columns) ? columns : rows});
  }
  return found;
}

void codegen::emitMatrixPrefetch(KernelEmitter &emitter, mlir::Block &body, const Point &point,
                                 const Span &rows, const Span &columns) {
  for (const Lines &lines : findLines(emitter, body, rows, columns))
    lines.forEach(emitter, point, [&](SymInt, mlir::Value line) { emitter.prefetch(line, 2); });
}

void PrefetchList::add(SymBool isWanted, mlir::Block &body, const Point &point, const Span &rows,
                       const Span &columns, SymInt part, SymInt parts) {
  if (!memory)
    return;
  for (Lines lines : findLines(emitter, body, rows, columns)) {
    SymInt share = emitter.let(ceilDiv(lines.outer.count, parts));
    lines.outer.first = lines.outer.first + part * share;
    lines.outer.count = emitter.let(
        max(min(share, lines.outer.count - part * share), 0) * isWanted.asInt(), maxSize >> 16);
    lines.forEach(emitter, point, [&](SymInt number, mlir::Value line) {
      mlir::LLVM::StoreOp::create(
          emitter, line, emitter.getAddress(memory, DType::I64, min(count + number, capacity - 1)));
    });
    count = emitter.let(count + lines.outer.count * lines.countPerRow());
  }
}
