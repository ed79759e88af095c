/// The template for a matmul that rounds its left operand to int8, and multiplies that by the codes
/// of its right one. A work item is one block of rows times one panel.
#include "ByteTile.h"
#include "Common/Arithmetic.h"
#include "Cpu/Matmul/Epilogue.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Matmul/MatmulProblem.h"
#include "Cpu/Schedules.h"
#include "Templates.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;

namespace {
class ByteMatmulKernel {
public:
  ByteMatmulKernel(KernelEmitter &emitter, const ByteFormat &format, const ByteSchedule &schedule)
      : emitter(emitter), format(format), schedule(schedule), left(emitter, format, schedule),
        width(format.layout.width), lanes(countLanes(emitter.target, DType::F32)),
        totals{emitter.reserveScratch(schedule.blockRows * width * sizeof(float)), DType::F32,
               width},
        counts(emitter.kernel.getParallel()) {
    counts.end()[-2] = ceilDiv(schedule.rows, schedule.blockRows);
    counts.back() = ceilDiv(counts.back(), width);
  }

  void emit() {
    Shape variables = emitter.kernel.getParallelVariables();
    SymInt row = variables.end()[-2], column = variables.back();
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      SymInt item = emitter.begin + offset;
      SymInt block = emitter.let(floorDiv(item, counts.back()));
      Point point = emitter.locate(block, llvm::ArrayRef(variables).drop_back(),
                                   llvm::ArrayRef(counts).drop_back());
      Span rows = getRows(row, point.coordinates[row]);
      SymInt number = emitter.let(item - block * counts.back(), counts.back() - 1);
      Span columns = getBlock(emitter, column, emitter.kernel.getParallel().back(), number, width);
      emitter.when(!emitter.keepBlock(block), [&] { left.fill(point, rows); });

      PackedPanel panel(emitter, format, point, columns.first, !schedule.unpacksStrips);
      if (schedule.unpacksStrips)
        multiplyByStrips(panel, rows.count);
      else
        multiplyInRegisters(panel, rows.count);
      emitEpilogueInMemory(emitter, point, rows, columns, totals);
    });
  }

  Workload estimateWorkload() const {
    // A vector of codes costs half a cycle for each row, and its bytes must come from memory.
    constexpr int64_t bytesPerCycle = 8, cyclesPerRoundedVector = 6;
    int64_t depth = format.blocks * format.blockDepth, vectors = width / lanes;
    SymInt rows = min(schedule.rows, schedule.blockRows);
    int64_t rowCycles = vectors * (depth / CodeLayout::quadDepth / 2 +
                                   KernelEmitter::estimateCycles(emitter.getBody(EpilogueBody)));
    int64_t panelBytes = depth * width * format.layout.bits / 8;
    return {.items = product(counts),
            .cycles = product(counts) * (rows * rowCycles + panelBytes / bytesPerCycle),
            .setupCycles = rows * (depth / lanes * cyclesPerRoundedVector)};
  }

