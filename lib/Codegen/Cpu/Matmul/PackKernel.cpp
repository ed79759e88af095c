/// The template that lays a matmul's right operand out in panels. A work item is one panel.
#include "Common/Rewrite/PanelLayout.h"
#include "FmaTile.h"
#include "NarrowOperands.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

namespace {
enum PackBody : size_t { OperandBody };
} // namespace

Workload codegen::emitPackKernel(KernelEmitter &emitter) {
  KernelOp kernel = emitter.kernel;
  mlir::Block &body = emitter.getBody(OperandBody);
  DType dtype = emitter.getYieldedType(OperandBody);
  PanelLayout layout = PanelLayout::of(kernel);
  int64_t width = layout.width, lanes = countLanes(emitter.target, dtype);
  Shape variables = kernel.getParallelVariables(), counts = kernel.getParallel();
  SymInt depth = kernel.getInner()[0], columns = counts.back();
  SymInt panelSize = layout.pad(depth) * width;
  counts.back() = ceilDiv(columns, width);
  emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
    SymInt item = emitter.begin + offset;
    Point point = emitter.locate(item, variables, counts);
    Span columnSpan =
        getBlock(emitter, variables.back(), columns, point.coordinates[variables.back()], width);
    Value panel = emitter.getAddress(emitter.getPointer(kernel.getPointerCount() - 1), dtype,
                                     item * panelSize);
    // The padding is multiplied too, and stray subnormal numbers would be slow.
    emitter.when(columnSpan.count < width, [&] {
      emitter.vectorLoop(panelSize, lanes, [&](SymInt first, Lanes some) {
        emitter.store(emitter.constant(emitter.getElementType(dtype), 0), panel, dtype,
                      first + some.getLane(), some);
      });
    });
    Span depthSpan = getBlock(emitter, kernel.getInnerVariables()[0], depth, 0, depth);
    if (layout.group > 1)
      copyInGroups(emitter, body, point, depthSpan, columnSpan, panel, layout);
    else
      emitMatrixCopy(emitter, body, point, depthSpan, columnSpan, {panel, dtype, width}, lanes);
  });
  return {product(counts), product(counts) * panelSize};
}
