/// Matmuls of few rows, whose speed is that of reading the right operand. Each element of it is
/// read by one thread, once for each group of rows. The left operand comes from the caches.
#include "Common/Arithmetic.h"
#include "Methods.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

/// The assembler would start the loads of several steps at once, and run out of registers.
static void forbidUnrolling(CudaEmitter &emitter, Value result) {
  auto loop = result.getDefiningOp<mlir::scf::ForOp>();
  if (!loop)
    return;
  mlir::MLIRContext *context = emitter.getContext();
  auto unroll = mlir::LLVM::LoopUnrollAttr::get(context, /*disable=*/emitter.getBoolAttr(true), {},
                                                {}, {}, {}, {}, {});
  loop->setDiscardableAttr("loop_annotation",
                           mlir::LLVM::LoopAnnotationAttr::get(context, {}, {}, {}, unroll, {}, {},
                                                               {}, {}, {}, {}, {}, {}, {}, {}, {}));
}

namespace {
/// The code of one thread. Its sums are in row-major order.
class Streamer {
public:
  Streamer(CudaEmitter &emitter, const MatmulProblem &problem, const StreamSchedule &own,
           const Shape &block)
      : emitter(emitter), problem(problem), own(own), dtype(problem.sumType),
        isAlongDepth(own.direction == Depth::AlongRows), firstRow(block[3] * own.rows),
        firstColumn(block[1] * own.columnThreads * own.columns) {
    problem.batch.locate(emitter, batch, block[0]);
    int64_t inner = isAlongDepth ? own.depthThreads : own.columnThreads;
    SymInt fast = floorMod(emitter.thread, inner), slow = floorDiv(emitter.thread, inner);
    depthThread = emitter.let(isAlongDepth ? fast : slow, own.depthThreads - 1);
    columnThread = emitter.let(isAlongDepth ? slow : fast, own.columnThreads - 1);

    // Past the end, the last row or column is computed again, so no load needs a mask.
    auto clamp = [&](SymInt index, SymInt count) {
      return (index < count).isTrue() ? index : emitter.let(min(index, count - 1), count - 1);
    };
    for (int64_t row = 0; row < own.rows; ++row)
      rows.push_back(clamp(firstRow + row, problem.getRows()));
    int64_t width = isAlongDepth ? 1 : own.columns;
    for (int64_t column = 0; column < own.columns; column += width)
      columns.push_back(clamp(floorDiv(firstColumn + columnThread * own.columns + column, width),
                              ceilDiv(problem.getColumns(), width)) *
                        width);
  }

  Values sumShare(SymInt part, SymInt parts) {
    SymInt worker = part * own.depthThreads + depthThread, workers = parts * own.depthThreads;
    SymInt depth = problem.getDepth(), runs = floorDiv(depth, own.run);
    Values sums(own.rows * own.columns, emitter.constant(emitter.getElementType(dtype), 0));
    auto sweep = [&](SymInt first, SymInt count, int64_t run) {
      if (count == 0)
        return;
      sums = emitter.loop(ceilDiv(count - worker, workers), sums, [&](SymInt step, Values next) {
        multiply(first + emitter.let(step * workers + worker, count - 1) * run, run, next);
        return next;
      });
      forbidUnrolling(emitter, sums.front());
    };
    sweep(0, runs, own.run);
    sweep(runs * own.run, depth - runs * own.run, 1);
    return sums;
  }