private:
  /// The blocks have equal numbers of tiles, give or take one.
  Span getRows(SymInt variable, SymInt block) {
    if (counts.end()[-2] == 1 || !schedule.unpacksStrips)
      return {variable, 0, schedule.rows};
    SymInt tiles = ceilDiv(schedule.rows, schedule.tileRows);
    auto getFirst = [&](SymInt number) {
      return floorDiv(number * tiles, counts.end()[-2]) * schedule.tileRows;
    };
    SymInt first = emitter.let(getFirst(block));
    return {variable, first,
            emitter.let(min(getFirst(block + 1), schedule.rows) - first, schedule.blockRows)};
  }

  void clearTotals(SymInt rows) {
    Lanes whole{lanes};
    emitter.loop(rows * (width / lanes), [&](SymInt vector) {
      emitter.store(emitIdentity(emitter, Combiner::Sum, totals.dtype), totals.pointer,
                    totals.dtype, vector * lanes + whole.getLane(), whole);
    });
  }

  void multiplyInRegisters(const PackedPanel &panel, SymInt rows) {
    // In place of a row that is lacking, the last one is read again.
    Shape readRows;
    for (int64_t row = 0; row < schedule.tileRows; ++row)
      readRows.push_back(row == 0 ? 0 : emitter.let(min(row, rows - 1)));
    clearTotals(schedule.tileRows);
    emitByteTile(emitter, format, {left, left.getStrip(0), readRows, panel, format.blocks, totals});
  }

  void multiplyByStrips(const PackedPanel &panel, SymInt rows) {
    Strip strip(emitter, format, schedule.stripBlocks);
    int64_t stripGroups = schedule.stripBlocks * format.blockDepth / CodeLayout::groupDepth;
    int64_t stripLines = llvm::divideCeil(stripGroups * panel.getGroupBytes(), cacheLineBytes);
    SymInt tiles = emitter.let(floorDiv(rows, schedule.tileRows));
    SymInt linesPerTile = emitter.let(ceilDiv(stripLines, max(tiles, 1)));
    clearTotals(rows);
    emitter.loop(ceilDiv(format.blocks, schedule.stripBlocks), [&](SymInt number) {
      Span blocks = getBlock(emitter, {}, format.blocks, number, schedule.stripBlocks);
      strip.fill(panel, blocks.first, blocks.count);
      auto multiply = [&](SymInt firstRow, int64_t height) {
        Shape own;
        llvm::append_range(own, llvm::seq(height));
        emitByteTile(emitter, format,
                     {left, getSubmatrix(emitter, left.getStrip(number), firstRow), own, strip,
                      blocks.count, getSubmatrix(emitter, totals, firstRow)});
      };
      mlir::Value next =
          panel.getAddress((blocks.first + blocks.count) * (stripGroups / schedule.stripBlocks));
      emitter.loop(tiles, [&](SymInt tile) {
        emitter.loop(linesPerTile, [&](SymInt line) {
          SymInt place = (tile * linesPerTile + line) * cacheLineBytes;
          emitter.prefetch(emitter.getAddress(next, DType::U8, place), 2);
        });
        multiply(tile * schedule.tileRows, schedule.tileRows);
      });
      multiplyRest(tiles * schedule.tileRows, rows, multiply);
    });
  }

  /// The rows after the whole tiles. If their number is symbolic, two small tiles serve for any.
  void multiplyRest(SymInt first, SymInt end, llvm::function_ref<void(SymInt, int64_t)> multiply) {
    if (std::optional<int64_t> allRows = schedule.rows.getConstant()) {
      if (int64_t rest = *allRows % schedule.tileRows)
        emitter.when(first < end, [&] { multiply(first, rest); });
      return;
    }
    SymInt pairs = emitter.let(floorDiv(end - first, 2));
    emitter.loop(pairs, [&](SymInt pair) { multiply(first + 2 * pair, 2); });
    emitter.when(first + 2 * pairs < end, [&] { multiply(end - 1, 1); });
  }

  KernelEmitter &emitter;
  const ByteFormat &format;
  const ByteSchedule &schedule;
  RoundedRows left;
  int64_t width, lanes;
  Matrix totals;
  /// Of the batch axes, the blocks of rows and the panels.
  Shape counts;
};
} // namespace

Workload codegen::emitByteMatmulKernel(KernelEmitter &emitter, const CodeLayout &layout) {
  core::DequantizeOp weight = PackedPanel::getWeight(emitter);
  std::optional<ByteFormat> format = ByteFormat::choose(
      emitter.target, layout, weight, *emitter.kernel.getInner()[0].getConstant());
  if (!format)
    fail("the CPU '{}' cannot multiply the codes of the kernel '{}' as bytes", emitter.target.cpu,
         emitter.kernel.getSymName().str());
  llvm::ArrayRef<SymInt> sizes = emitter.kernel.getParallel();
  std::vector<ByteSchedule> schedules = chooseByteSchedules(
      *format, sizes.end()[-2], ceilDiv(sizes.back(), layout.width), emitter.target);
  std::vector<ScheduleCase> cases;
  for (const ByteSchedule &schedule : schedules)
    cases.push_back({schedule.condition, toString(*format, schedule), [&] {
                       ByteMatmulKernel kernel(emitter, *format, schedule);
                       kernel.emit();
                       return kernel.estimateWorkload();
                     }});
  return emitScheduleCases(emitter, cases);
}
