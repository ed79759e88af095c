/// No tile would have an element that is worth sharing, so each thread sums a vector of channels by
/// itself. The caches serve the overlap of neighbouring windows.
#include "Depthwise.h"

#include "Common/Arithmetic.h"
#include "Cuda/Loop/Coalescing.h"
#include "Cuda/Matmul/Results.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

static int64_t chooseWidth(CudaEmitter &emitter, const MatmulProblem &problem,
                           const MatrixAxis &order) {
  constexpr int64_t maxWidth = 8;
  DType narrow = NarrowOperand::of(emitter, *problem.left.body).getType();
  int64_t width = std::min(maxAccessBytes / getByteSize(narrow), maxWidth);
  for (const BodyMatrix *matrix : {&problem.left, &problem.right, &problem.result})
    width = matrix->findVectorWidth(emitter, order, width);
  return width;
}

/// How many steps of the depth have their loads under way together: a row of taps, if it is short.
static int64_t chooseRun(const MatrixAxis &depth) {
  constexpr int64_t maxRun = 7, usualRun = 4;
  int64_t last = depth.extents.back().getConstant().value_or(0);
  return last > 0 && last <= maxRun ? last : usualRun;
}

static Value addProducts(CudaEmitter &emitter, const MatmulProblem &problem, const Point &place,
                         SymInt first, int64_t run, Value sum) {
  std::vector<Point> lefts, rights;
  for (int64_t step = 0; step < run; ++step) {
    Point point = place;
    problem.left.columns.locate(emitter, point, first + step);
    lefts.push_back(problem.left.complete(emitter, point));
    rights.push_back(problem.right.complete(emitter, point));
  }
  fetchLoads(emitter, *problem.left.body, lefts);
  fetchLoads(emitter, *problem.right.body, rights);
  for (auto [left, right] : llvm::zip(lefts, rights)) {
    Value element = computeOperand(emitter, *problem.left.body, left, problem.sumType);
    sum =
        emitMultiplyAdd(emitter, problem.sumType, element,
                        computeOperand(emitter, *problem.right.body, right, problem.sumType), sum);
  }
  return sum;
}

void ptx::emitDepthwiseSteps(CudaEmitter &emitter, const MatmulProblem &problem,
                             const MatrixAxis &order) {
  constexpr int64_t minPartDepth = 64, maxParts = 512;
  int64_t width = chooseWidth(emitter, problem, order), run = chooseRun(problem.left.columns);
  SymInt vectors = floorDiv(order.getSize(), width), depth = problem.getDepth();
  // The gradient of a weight has few results, each the sum over all pixels.
  SymInt wanted = floorDiv(countBusyThreads(emitter.gpu), max(vectors, 1));
  SymInt parts = max(min(wanted, min(floorDiv(depth, minPartDepth), maxParts)), 1);
  ResultWriter writer(emitter, problem, parts);

  // Left to itself, the assembler would rather spill than let fewer blocks run.
  Grid grid{.blocks = ceilDiv(parts * vectors, usualThreads),
            .threads = usualThreads,
            .description = format("depthwise vector={} run={} parts{}{}", width, run,
                                  parts.isConstant() ? "=" : "<=", parts.getRange().max),
            .residentBlocks = 4};
  emitter.addStep(grid, [&] {
    SymInt item = emitter.block * usualThreads + emitter.thread;
    SymInt known = emitter.let(parts, parts.getRange().max);

    emitter.when(item < known * vectors, [&] {
      SymInt part = parts == 1 ? 0 : emitter.let(floorDiv(item, vectors), known - 1);
      Point place;
      order.locate(emitter, place, emitter.let(item - part * vectors, vectors - 1) * width, width);
      place.lanes = {width};
      Share share = Share::of(emitter, ceilDiv(depth, run), part, known);
      Value zero = emitter.constant(emitter.getElementType(problem.sumType), 0);
      Values sums = emitter.loop(
          share.count, {emitter.splat(zero, width)}, [&](SymInt step, const Values &before) {
            SymInt first = emitter.let(share.first + step, ceilDiv(depth, run) - 1) * run;
            return Values{addProducts(emitter, problem, place, first, run, before[0])};
          });
      Point point = problem.result.complete(emitter, place);
      writer.write(point, sums, part, known);
    });
  });
  writer.addLastStep();
}
