/// Matmuls of many rows. A block takes a tile of the result, and steps along the depth. The tiles
/// of its operands pass through a ring of stages in shared memory, so that later ones arrive while
/// it multiplies.
#include "Methods.h"
#include "WarpTile.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using mlir::Value;

namespace {
/// One operand of one block.
struct Feed {
  BodyMatrix matrix;
  TileSchedule::Operand schedule;
  /// Its tile has these rows or columns of the result.
  SymInt first;
  /// It lacks its pointer.
  SharedTile shape;
  int64_t offsetInStage;
};

class BlockTile {
public:
  BlockTile(CudaEmitter &emitter, const MatmulProblem &problem, const TileSchedule &own,
            SymInt batchIndex, SymInt firstRow, SymInt firstColumn)
      : emitter(emitter), problem(problem), own(own), warp(WarpTile::create(emitter, own)),
        steps(ceilDiv(problem.getDepth(), own.depth)),
        stages(std::clamp<int64_t>(steps.getRange().max, 1, own.stages - 1) + 1) {
    problem.batch.locate(emitter, batch, batchIndex);
    addFeed(problem.left, own.left, firstRow, own.rows);
    addFeed(problem.right, own.right, firstColumn, own.columns);
    // The padding sends the rows of a fragment to different banks.
    bool isTransposed = problem.isResultTransposed;
    sumRows = isTransposed ? own.columns : own.rows;
    sumColumns = isTransposed ? own.rows : own.columns;
    sumStride = sumColumns + (isTransposed ? 4 : 8);
    shared = emitter.reserveShared(std::max(std::min(stages, steps.getRange().max) * stageBytes,
                                            sumRows * sumStride * getByteSize(problem.sumType)));
  }

  Values sumShare(SymInt part, SymInt parts) {
    Share share = Share::of(emitter, steps, part, parts);
    auto getStep = [&](SymInt step) { return emitter.let(share.first + step, steps - 1); };
    emitter.loop(stages - 1, [&](SymInt step) {
      emitter.when(step < share.count, [&] {
        llvm::SmallVector<TileCopy, 2> copies;
        for (const Feed &feed : feeds)
          copies.push_back(startCopy(feed, getStep(step), step));
        for (TileCopy &copy : copies)
          copy.finish();
      });
      commitCopies(emitter);
    });

    Values zeros(own.rows * own.columns / own.getThreads(),
                 emitter.constant(emitter.getElementType(problem.sumType), 0));
    return emitter.loop(share.count, zeros, [&](SymInt step, const Values &sums) {
      // After the barrier this step's tiles are whole, and no warp still reads those of the last.
      awaitCopies(emitter, stages - 2);
      emitter.synchronize();
      SymInt next = step + stages - 1, free = emitter.let(floorMod(next, stages), stages - 1);
      SymBool hasNext = next < share.count && steps >= stages;
      llvm::SmallVector<TileCopy, 2> computed;
      for (const Feed &feed : feeds)
        if (feed.schedule.copyWidth > 0)
          emitter.when(hasNext, [&] { startCopy(feed, getStep(next), free); });
        else if (!hasNext.isFalse())
          // At the end the last tile is read again, as a branch would make the loads wait.
          computed.push_back(startCopy(feed, getStep(min(next, share.count - 1)), free));
      commitCopies(emitter);
      SymInt stage = emitter.let(floorMod(step, stages), stages - 1);
      Values result = warp->multiply(getTile(feeds[0], stage), getTile(feeds[1], stage), sums);
      for (TileCopy &copy : computed)
        copy.finish();
      return result;
    });
  }