  /// The threads of a warp add their sums by shuffles, and then the warps in shared memory.
  void finish(Values sums, const ResultWriter &writer, SymInt part, SymInt parts) {
    int64_t stride = isAlongDepth ? 1 : std::min(own.columnThreads, warpSize);
    int64_t together = std::min(own.depthThreads, warpSize / stride);
    int64_t slices = own.depthThreads / together, width = own.columnThreads * own.columns;
    Value shared = emitter.reserveShared(slices * own.rows * width * getByteSize(dtype));
    for (Value &sum : sums)
      sum = emitter.combineInWarp(Combiner::Sum, dtype, sum, together, stride);
    emitter.when(eq(floorMod(depthThread, together), 0), [&] {
      Lanes lanes{own.columns};
      for (int64_t row = 0; row < own.rows; ++row)
        emitter.store(emitter.pack(llvm::ArrayRef(sums).slice(row * own.columns, own.columns)),
                      shared, dtype,
                      (floorDiv(depthThread, together) * own.rows + row) * width +
                          columnThread * own.columns + lanes.getLane(),
                      lanes);
    });
    emitter.synchronize();

    int64_t results = own.rows * width;
    emitter.loop(ceilDiv(results - emitter.thread, own.getThreads()), [&](SymInt step) {
      SymInt item = emitter.let(step * own.getThreads() + emitter.thread, results - 1);
      Value total = emitter.load(shared, dtype, item);
      for (int64_t slice = 1; slice < slices; ++slice)
        total = emitter.combine(Combiner::Sum, dtype, total,
                                emitter.load(shared, dtype, slice * results + item));
      Point point = problem.result.locate(emitter, batch, firstRow + floorDiv(item, width),
                                          firstColumn + floorMod(item, width));
      writer.write(point, total, part, parts);
    });
  }

private:
  /// Adds the products of `run` steps of the depth. All loads of the right operand come first, so
  /// that they are under way together.
  void multiply(SymInt first, int64_t run, Values &sums) {
    mlir::Block &body = *problem.right.body;
    std::vector<Point> points;
    for (SymInt column : columns)
      for (int64_t step = 0; step < (isAlongDepth ? 1 : run); ++step)
        points.push_back(isAlongDepth ? problem.right.locate(emitter, batch, column, first, run)
                                      : problem.right.transpose().locate(
                                            emitter, batch, first + step, column, own.columns));
    fetchLoads(emitter, body, points);
    llvm::SmallVector<Values> vectors(points.size());
    auto getRight = [&](int64_t step, int64_t column) {
      size_t number = isAlongDepth ? column : step;
      if (vectors[number].empty())
        vectors[number] = emitter.unpack(computeOperand(emitter, body, points[number], dtype));
      return vectors[number][isAlongDepth ? step : column];
    };

    DType narrow = NarrowOperand::of(emitter, *problem.left.body).getType();
    int64_t width = problem.left.findVectorWidth(
        emitter, problem.left.columns, std::min(run, maxAccessBytes / getByteSize(narrow)));
    for (int64_t piece = 0; piece < run; piece += width)
      for (auto [number, row] : llvm::enumerate(rows)) {
        Point point = problem.left.locate(emitter, batch, row, first + piece, width);
        Values left = emitter.unpack(computeOperand(emitter, *problem.left.body, point, dtype));
        for (int64_t step = 0; step < width; ++step)
          for (int64_t column = 0; column < own.columns; ++column) {
            Value &sum = sums[number * own.columns + column];
            sum = emitMultiplyAdd(emitter, dtype, left[step], getRight(piece + step, column), sum);
          }
      }
  }

  CudaEmitter &emitter;
  const MatmulProblem &problem;
  const StreamSchedule &own;
  DType dtype;
  bool isAlongDepth;
  Point batch;
  SymInt firstRow, firstColumn, depthThread, columnThread;
  /// This thread's. Of a vector of columns, there is only the first.
  Shape rows, columns;
};
} // namespace

void ptx::addMatmulStep(CudaEmitter &emitter, const MatmulProblem &problem,
                        const StreamSchedule &own, SymInt parts, const ResultWriter &writer,
                        Grid grid) {
  // The groups of rows are neighbours, so all but one find the right operand in the cache.
  Shape counts = {problem.batch.getSize(),
                  ceilDiv(problem.getColumns(), own.columnThreads * own.columns), parts,
                  ceilDiv(problem.getRows(), own.rows)};
  grid.blocks = product(counts);
  grid.threads = own.getThreads();
  // Left to itself, the assembler saves registers by having few loads under way.
  grid.residentBlocks = 512 / grid.threads;
  emitter.addStep(grid, [&] {
    Shape block = locateBlock(emitter, counts);
    Streamer streamer(emitter, problem, own, block);
    streamer.finish(streamer.sumShare(block[2], parts), writer, block[2], parts);
  });
}
