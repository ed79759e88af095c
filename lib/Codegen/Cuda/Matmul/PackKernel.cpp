/// Lays out the codes and the parameters of a quantised weight in panels, at load time. A thread
/// makes one element of the result.
#include "BodyMatrix.h"
#include "Common/Rewrite/CodeLayout.h"
#include "Common/Rewrite/PanelLayout.h"
#include "Cuda/Loop/Coalescing.h"
#include "Templates.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

/// The element at a depth, in the thread's column.
using Reader = llvm::function_ref<Value(SymInt)>;

/// Row `row` of a panel of words, which holds one field of some codes.
static Value packWord(CudaEmitter &emitter, const CodeLayout &layout, SymInt row, Reader read) {
  constexpr DType word = DType::I32;
  auto apply = [&](MapKind kind, Value lhs, SymInt rhs) {
    return emitter.map(kind, word, {lhs, emitter.convert(emitter.evaluate(rhs), DType::I64, word)});
  };
  SymInt group = floorDiv(row, layout.bits), within = floorMod(row, layout.bits);
  Values packed = {emitter.integer(emitter.getI32Type(), 0)};
  for (CodeLayout::Field field : layout.getFields()) {
    int64_t codes = CodeLayout::groupDepth / field.bits;
    SymBool isOwn = within >= field.first && within <= field.first + field.bits - 1;
    packed = emitter.loop(isOwn.asInt() * codes, packed, [&](SymInt code, const Values &before) {
      Value bits = read(group * CodeLayout::groupDepth + (within - field.first) * codes + code);
      bits = apply(MapKind::ShiftRight, apply(MapKind::Sub, bits, layout.least), field.first);
      bits = apply(MapKind::ShiftLeft, apply(MapKind::And, bits, (1 << field.bits) - 1),
                   floorDiv(code, CodeLayout::quadDepth) * field.bits +
                       floorMod(code, CodeLayout::quadDepth) * 8);
      return Values{emitter.map(MapKind::Or, word, {before[0], bits})};
    });
  }
  return packed[0];
}

bool ptx::emitPackKernel(CudaEmitter &emitter) {

  core::KernelOp kernel = emitter.kernel;
  std::optional<CodeLayout> codes = CodeLayout::of(kernel);
  int64_t width = PanelLayout::of(kernel).width;
  DType dtype = emitter.getYieldedType(0);
  Shape variables = kernel.getParallelVariables(), counts = kernel.getParallel();
  BodyMatrix source{&emitter.getBody(0),
                    {kernel.getInnerVariables(), kernel.getInner()},
                    {{variables.back()}, {counts.back()}}};
  SymInt depth = source.rows.getSize();
  SymInt rows = codes ? ceilDiv(depth, CodeLayout::groupDepth) * codes->bits : depth;

  // The result is [batch..., panels, rows, width].
  Shape own = {SymInt::symbol("panel"), SymInt::symbol("row"), SymInt::symbol("column")};
  Shape sizes = {ceilDiv(counts.back(), width), rows, width};
  variables.pop_back();
  counts.pop_back();
  llvm::append_range(variables, own);
  llvm::append_range(counts, sizes);
  forEachItem(emitter, product(counts), codes ? "codes" : "panels", [&](SymInt item) {
    Point place = emitter.locate(item, variables, counts);
    SymInt row = emitter.place(own[1], place);
    auto read = [&](SymInt step) {
      Point point =
          source.locate(emitter, place, step, emitter.place(own[0] * width + own[2], place));
      return computeOperand(emitter, *source.body, point, dtype);
    };
    emitter.store(codes ? packWord(emitter, *codes, row, read) : read(row),
                  emitter.getPointer(kernel.getPointerCount() - 1), dtype, item);
  });
  return true;
}
