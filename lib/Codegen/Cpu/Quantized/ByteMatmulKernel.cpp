/// The template for a matmul that rounds its left operand to int8, and multiplies that by the codes
/// of its right one. A work item is one block of rows times one panel.
#include "ByteTile.h"
#include "Common/Arithmetic.h"
#include "Cpu/Matmul/Epilogue.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Matmul/MatmulProblem.h"
#include "Cpu/Prefetch.h"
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
      PackedPanel panel(emitter, format, schedule, point, columns.first);
      // The codes are on their way while the rows are rounded.
      emitter.when(eq(offset, 0), [&] { panel.prefetchStart(); });
      emitter.when(!emitter.keepBlock(block), [&] { left.fill(point, rows); });
      multiply(panel, point, rows, columns);
    });
  }

  Workload estimateWorkload() const {
    // A vector of codes costs half a cycle for each row, and its bytes must come from memory.
    constexpr int64_t bytesPerCycle = 8, cyclesPerRoundedVector = 4;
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

  void multiply(const PackedPanel &panel, const Point &point, const Span &rows,
                const Span &columns) {
    std::optional<Strip> strip;
    if (schedule.unpacksStrips)
      strip.emplace(emitter, format, schedule.stripBlocks);
    const CodePanel &codes = strip ? static_cast<const CodePanel &>(*strip) : panel;
    SymInt strips = schedule.countStrips(format);
    SymInt tiles = strip ? emitter.let(ceilDiv(rows.count, schedule.tileRows)) : 1;
    SymInt linesPerTile = emitter.let(ceilDiv(panel.countLinesAhead(), tiles));
    emitter.loop(strips, [&](SymInt number) {
      Span blocks = getBlock(emitter, {}, format.blocks, number, schedule.stripBlocks);
      SymBool isLast = eq(number, strips - 1);
      if (strip)
        strip->fill(panel, blocks.first, blocks.count);
      emitter.loop(tiles, [&](SymInt tile) {
        SymInt first = tile * schedule.tileRows;
        Span own{rows.variable, rows.first + first,
                 strip ? emitter.let(min(rows.count - first, schedule.tileRows), schedule.tileRows)
                       : rows.count};
        Matrix sums = getSubmatrix(emitter, totals, strips == 1 ? 0 : first);
        if (strip)
          panel.prefetchLines(blocks.first + blocks.count, tile * linesPerTile, linesPerTile);
        emitter.when(isLast, [&] {
          emitMatrixPrefetch(emitter, emitter.getBody(EpilogueBody), point, own, columns);
        });
        emitter.when(eq(number, 0), [&] { clear(sums); });
        emitByteTile(emitter, format,
                     {left.getTile(number, tile),
                      codes,
                      {{}, strip ? 0 : blocks.first, blocks.count},
                      sums});
        emitter.when(isLast, [&] { emitEpilogueInMemory(emitter, point, own, columns, sums); });
      });
    });
  }

  void clear(const Matrix &sums) {
    Lanes whole{lanes};
    for (int64_t first = 0; first < schedule.tileRows * width; first += lanes)
      emitter.store(emitIdentity(emitter, Combiner::Sum, sums.dtype), sums.pointer, sums.dtype,
                    first + whole.getLane(), whole);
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
  std::vector<ByteSchedule> schedules =
      chooseByteSchedules(*format, emitter.kernel.getParallel().end()[-2], emitter.target);
  std::vector<ScheduleCase> cases;
  for (const ByteSchedule &schedule : schedules)
    cases.push_back({schedule.condition, toString(*format, schedule), [&] {
                       ByteMatmulKernel kernel(emitter, *format, schedule);
                       kernel.emit();
                       return kernel.estimateWorkload();
                     }});
  return emitScheduleCases(emitter, cases);
}
