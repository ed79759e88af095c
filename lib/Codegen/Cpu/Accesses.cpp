#include "Accesses.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

mlir::ValueRange codegen::getIndices(mlir::Operation *op) {
  if (auto load = mlir::dyn_cast<LoadOp>(op))
    return load.getIndices();
  auto store = mlir::dyn_cast<StoreOp>(op);
  return store ? mlir::ValueRange(store.getIndices()) : mlir::ValueRange();
}

SymInt codegen::locateAccess(KernelEmitter &emitter, mlir::Operation *access, Point &point) {
  SymInt position = KernelEmitter::getExpression(access);
  for (auto [number, index] : llvm::enumerate(getIndices(access)))
    position =
        position.substitute(getIndexSymbol(number), emitter.name(emitter.compute(index, point)));
  return emitter.place(position, point);
}

void codegen::prefetchBytes(KernelEmitter &emitter, mlir::Value address, SymInt count, int level) {
  constexpr int64_t maxUnrolled = 16;
  auto prefetchLine = [&](SymInt line) {
    emitter.prefetch(emitter.getAddress(address, DType::U8, line * cacheLineBytes), level);
  };
  SymInt lines = ceilDiv(count, cacheLineBytes);
  if (!lines.isConstant() || lines.getConstantTerm() > maxUnrolled)
    return emitter.loop(lines, prefetchLine);
  for (int64_t line = 0; line < lines.getConstantTerm(); ++line)
    prefetchLine(line);
}