  /// The sums pass through shared memory. The epilogue is then a loop, and its stores coalesce.
  void finish(const Values &sums, const ResultWriter &writer, SymInt part, SymInt parts) {
    awaitCopies(emitter);
    emitter.synchronize();
    storeSums(sums);
    emitter.synchronize();

    BodyMatrix result = problem.getStoredResult();
    Lanes lanes{result.findVectorWidth(emitter, result.columns,
                                       maxAccessBytes / getByteSize(problem.sumType))};
    int64_t across = sumColumns / lanes.width, passes = sumRows * across / own.getThreads();
    int64_t together = std::min(passes, countOverlappedPasses(result));
    SymInt firstRow = feeds[problem.isResultTransposed].first;
    SymInt firstColumn = feeds[!problem.isResultTransposed].first;
    emitter.loop(passes / together, [&](SymInt step) {
      std::vector<Point> points;
      Values values;
      for (int64_t within = 0; within < together; ++within) {
        SymInt item = (step * together + within) * own.getThreads() + emitter.thread;
        SymInt row = floorDiv(item, across), column = floorMod(item, across) * lanes.width;
        points.push_back(
            result.locate(emitter, batch, firstRow + row, firstColumn + column, lanes.width));
        values.push_back(emitter.load(shared, problem.sumType,
                                      row * sumStride + column + lanes.getLane(), lanes));
      }
      writer.write(points, values, part, parts);
    });
  }

private:
  void addFeed(const BodyMatrix &operand, const TileSchedule::Operand &schedule, SymInt first,
               int64_t side) {
    SharedTile shape{{}, schedule.dtype, side, own.depth, warp->getPieceBytes(schedule)};
    if (schedule.direction == Depth::DownColumns)
      std::swap(shape.rows, shape.columns);
    feeds.push_back({orient(operand, schedule.direction), schedule, first, shape, stageBytes});
    stageBytes += shape.getBytes();
  }

  SharedTile getTile(const Feed &feed, SymInt stage) {
    SharedTile tile = feed.shape;
    tile.pointer = emitter.getAddress(shared, DType::U8, stage * stageBytes + feed.offsetInStage);
    return tile;
  }

  TileCopy startCopy(const Feed &feed, SymInt step, SymInt stage) {
    TileOrigin origin{batch, feed.first, step * own.depth};
    if (feed.schedule.direction == Depth::DownColumns)
      std::swap(origin.row, origin.column);
    return {emitter, feed.matrix, origin, getTile(feed, stage), own.getThreads()};
  }

  /// Neighbours in memory are stored as one vector.
  void storeSums(const Values &sums) {
    Shape positions;
    std::unordered_map<SymInt, Value> unstored;
    for (auto [place, sum] : llvm::zip_equal(warp->locateSums(), sums)) {
      auto [row, column] = place;
      positions.push_back(problem.isResultTransposed ? column * sumStride + row
                                                     : row * sumStride + column);
      unstored[positions.back()] = sum;
    }
    for (SymInt position : positions) {
      Values run;
      while (auto found = unstored.extract(position + int64_t(run.size())))
        run.push_back(found.mapped());
      Lanes lanes{int64_t(run.size())};
      if (!run.empty())
        emitter.store(emitter.pack(run), shared, problem.sumType, position + lanes.getLane(),
                      lanes);
    }
  }

  /// A brief epilogue that reads a whole tensor, such as a residual, would wait for each load.
  static int64_t countOverlappedPasses(const BodyMatrix &result) {
    constexpr size_t maxBriefOps = 24;
    bool readsTensor = llvm::any_of(result.body->getOps<core::LoadOp>(), [&](core::LoadOp load) {
      return dependsOn(result, load, result.rows.getFastest()) &&
             dependsOn(result, load, result.columns.getFastest());
    });
    return readsTensor && result.body->getOperations().size() <= maxBriefOps ? 4 : 1;
  }

  CudaEmitter &emitter;
  const MatmulProblem &problem;
  const TileSchedule &own;
  std::unique_ptr<WarpTile> warp;
  SymInt steps;
  int64_t stages, stageBytes = 0;
  Point batch;
  /// The left operand and the right.
  llvm::SmallVector<Feed, 2> feeds;
  /// The stages, and in the end the sums, as the stored result has them.
  Value shared;
  int64_t sumRows, sumColumns, sumStride;
};
} // namespace

void ptx::addMatmulStep(CudaEmitter &emitter, const MatmulProblem &problem, const TileSchedule &own,
                        SymInt parts, const ResultWriter &writer, Grid grid) {
  Shape counts = {parts, problem.batch.getSize(), ceilDiv(problem.getRows(), own.rows),
                  ceilDiv(problem.getColumns(), own.columns)};
  if (own.sharesColumns)
    std::swap(counts[2], counts[3]);
  grid.blocks = product(counts);
  grid.threads = own.getThreads();
  emitter.addStep(grid, [&] {
    Shape block = locateBlock(emitter, counts);
    if (own.sharesColumns)
      std::swap(block[2], block[3]);
    SymInt known = emitter.let(parts, parts.getRange().max);
    BlockTile tile(emitter, problem, own, block[1], block[2] * own.rows, block[3] * own.columns);
    tile.finish(tile.sumShare(block[0], known), writer, block[0], known);
  });
}
