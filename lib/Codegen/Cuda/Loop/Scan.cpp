/// The template for scans of long rows. A team scans a chunk at a time, and carries the total on.
/// If rows are few, each is cut into parts, whose totals come from an earlier step.
#include "Common/Arithmetic.h"
#include "Common/SweepPlan.h"
#include "Loops.h"
#include "Team.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Value;

static constexpr int64_t minLength = 8;
/// So many columns are better scanned by a thread each.
static constexpr int64_t minColumnsForThreads = 1024;
static constexpr int64_t largeTeam = 256, maxScanVectorsForWarp = 256;
static constexpr int64_t minChunksPerPart = 8;

namespace {
class Scan {
public:
  Scan(CudaEmitter &emitter, AccumulateOp scan, int64_t width, int64_t teamSize)
      : emitter(emitter), scan(scan), wide(getAccumulatorType(scan)),
        parallel(Axes::getParallel(emitter.kernel)), inner(Axes::getInner(emitter.kernel)),
        width(width), shape{teamSize}, rows(parallel.count()),
        chunksPerPart(ceilDiv(inner.count(width), teamSize)) {
    SymInt chunks = chunksPerPart, blocks = 4 * emitter.gpu.multiprocessors;
    if (teamSize < largeTeam || (chunks <= minChunksPerPart || rows >= blocks).isTrue())
      return;
    chunksPerPart = max(ceilDiv(chunks, ceilDiv(blocks, max(rows, 1))), minChunksPerPart);
    parts = ceilDiv(chunks, chunksPerPart);
  }

  void emit() {
    emitter.onlyIf(parts > 1, [&] {
      totalsOffset = emitter.reserveWorkspace(rows * parts * getByteSize(wide));
      addStep("totals of parts", [&](Team &team, const Part &part) { emitTotal(team, part); });
    });
    addStep("scan", [&](Team &team, const Part &part) { emitScan(team, part); });
  }

private:
  struct Part {
    Point row;
    SymInt number, firstChunk, chunks;
    SymBool exists;
  };

  void addStep(const char *name, llvm::function_ref<void(Team &, const Part &)> emitPart) {
    Grid grid{ceilDiv(rows * parts, shape.countTeams()), shape.countThreads(),
              format("{}: teams of {}, with {} elements a thread", name, shape.size, width)};
    emitter.addStep(grid, [&] {
      Team team(emitter, shape);
      SymInt count = emitter.let(parts), chunks = emitter.let(chunksPerPart);
      SymInt row = emitter.let(floorDiv(team.number, count));
      SymInt number = emitter.let(team.number - row * count, count - 1);
      emitPart(team, {parallel.locate(emitter, row), number, number * chunks, chunks, row < rows});
    });
  }

  Value join(Value earlier, Value later) {
    return emitter.combine(scan.getCombiner(), wide, earlier, later);
  }
  Value getIdentity() { return emitIdentity(emitter, scan.getCombiner(), wide); }

  /// Visits this thread's vector in each chunk, with the scan of that vector alone.
  Value forEachChunk(Team &team, const Part &part, Value initial,
                     llvm::function_ref<Value(Point &, Values, Value)> visit) {
    return emitter.loop(part.chunks, {initial}, [&](SymInt chunk, const Values &carried) {
      SymInt number = (part.firstChunk + chunk) * shape.size + team.rank;
      SymBool isUsed = part.exists && number < inner.count(width);
      Point point = emitter.mask(inner.locate(emitter, number, width, part.row), isUsed);
      Value terms = emitter.convert(emitter.compute(scan.getValue(), point), getDType(scan), wide);
      Values own = emitter.unpack(
          emitter.select(emitter.test(isUsed), emitter.splat(terms, width), getIdentity()));
      for (int64_t lane = 1; lane < width; ++lane)
        own[lane] = join(own[lane - 1], own[lane]);
      return Values{visit(point, own, carried[0])};
    })[0];
  }

  Value combineInTeam(Team &team, Value value) {
    Team::Partial partial{scan.getCombiner(), wide, value};
    team.combine(partial);
    return partial.value;
  }

  void emitTotal(Team &team, const Part &part) {
    Value total = combineInTeam(
        team, forEachChunk(team, part, getIdentity(), [&](Point &, Values own, Value carried) {
          return join(carried, own.back());
        }));
    emitter.when(eq(team.rank, 0), [&] {
      emitter.store(total, emitter.getWorkspace(totalsOffset), wide, team.number);
    });
  }

  Value combineEarlierParts(Team &team, const Part &part) {
    if ((parts <= 1).isTrue())
      return getIdentity();
    auto addPart = [&](SymInt step, const Values &total) -> Values {
      SymInt position = team.number - part.number + step * shape.size + team.rank;
      return {join(total[0], emitter.load(emitter.getWorkspace(totalsOffset), wide, position))};
    };
    SymInt count = ceilDiv(part.number - team.rank, shape.size);
    return combineInTeam(team, emitter.loop(count, {getIdentity()}, addPart)[0]);
  }

  void emitScan(Team &team, const Part &part) {
    Value initial = combineEarlierParts(team, part);
    forEachChunk(team, part, initial, [&](Point &point, Values own, Value carried) {
      auto [before, total] = team.scan({scan.getCombiner(), wide, own.back()});
      Value sums = join(join(carried, before), emitter.pack(own));
      point.values[scan] = emitter.convert(sums, wide, getDType(scan));
      emitter.run(emitter.getBody(0), point);
      return join(carried, total);
    });
  }

  CudaEmitter &emitter;
  AccumulateOp scan;
  DType wide;
  Axes parallel, inner;
  int64_t width;
  TeamShape shape;
  SymInt rows, chunksPerPart, parts = 1;
  SymInt totalsOffset;
};
} // namespace

bool ptx::emitScanKernel(CudaEmitter &emitter) {
  mlir::Block &body = emitter.getBody(0);
  auto accumulations = body.getOps<AccumulateOp>();
  Axes parallel = Axes::getParallel(emitter.kernel), inner = Axes::getInner(emitter.kernel);
  if (!llvm::hasSingleElement(accumulations) || (inner.count() < minLength).isTrue())
    return false;
  AccumulateOp scan = *accumulations.begin();
  // In another order, a product of floats could overflow where it should not.
  if (!scan.getRunning() || (scan.getCombiner() == Combiner::Product && isFloat(getDType(scan))))
    return false;
  if (!parallel.empty() && countUncoalesced(emitter, body, parallel.variables.back()) == 0 &&
      !(parallel.count() < minColumnsForThreads).isTrue())
    return false;
  int64_t width = chooseWholeWidth(emitter, body, inner);
  SymInt vectors = inner.count(width);
  emitter.onlyIf(vectors <= maxScanVectorsForWarp,
                 [&] { Scan(emitter, scan, width, fitPowerOfTwo(vectors, 1, warpSize)).emit(); });
  emitter.onlyIf(vectors > maxScanVectorsForWarp,
                 [&] { Scan(emitter, scan, width, largeTeam).emit(); });
  return true;
}
