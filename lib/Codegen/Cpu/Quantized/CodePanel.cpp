#include "CodePanel.h"

#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Matmul/MatmulProblem.h"
#include "Cpu/Prefetch.h"
#include "rushlight/Support/Error.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Value;

DequantizeOp PackedPanel::getWeight(KernelEmitter &emitter) {
  auto weight = emitter.getBody(RightBody).back().getOperand(0).getDefiningOp<DequantizeOp>();
  if (!weight || !emitter.kernel.getInner()[0].isConstant())
    fail("the kernel '{}' has a layout of codes, but no quantised operand of a static depth",
         emitter.kernel.getSymName().str());
  return weight;
}

/// `CodeLayout::store` makes the words of the first field the first operand of all later steps.
static LoadOp findWords(Value codes) {
  while (!codes.getDefiningOp<LoadOp>()) {
    RUSHLIGHT_ASSERT(codes.getDefiningOp()->getNumOperands() > 0);
    codes = codes.getDefiningOp()->getOperand(0);
  }
  return codes.getDefiningOp<LoadOp>();
}

PackedPanel::PackedPanel(KernelEmitter &emitter, const ByteFormat &format,
                         const ByteSchedule &schedule, const Point &point, SymInt firstColumn)
    : emitter(emitter), format(format), point(point), firstColumn(firstColumn),
      streams(!schedule.unpacksStrips), wordsLoad(findWords(getWeight(emitter).getCodes())) {
  depthAhead = streams ? streamedBytesAhead / getGroupBytes() * CodeLayout::groupDepth
                       : schedule.stripBlocks * format.blockDepth;
  KernelOp kernel = emitter.kernel;
  Point corner = point.with(kernel.getInnerVariables()[0], 0)
                     .with(kernel.getParallelVariables().back(), firstColumn);
  words = emitter.getAddress(emitter.getPointer(wordsLoad.getPointer()), codeWord,
                             emitter.place(wordsLoad.getPosition(), corner));
}

int64_t PackedPanel::countLinesAhead() const {
  return llvm::divideCeil(depthAhead / CodeLayout::groupDepth * getGroupBytes(), cacheLineBytes);
}

SymInt PackedPanel::countBytesAhead(LoadOp load) const {
  // A parameter may be shared by a longer stretch of the depth than a block.
  constexpr int64_t longestRun = 256;
  SymInt step = emitter.kernel.getInnerVariables()[0], position = load.getPosition();
  if (!position.dependsOn(step))
    return format.layout.width * getByteSize(getDType(load));
  SymInt distance = position.substitute(step, int64_t(llvm::alignTo(depthAhead, longestRun))) -
                    position.substitute(step, 0);
  return distance.getConstant().value_or(0) * getByteSize(getDType(load));
}

void PackedPanel::prefetchLines(SymInt block, SymInt first, SymInt count) const {
  Value start = getAddress(block * (format.blockDepth / CodeLayout::groupDepth));
  emitter.loop(count, [&](SymInt line) {
    emitter.prefetch(emitter.getAddress(start, DType::U8, (first + line) * cacheLineBytes),
                     streams ? 1 : 2);
  });
}

void PackedPanel::prefetchStart() const {
  KernelOp kernel = emitter.kernel;
  Point corner = point.with(kernel.getInnerVariables()[0], 0)
                     .with(kernel.getParallelVariables().back(), firstColumn);
  for (LoadOp load : emitter.getBody(RightBody).getOps<LoadOp>()) {
    if (load.getPointer() == LoadOp(wordsLoad).getPointer() || !load.getIndices().empty())
      continue;
    Value start = emitter.getAddress(emitter.getPointer(load.getPointer()), getDType(load),
                                     emitter.place(load.getPosition(), corner));
    emitter.loop(ceilDiv(countBytesAhead(load), cacheLineBytes), [&](SymInt line) {
      emitter.prefetch(emitter.getAddress(start, DType::U8, line * cacheLineBytes), 1);
    });
  }
  prefetchLines(0, 0, countLinesAhead());
}

