/// The template that lays codes out in a `CodeLayout`. A work item is one panel.
#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Templates.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr DType word = DType::I32;

/// Makes the words of one group from a matrix of its codes.
static void packGroup(KernelEmitter &emitter, const CodeLayout &layout, const Matrix &codes,
                      const Matrix &words) {
  Lanes whole{countLanes(emitter.target, word)};
  auto apply = [&](MapKind kind, Value lhs, SymInt rhs) {
    return emitMap(emitter, kind, word,
                   {lhs, emitCast(emitter, emitter.evaluate(rhs), DType::I64, word)});
  };
  emitter.loop(layout.width / whole.width, [&](SymInt vector) {
    SymInt column = vector * whole.width + whole.getLane();
    for (CodeLayout::Field field : layout.getFields()) {
      int64_t quads = 8 / field.bits;
      auto addQuad = [&](SymInt number, SymInt quad, Value packed) {
        for (int64_t byte = 0; byte < CodeLayout::quadDepth; ++byte) {
          SymInt step = (number * quads + quad) * CodeLayout::quadDepth + byte;
          Value code = emitter.load(codes.pointer, word, step * codes.rowStride + column, whole);
          code = apply(MapKind::ShiftRight, apply(MapKind::Sub, code, layout.least), field.first);
          code = apply(MapKind::ShiftLeft, apply(MapKind::And, code, (1 << field.bits) - 1),
                       8 * byte + quad * field.bits);
          packed = emitMap(emitter, MapKind::Or, word, {packed, code});
        }
        return packed;
      };
      emitter.loop(field.bits, [&](SymInt number) {
        Value zero = emitter.splat(emitIdentity(emitter, Combiner::Sum, word), whole.width);
        Values packed = emitter.loop(quads, {zero}, [&](SymInt quad, const Values &carried) {
          return Values{addQuad(number, quad, carried[0])};
        });
        emitter.store(packed[0], words.pointer, word,
                      (field.first + number) * words.rowStride + column, whole);
      });
    }
  });
}

Workload codegen::emitCodePackKernel(KernelEmitter &emitter, const CodeLayout &layout) {
  core::KernelOp kernel = emitter.kernel;
  int64_t lanes = countLanes(emitter.target, word),
          groupSize = CodeLayout::groupDepth * layout.width;
  Shape variables = kernel.getParallelVariables(), counts = kernel.getParallel();
  SymInt depth = kernel.getInner()[0], columns = counts.back();
  SymInt groups = ceilDiv(depth, CodeLayout::groupDepth);
  counts.back() = ceilDiv(columns, layout.width);
  Matrix codes{emitter.reserveScratch(groupSize * getByteSize(word)), word, layout.width};
  Matrix words{emitter.getPointer(kernel.getPointerCount() - 1), word, layout.width};

  emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
    SymInt item = emitter.begin + offset;
    Point point = emitter.locate(item, variables, counts);
    Span columnSpan = getBlock(emitter, variables.back(), columns,
                               point.coordinates[variables.back()], layout.width);
    emitter.loop(groups, [&](SymInt group) {
      Span depthSpan =
          getBlock(emitter, kernel.getInnerVariables()[0], depth, group, CodeLayout::groupDepth);
      // Programs share equal weights, so the padding must not be left to chance.
      emitter.when(columnSpan.count * depthSpan.count < groupSize, [&] {
        emitter.vectorLoop(groupSize, lanes, [&](SymInt first, Lanes some) {
          emitter.store(emitIdentity(emitter, Combiner::Sum, word), codes.pointer, word,
                        first + some.getLane(), some);
        });
      });
      emitMatrixCopy(emitter, emitter.getBody(0), point, depthSpan, columnSpan, codes, lanes);
      packGroup(emitter, layout, codes,
                getSubmatrix(emitter, words, (item * groups + group) * layout.bits));
    });
  });
  return {product(counts), product(counts) * groups * groupSize};
}
