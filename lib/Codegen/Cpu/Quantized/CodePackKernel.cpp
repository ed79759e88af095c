/// The template that lays codes out in a `CodeLayout`. A work item is one panel.
///
/// The codes of a vector's columns first become bytes in scratch memory, column after column, which
/// is how files have them. They are then transposed as quads, and so four at a time.
#include "CodePanel.h"
#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Templates.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr DType byte = DType::U8;

namespace {
class CodePacker {
public:
  CodePacker(KernelEmitter &emitter, const CodeLayout &layout)
      : emitter(emitter), layout(layout), lanes{countLanes(emitter.target, codeWord)},
        depth(emitter.kernel.getInner()[0]) {
    // The bytes stay in the second-level cache, and their rows fall in different sets.
    constexpr int64_t maxChunkDepth = 4096;
    chunkDepth = std::min<int64_t>(llvm::alignTo(depth.getRange().max, stepDepth), maxChunkDepth);
    int64_t stride = (chunkDepth / cacheLineBytes | 1) * cacheLineBytes;
    bytes = {emitter.reserveScratch(lanes.width * stride), byte, stride};
    quads = {emitter.reserveScratch(stepDepth * lanes.width), codeWord, lanes.width};
  }

  /// `columns` are those of one vector, which may be none, and `words` their part of the panel.
  void pack(const Point &point, const Span &columns, const Matrix &words) {
    emitter.loop(ceilDiv(depth, chunkDepth), [&](SymInt chunk) {
      Span span =
          getBlock(emitter, emitter.kernel.getInnerVariables()[0], depth, chunk, chunkDepth);
      // Programs share equal weights, so the padding must not be left to chance.
      emitter.when(columns.count < lanes.width || floorMod(span.count, stepDepth) > 0,
                   [&] { clearBytes(); });
      emitter.when(columns.count > 0, [&] { readBytes(point, columns, span); });
      SymInt groups = ceilDiv(span.count, CodeLayout::groupDepth);
      emitter.loop(ceilDiv(groups, stepGroups), [&](SymInt step) {
        transposeQuads(step);
        emitter.loop(min(groups - step * stepGroups, stepGroups), [&](SymInt group) {
          SymInt number = chunk * (chunkDepth / CodeLayout::groupDepth) + step * stepGroups + group;
          packGroup(getSubmatrix(emitter, quads, group * groupQuads),
                    getSubmatrix(emitter, words, number * layout.bits));
        });
      });
    });
  }

private:
  /// So much of the depth is transposed at a time: whole squares of quads, for any vector.
  static constexpr int64_t stepGroups = 2, stepDepth = stepGroups * CodeLayout::groupDepth;

  Value apply(MapKind kind, Value lhs, int64_t rhs) {
    return emitMap(emitter, kind, codeWord, {lhs, emitter.integer(lhs.getType(), rhs)});
  }

  void clearBytes() {
    Value zero = emitter.integer(emitter.getElementType(codeWord), 0);
    emitter.loop(floorDiv(bytes.rowStride, getByteSize(codeWord)), [&](SymInt vector) {
      emitter.store(zero, bytes.pointer, codeWord, vector * lanes.width + lanes.getLane(), lanes);
    });
  }

  void readBytes(const Point &point, const Span &columns, const Span &span) {
    mlir::Block &body = emitter.getBody(0);
    bool transposes =
        isReadDownColumns(emitter, body, columns.variable, span.variable, lanes.width);
    int64_t width = transposes ? lanes.width
                               : emitter.chooseWidth(body, span.variable,
                                                     emitter.target.vectorBytes, lanes.width);
    auto read = [&](Point &at) {
      return emitCast(emitter, apply(MapKind::Sub, emitter.run(body, at), layout.least), codeWord,
                      byte);
    };
    // Over a whole record, each vector's bits lie at a place that is known here.
    constexpr int64_t maxUnrolledVectors = 8;
    int64_t unrolled = std::gcd(span.multiple, maxUnrolledVectors * width);
    if (transposes || unrolled <= width)
      return emitMatrixCopy(emitter, read, transposes, point, columns, span, bytes, width);
    Lanes whole{width};
    emitter.loop(columns.count, [&](SymInt column) {
      Point inColumn = point.with(columns.variable, columns.first + column);
      emitter.loop(floorDiv(span.count, unrolled), [&](SymInt record) {
        for (int64_t within = 0; within < unrolled; within += width) {
          SymInt first = record * unrolled + within;
          Point at = inColumn.along(span.variable, span.first + first, whole);
          emitter.store(read(at), bytes.pointer, byte,
                        column * bytes.rowStride + first + whole.getLane(), whole);
        }
      });
    });
  }