Value PackedPanel::getAddress(SymInt group) const {
  return emitter.getAddress(words, DType::U8, group * getGroupBytes());
}

/// Each quad asks for its share of a group's cache lines.
void PackedPanel::prefetchCodes(SymInt group, int64_t quad) const {
  int64_t lines = llvm::divideCeil(getGroupBytes(), cacheLineBytes);
  for (int64_t line = quad * lines / groupQuads; line < (quad + 1) * lines / groupQuads; ++line)
    emitter.prefetch(emitter.getAddress(getAddress(group), DType::U8,
                                        (countLinesAhead() + line) * cacheLineBytes),
                     1);
}

/// Replaces each byte of `indices` with its entry of `table`, less `bias`. Every CPU that
/// multiplies bytes can shuffle them too, within each 16.
static Value lookUp(KernelEmitter &emitter, llvm::ArrayRef<int64_t> table, int64_t bias,
                    Value indices) {
  int64_t count = countLanes(emitter.target, codeWord) * getByteSize(codeWord);
  auto type = mlir::VectorType::get(count, emitter.getI8Type());
  llvm::SmallVector<int8_t> entries;
  for (int64_t lane = 0; lane < count; ++lane)
    entries.push_back(int8_t(table[lane % table.size()] - bias));
  const char *name = !emitter.target.has("ssse3") ? "llvm.aarch64.neon.tbl1"
                     : count == 64                ? "llvm.x86.avx512.pshuf.b.512"
                     : count == 32                ? "llvm.x86.avx2.pshuf.b"
                                                  : "llvm.x86.ssse3.pshuf.b.128";
  Values operands = {emitter.make<mlir::arith::ConstantOp>(
                         mlir::DenseElementsAttr::get(type, llvm::ArrayRef(entries))),
                     emitter.make<mlir::LLVM::BitcastOp>(type, indices)};
  auto call =
      mlir::LLVM::CallIntrinsicOp::create(emitter, type, emitter.getStringAttr(name), operands);
  return emitter.make<mlir::LLVM::BitcastOp>(indices.getType(), call.getResult(0));
}

Values PackedPanel::loadQuads(SymInt group, int64_t quad) const {
  constexpr int64_t inEachByte = 0x01010101;
  const CodeLayout &layout = format.layout;
  Lanes whole{countLanes(emitter.target, codeWord)};
  auto apply = [&](MapKind kind, Value lhs, int64_t rhs) {
    return emitMap(emitter, kind, codeWord, {lhs, emitter.integer(lhs.getType(), rhs)});
  };
  if (streams)
    prefetchCodes(group, quad);
  Values vectors;
  for (int64_t column = 0; column < layout.width; column += whole.width) {
    Value codes;
    for (CodeLayout::Field field : layout.getFields()) {
      SymInt position = field.getWord(quad) * layout.width + column + whole.getLane();
      Value own = emitter.load(getAddress(group), codeWord, position, whole);
      int64_t distance = field.getShift(quad) - field.first;
      own = apply(distance < 0 ? MapKind::ShiftLeft : MapKind::ShiftRight, own, std::abs(distance));
      own = apply(MapKind::And, own, inEachByte * ((1 << field.bits) - 1) << field.first);
      codes = codes ? emitMap(emitter, MapKind::Or, codeWord, {codes, own}) : own;
    }
    vectors.push_back(layout.table.empty()
                          ? format.dot.prepare(emitter, codes)
                          : lookUp(emitter, layout.table, format.dot.getBias(), codes));
  }
  return vectors;
}

/// `at` has computed them for the panel's first vector.
void PackedPanel::prefetchParameters(const Point &at) const {
  Point first = at.with(emitter.kernel.getParallelVariables().back(), firstColumn);
  for (LoadOp load : emitter.getBody(RightBody).getOps<LoadOp>()) {
    if (!at.values.contains(load) || load.getPosition().isConstant())
      continue;
    int64_t bytes = getByteSize(load.getType().getDType());
    SymInt ahead = emitter.place(load.getPosition(), first) * bytes + countBytesAhead(load);
    for (int64_t line = 0; line < format.layout.width * bytes; line += cacheLineBytes)
      emitter.prefetch(
          emitter.getAddress(emitter.getPointer(load.getPointer()), DType::U8, ahead + line), 1);
  }
}

