/// The template for loops with inner axes. A team of threads takes each row. If rows lie side by
/// side in memory, as columns, neighbouring threads belong to neighbouring teams.
#include "Loops.h"
#include "RowSweeps.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;

/// A larger block would leave each thread too few registers.
static constexpr int64_t maxTeamThreads = 512;
/// So many threads with a float each fill a sector.
static constexpr int64_t minNeighbours = 8;
/// The vectors that a thread has under way in a loop, and the most that it holds in registers.
static constexpr int64_t loopedVectors = 4, maxHeldVectors = 9, maxHeldElements = 32;
/// A team of one is enough for so many steps down a column.
static constexpr int64_t maxShortColumn = 16;
/// The longest symbolic row, in vectors, that gets one warp.
static constexpr int64_t maxVectorsForWarp = 256;

namespace {
struct Schedule {
  TeamShape team;
  /// Of vectors along the rows, or across them. One of the two is 1.
  int64_t innerWidth = 1, outerWidth = 1;
  int64_t unroll = 1;
};

class Reduction {
public:
  explicit Reduction(CudaEmitter &emitter)
      : emitter(emitter), body(emitter.getBody(0)), parallel(Axes::getParallel(emitter.kernel)),
        inner(Axes::getInner(emitter.kernel)) {}

  void emit(const Schedule &schedule) {
    SymInt rows = parallel.count(schedule.outerWidth);
    std::string description =
        format("{}: teams of {}, with {} x {} elements a thread",
               schedule.team.stride > 1 || schedule.outerWidth > 1 ? "columns" : "rows",
               schedule.team.size, schedule.unroll, schedule.innerWidth * schedule.outerWidth);
    Grid grid{ceilDiv(rows, schedule.team.countTeams()), schedule.team.countThreads(), description};
    emitter.addStep(grid, [&] {
      Team team(emitter, schedule.team);
      auto emitRow = [&](SymBool hasRow) {
        RowSweeps(emitter, body, inner, team, schedule.innerWidth, schedule.unroll)
            .emit(parallel.locate(emitter, team.number, schedule.outerWidth), hasRow);
      };
      if (schedule.team.size == 1)
        emitter.when(team.number < rows, [&] { emitRow(true); });
      else
        emitRow(team.number < rows);
    });
  }

  void emitTuned() {
    if (isOrdered() || hasColumns())
      return emit(chooseForColumns());
    int64_t width = chooseWholeWidth(emitter, body, inner);
    SymInt vectors = inner.count(width);
    if (vectors.isConstant() || (vectors <= maxVectorsForWarp).isTrue())
      return emit(chooseForRows(width, chooseTeamSize(vectors, width)));
    emitter.onlyIf(vectors <= maxVectorsForWarp, [&] { emit(chooseForRows(width, warpSize)); });
    emitter.onlyIf(vectors > maxVectorsForWarp,
                   [&] { emit(chooseForRows(width, maxTeamThreads / 2)); });
  }

private:
  bool isOrdered() {
    return llvm::any_of(body.getOps<AccumulateOp>(), [](auto op) { return op.getRunning(); }) ||
           llvm::any_of(body.getOps<StoreOp>(), [](auto op) { return !op.getIndices().empty(); });
  }

  bool hasColumns() {
    if (inner.empty() || parallel.empty())
      return inner.empty();
    bool isShort = (inner.extents.back() < minNeighbours).isTrue();
    // The windows of a pooling overlap, so the cache makes up for their stride.
    if (isShort && inner.variables.size() > 1)
      return true;
    return countUncoalesced(emitter, body, parallel.variables.back()) <
           countUncoalesced(emitter, body, inner.variables.back()) + isShort;
  }

  /// Holds a thread's part of the row if it can.
  int64_t chooseUnroll(SymInt steps, int64_t width) {
    int64_t elements = limitCopies(body, maxHeldElements);
    // Each load under way takes registers.
    for (int64_t words = countLoadedWords(); words > 2 && elements > 1; words /= 2)
      elements /= 2;
    int64_t most = std::max<int64_t>(elements / width, 1);
    if ((steps <= std::min(most, maxHeldVectors)).isTrue())
      return std::max<int64_t>(steps.getRange().max, 1);
    return std::clamp<int64_t>(most / 2, 1, loopedVectors);
  }

  int64_t countLoadedWords() {
    SweepPlan plan(body, inner.variables);
    int64_t words = 0;
    for (LoadOp load : body.getOps<LoadOp>())
      if (plan.varying.contains(load))
        words += llvm::divideCeil(getByteSize(getDType(load)), 4);
    return words;
  }

  /// Each member gets a few vectors, or only one if the rows are too few to keep the GPU busy.
  int64_t chooseTeamSize(SymInt vectors, int64_t width) {
    int64_t most = fitPowerOfTwo(vectors, 1, maxTeamThreads);
    int64_t size = fitPowerOfTwo(ceilDiv(vectors, width > loopedVectors ? 2 : loopedVectors),
                                 std::min(most, minNeighbours), most);
    while (size < most && (parallel.count() * size < countBusyThreads(emitter.gpu)).isTrue())
      size *= 2;
    return size;
  }

  Schedule chooseForRows(int64_t width, int64_t teamSize) {
    return {.team = {teamSize},
            .innerWidth = width,
            .unroll = chooseUnroll(ceilDiv(inner.count(width), teamSize), width)};
  }

  Schedule chooseForColumns() {
    Schedule schedule{.outerWidth = chooseWholeWidth(emitter, body, parallel)};
    SymInt length = inner.count();
    auto isBusy = [&] {
      return (parallel.count(schedule.outerWidth) * schedule.team.size >=
              countBusyThreads(emitter.gpu))
          .isTrue();
    };
    if (!isOrdered() && !(length <= maxShortColumn).isTrue() && !isBusy()) {
      // Wide vectors fill whole cache lines with fewer columns, which leaves more blocks.
      int64_t stride = fitPowerOfTwo(parallel.count(schedule.outerWidth), 1,
                                     schedule.outerWidth >= 4 ? minNeighbours : warpSize);
      int64_t most = fitPowerOfTwo(ceilDiv(length, loopedVectors), 1, maxTeamThreads / 2 / stride);
      schedule.team.stride = stride;
      while (schedule.team.size < most && !isBusy())
        schedule.team.size *= 2;
    }
    schedule.unroll = chooseUnroll(ceilDiv(length, schedule.team.size), schedule.outerWidth);
    return schedule;
  }

  CudaEmitter &emitter;
  mlir::Block &body;
  Axes parallel, inner;
};
} // namespace

bool ptx::emitReductionKernel(CudaEmitter &emitter) {
  if (emitter.kernel.getInner().empty())
    return false;
  Reduction(emitter).emitTuned();
  return true;
}

void ptx::emitPlainLoop(CudaEmitter &emitter) {
  if (!emitter.kernel.getInner().empty())
    return Reduction(emitter).emit({});
  Axes axes = Axes::getParallel(emitter.kernel);
  forEachItem(emitter, axes.count(), "plain", [&](SymInt number) {
    Point point = axes.locate(emitter, number);
    emitter.run(emitter.getBody(0), point);
  });
}
