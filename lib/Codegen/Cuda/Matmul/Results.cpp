#include "Results.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

static MatrixAxis flatten(const MatmulProblem &problem) {
  BodyMatrix result = problem.getStoredResult();
  return MatrixAxis::join({problem.batch, result.rows, result.columns});
}

void ptx::addEpilogueStep(CudaEmitter &emitter, const MatmulProblem &problem, Grid grid,
                          llvm::function_ref<void(Point &, SymInt)> prepare) {
  MatrixAxis all = flatten(problem);
  int64_t width =
      problem.result.findVectorWidth(emitter, all, maxAccessBytes / getByteSize(problem.sumType));
  SymInt vectors = floorDiv(all.getSize(), width);
  grid.blocks = ceilDiv(vectors, grid.threads);
  emitter.addStep(grid, [&] {
    SymInt item = emitter.block * grid.threads + emitter.thread;
    emitter.when(item <= vectors - 1, [&] {
      SymInt first = emitter.let(item, vectors - 1) * width;
      Point point;
      all.locate(emitter, point, first, width);
      point.lanes = {width};
      point = problem.result.complete(emitter, point);
      prepare(point, first + point.lanes.getLane());
      emitter.run(*problem.result.body, point);
    });
  });
}

void ptx::setProduct(const MatmulProblem &problem, Point &point, Value sums) {
  for (core::ProductOp product : problem.result.body->getOps<core::ProductOp>())
    point.values[product] = sums;
}

ResultWriter::ResultWriter(CudaEmitter &emitter, const MatmulProblem &problem, SymInt parts)
    : emitter(emitter), problem(problem), allParts(parts), results(flatten(problem).getSize()) {
  emitter.onlyIf(parts >= 2, [&] {
    offset = emitter.reserveWorkspace(parts * results * getByteSize(problem.sumType));
  });
}

void ResultWriter::write(llvm::MutableArrayRef<Point> points, mlir::ValueRange sums, SymInt part,
                         SymInt parts) const {
  emitter.when(
      parts >= 2,
      [&] {
        for (auto [point, own] : llvm::zip_equal(points, sums))
          emitter.store(own, emitter.getWorkspace(offset), problem.sumType,
                        part * results + flatten(problem).getIndex(emitter, point), point.lanes);
      },
      [&] {
        fetchLoads(emitter, *problem.result.body, points);
        for (auto [point, own] : llvm::zip_equal(points, sums)) {
          setProduct(problem, point, own);
          emitter.run(*problem.result.body, point);
        }
      });
}

void ResultWriter::addLastStep(SymBool yieldsToCublas) const {
  // So many loads are under way at once.
  constexpr int64_t maxBatch = 8;
  int64_t batch = std::min(maxBatch, allParts.getRange().max);
  DType dtype = problem.sumType;
  auto addParts = [&](Point &point, SymInt index) {
    SymInt parts = emitter.let(allParts, allParts.getRange().max);
    Value workspace = emitter.getWorkspace(offset);
    Value zero =
        emitter.splat(emitter.constant(emitter.getElementType(dtype), 0), point.lanes.width);
    Values total = emitter.loop(ceilDiv(parts, batch), {zero}, [&](SymInt step, Values sum) {
      Values loaded;
      for (int64_t within = 0; within < batch; ++within) {
        SymInt part = step * batch + within;
        loaded.push_back(emitter.load(workspace, dtype, part * results + index,
                                      emitter.mask(point, part <= parts - 1).lanes));
      }
      for (Value own : loaded)
        sum[0] = emitter.combine(Combiner::Sum, dtype, sum[0], own);
      return sum;
    });
    setProduct(problem, point, total[0]);
  };
  emitter.onlyIf(allParts >= 2, [&] {
    Grid grid{.threads = 128, .description = "sum of parts", .yieldsToCublas = yieldsToCublas};
    addEpilogueStep(emitter, problem, grid, addParts);
  });
}

Share Share::of(CudaEmitter &emitter, SymInt steps, SymInt part, SymInt parts) {
  int64_t most = steps.getRange().max;
  if (parts == 1)
    return {0, steps};
  SymInt each = emitter.let(ceilDiv(steps, parts), most);
  SymInt first = emitter.let(min(part * each, steps), most);
  if (floorMod(steps, parts) == 0)
    return {first, each};
  return {first, emitter.let(min(each, steps - first), each)};
}

Shape ptx::locateBlock(CudaEmitter &emitter, llvm::ArrayRef<SymInt> counts) {
  Shape variables = core::getVariables("block", counts);
  Point point = emitter.locate(emitter.block, variables, counts);
  for (SymInt &variable : variables)
    variable = emitter.place(variable, point);
  return variables;
}