CodePanel::Parameters PackedPanel::loadParameters(SymInt run) const {
  KernelOp kernel = emitter.kernel;
  DequantizeOp weight = getWeight(emitter);
  // The last run may be all padding.
  SymInt last = floorDiv(kernel.getInner()[0] - 1, format.runDepth);
  if (last + 1 != format.blocks * format.countRuns())
    run = emitter.let(min(run, last));
  Point inRun = point.with(kernel.getInnerVariables()[0], run * format.runDepth);
  // Whatever differs by column lies in panels too, so the lanes past the last need no mask.
  Lanes whole{countLanes(emitter.target, codeWord)};
  Parameters parameters;
  for (int64_t column = 0; column < format.layout.width; column += whole.width) {
    Point at = inRun.along(kernel.getParallelVariables().back(), firstColumn + column, whole);
    auto compute = [&](Value value) {
      return emitter.splat(emitter.compute(value, at), whole.width);
    };
    if (format.hasScales)
      parameters.scales.push_back(compute(weight.getScales()));
    if (format.hasOffsets)
      parameters.offsets.push_back(compute(weight.getOffsets()));
    if (column == 0)
      prefetchParameters(at);
  }
  return parameters;
}

Strip::Strip(KernelEmitter &emitter, const ByteFormat &format, int64_t blocks)
    : emitter(emitter), format(format) {
  auto reserve = [&](DType dtype, int64_t rows) {
    int64_t width = format.layout.width;
    return Matrix{emitter.reserveScratch(rows * width * getByteSize(dtype)), dtype, width};
  };
  quads = reserve(codeWord, blocks * format.blockDepth / CodeLayout::quadDepth);
  scales = reserve(DType::F32, blocks * format.countRuns());
  offsets = reserve(DType::F32, blocks * format.countRuns());
}

Values Strip::loadRow(const Matrix &matrix, SymInt row) const {
  Lanes whole{countLanes(emitter.target, codeWord)};
  Values vectors;
  for (int64_t column = 0; column < format.layout.width; column += whole.width)
    vectors.push_back(emitter.load(matrix.pointer, matrix.dtype,
                                   row * matrix.rowStride + column + whole.getLane(), whole));
  return vectors;
}

void Strip::storeRow(const Values &vectors, const Matrix &matrix, SymInt row) const {
  Lanes whole{countLanes(emitter.target, codeWord)};
  for (auto [number, vector] : llvm::enumerate(vectors))
    emitter.store(vector, matrix.pointer, matrix.dtype,
                  row * matrix.rowStride + number * whole.width + whole.getLane(), whole);
}

void Strip::fill(const CodePanel &source, SymInt firstBlock, SymInt blocks) const {
  int64_t blockGroups = format.blockDepth / CodeLayout::groupDepth;
  emitter.loop(blocks * blockGroups, [&](SymInt group) {
    for (int64_t quad = 0; quad < groupQuads; ++quad)
      storeRow(source.loadQuads(firstBlock * blockGroups + group, quad), quads,
               group * groupQuads + quad);
  });
  emitter.loop(blocks * format.countRuns(), [&](SymInt run) {
    Parameters parameters = source.loadParameters(firstBlock * format.countRuns() + run);
    storeRow(parameters.scales, scales, run);
    storeRow(parameters.offsets, offsets, run);
  });
}

Values Strip::loadQuads(SymInt group, int64_t quad) const {
  return loadRow(quads, group * groupQuads + quad);
}

CodePanel::Parameters Strip::loadParameters(SymInt run) const {
  return {format.hasScales ? loadRow(scales, run) : Values(),
          format.hasOffsets ? loadRow(offsets, run) : Values()};
}
