/// The template for a bf16 matmul on a matrix unit. A copy of the left operand's block stays in the
/// second-level cache while the panels stream past it.
#include "MatmulFrame.h"
#include "MatrixUnit.h"
#include "rushlight/Support/Error.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr int64_t side = MatrixUnit::side, elementBytes = 2;
/// Fewer rows do not repay copying a right operand that is not a weight.
static constexpr int64_t minRowsToCopy = 9;
/// With fewer rows in a block, the panels would not arrive from memory in time.
static constexpr int64_t minBlockRows = 256;
/// The rows in a block that streams past weights in the cache.
static constexpr int64_t tallBlockRows = 2 * side;

namespace {
class MatrixUnitKernel : MatmulFrame {
public:
  explicit MatrixUnitKernel(KernelEmitter &emitter)
      : MatmulFrame(emitter, side), unit(emitter, rows) {
    chooseBlocks();
    leftCopy = emitter.reserveScratch(blockRows * blockDepth * elementBytes);
    if (!isPacked)
      rightCopy = emitter.reserveScratch(blockDepth * side * elementBytes);
    int64_t keptRows = depthBlocks == 1 ? unit.tileRows : blockRows * groupPanels;
    sums = {emitter.reserveScratch(keptRows * side * getByteSize(dtype)), dtype, side};
  }

  Workload emit() {
    SymInt items;
    unit.hold([&] {
      items = emitRuns(/*keepsLeft=*/true, [&](const Run &run) {
        emitter.loop(depthBlocks, [&](SymInt depthBlock) {
          emitter.loop(run.count, [&](SymInt offset) { emitPanel(run, offset, depthBlock); });
        });
      });
    });
    // A step costs three cycles for each row, and a few for each cache line of the panel.
    SymInt steps = ceilDiv(depth, side);
    SymInt epilogue = rows * (side / lanes) * KernelEmitter::estimateCycles(emitter.getBody(2));
    return {items, countPanels() * (steps * (rows * 3 + 200) + epilogue),
            min(rows, blockRows) * steps * (depthBlocks == 1 ? 1 : 8)};
  }

private:
  void chooseBlocks() {
    int64_t room = emitter.target.cacheBytes / 2 / elementBytes;
    int64_t leastRows = std::clamp<int64_t>(rows.getRange().max, 4 * side, minBlockRows);
    blockDepth = chooseBlockSize(depth, room / leastRows, side);
    blockRows = chooseBlockSize(rows, isTall() ? tallBlockRows : room / blockDepth, unit.tileRows);
    // With few panels, only blocks of rows give the threads something to share.
    if (rows.isConstant() && (countPanels() * side < rows).isTrue())
      blockRows =
          std::min(blockRows, chooseBlockSize(rows, *rows.getConstant() / 2 + side, unit.tileRows));
    countBlocks();
  }

  Value getPacked(const Point &point, const Panel &panel) {
    auto start = mlir::cast<core::LoadOp>(emitter.getBody(1).front());
    SymInt row = panel.number * ceilDiv(depth, side) * side + panel.depth.first;
    return emitter.getAddress(emitter.getPointer(start.getPointer()), DType::BF16,
                              emitter.place(start.getPosition(), point) + row * side);
  }

  void emitPanel(const Run &run, SymInt offset, SymInt depthBlock) {
    SymInt tiles = ceilDiv(run.rows.count, unit.tileRows);
    Panel own = getPanel(run.first + offset, depthBlock);
    SymInt steps = emitter.let(ceilDiv(own.depth.count, side));
    SymBool isLast = eq(depthBlock, depthBlocks - 1), needsLeft = eq(offset, 0) && !run.hasLeft;
    Value panel = rightCopy, upcoming;
    if (isPacked) {
      panel = getPacked(run.point, own);
      upcoming = getPacked(run.point, getNextPanel(run, offset, depthBlock, tiles));
    } else {
      // Fetching its next panel early slows this case down.
      MatrixUnit::copyInPairs(emitter, emitter.getBody(1), run.point, own.depth, own.columns,
                              panel);
    }
    // The tiles share the work of fetching the next panel, whose steps have `side` cache lines.
    SymInt pace = emitter.let(ceilDiv(side, tiles), side);
    emitter.loop(tiles, [&](SymInt tile) {
      SymInt row = tile * unit.tileRows;
      Span tileSpan = getTileSpan(run.rows, row, unit.tileRows);
      Value left = emitter.getAddress(leftCopy, DType::BF16, row * blockDepth);
      emitter.when(needsLeft, [&] {
        unit.copyLeft(emitter.getBody(0), run.point, tileSpan, own.depth, left);
      });
      auto fetch = [&](SymInt step) {
        if (upcoming)
          emitter.loop(pace, [&](SymInt line) {
            SymInt number = (tile * steps + step) * pace + line;
            emitter.prefetch(emitter.getAddress(upcoming, DType::U8, number * cacheLineBytes), 2);
          });
      };
      Matrix tileSums =
          getSubmatrix(emitter, sums, depthBlocks == 1 ? 0 : offset * blockRows + row);
      unit.multiply({tileSpan.count, steps, left, panel, tileSums.pointer, depthBlock > 0}, fetch);
      emitter.when(isLast, [&] { emitEpilogue(run.point, tileSpan, own.columns, tileSums); });
    });
  }

  MatrixUnit unit;
  Value leftCopy, rightCopy;
  Matrix sums;
};
} // namespace

bool codegen::suitsMatrixUnit(KernelEmitter &emitter) {
  return emitter.target.hasMatrixUnit && emitter.kernel.getPanelWidth() == 0 &&
         emitter.kernel.getParallel().end()[-2].getRange().max >= minRowsToCopy &&
         MatrixUnit::findOperand(emitter.getBody(0)) && MatrixUnit::findOperand(emitter.getBody(1));
}

Workload codegen::emitMatrixUnitKernel(KernelEmitter &emitter) {
  if (!emitter.target.hasMatrixUnit || !MatrixUnit::findOperand(emitter.getBody(0)))
    fail("weights in pairs need a bf16 left operand, and a CPU with AMX");
  return MatrixUnitKernel(emitter).emit();
}