  void transposeQuads(SymInt step) {
    SymInt quad = SymInt::symbol("quad"), column = SymInt::symbol("column");
    Matrix part = getSubmatrix(emitter, bytes, 0, step * stepDepth);
    auto read = [&](Point &at) {
      SymInt position = column * floorDiv(bytes.rowStride, CodeLayout::quadDepth) + quad;
      return emitter.load(part.pointer, codeWord, emitter.place(position, at), lanes);
    };
    constexpr int64_t count = stepGroups * groupQuads;
    emitMatrixCopy(emitter, read, /*transposes=*/true, Point(), {quad, 0, count, count},
                   {column, 0, lanes.width, lanes.width}, quads, lanes.width);
  }

  void packGroup(const Matrix &codes, const Matrix &words) {
    constexpr int64_t inEachByte = 0x01010101;
    Values packed(layout.bits);
    for (int64_t quad = 0; quad < groupQuads; ++quad) {
      Value all =
          emitter.load(codes.pointer, codeWord, quad * codes.rowStride + lanes.getLane(), lanes);
      for (CodeLayout::Field field : layout.getFields()) {
        Value own = apply(MapKind::ShiftRight, all, field.first);
        own = apply(MapKind::And, own, int32_t(inEachByte * ((1 << field.bits) - 1)));
        own = apply(MapKind::ShiftLeft, own, field.getShift(quad));
        Value &sum = packed[field.getWord(quad)];
        sum = sum ? emitMap(emitter, MapKind::Or, codeWord, {sum, own}) : own;
      }
    }
    for (int64_t row = 0; row < layout.bits; ++row)
      emitter.store(packed[row], words.pointer, codeWord, row * words.rowStride + lanes.getLane(),
                    lanes);
  }

  KernelEmitter &emitter;
  const CodeLayout &layout;
  Lanes lanes;
  SymInt depth;
  int64_t chunkDepth;
  /// The former has a row for each column, and the latter one for each quad.
  Matrix bytes, quads;
};
} // namespace

Workload codegen::emitCodePackKernel(KernelEmitter &emitter, const CodeLayout &layout) {
  core::KernelOp kernel = emitter.kernel;
  int64_t lanes = countLanes(emitter.target, codeWord);
  Shape variables = kernel.getParallelVariables(), counts = kernel.getParallel();
  SymInt columns = counts.back(), groups = ceilDiv(kernel.getInner()[0], CodeLayout::groupDepth);
  counts.back() = ceilDiv(columns, layout.width);
  Matrix words{emitter.getPointer(kernel.getPointerCount() - 1), codeWord, layout.width};
  CodePacker packer(emitter, layout);

  emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
    SymInt item = emitter.begin + offset;
    Point point = emitter.locate(item, variables, counts);
    emitter.loop(layout.width / lanes, [&](SymInt vector) {
      SymInt first = point.coordinates[variables.back()] * layout.width + vector * lanes;
      Span span{variables.back(), first, lanes, lanes};
      if (floorMod(columns, layout.width) != 0)
        span = {span.variable, first, emitter.let(max(min(columns - first, lanes), 0), lanes)};
      packer.pack(point, span,
                  getSubmatrix(emitter, words, item * groups * layout.bits, vector * lanes));
    });
  });
  return {product(counts), product(counts) * groups * CodeLayout::groupDepth * layout.width};
}
