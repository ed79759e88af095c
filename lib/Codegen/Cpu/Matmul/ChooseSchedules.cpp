/// The heuristics for matmuls. They are pure functions of a `MatmulProblem` and a `Target`.
#include "AmxTile.h"
#include "BlockProducts.h"
#include "CrossedProducts.h"
#include "DotProducts.h"
#include "FmaTile.h"
#include "MatmulSchedule.h"
#include "rushlight/Support/Error.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;

/// A thread counts on having this many times its second-level cache in the third.
static constexpr int64_t outerCacheShares = 4;

/// The size, a multiple of `unit`, that cuts `extent` into the fewest even blocks of at most
/// `most`.
static int64_t cutEvenly(SymInt extent, int64_t most, int64_t unit) {
  int64_t units = llvm::divideCeil(std::max<int64_t>(extent.getRange().max, 1), unit);
  int64_t mostUnits = std::max<int64_t>(most / unit, 1);
  if (!extent.isConstant())
    return std::min(units, mostUnits) * unit;
  return llvm::divideCeil(units, llvm::divideCeil(units, mostUnits)) * unit;
}

/// Whether the weights stay in the cache while the rows stream past. Threads then share out the
/// rows, as the kernels before and after do, so each finds its own in its cache.
static bool isTall(const MatmulProblem &problem, const Target &target) {
  SymInt weightBytes = problem.depth * problem.columns * getByteSize(problem.right.dtype);
  return problem.isPacked() &&
         problem.rows.getRange().max > (problem.columns.getRange().max - 1) / 2 &&
         (weightBytes <= target.cacheBytes / 2).isTrue();
}

static int64_t getVectorPanelWidth(const MatmulProblem &problem, const Target &target) {
  return problem.isPacked() ? problem.packing.width
                            : choosePanelWidth(target, problem.sumType, problem.columns);
}

static bool hasPlainRows(const OperandLayout &operand) {
  return operand.rows && operand.rows->rowStride && operand.rows->runs == 1;
}

static bool isPackedForAmx(const MatmulProblem &problem) {
  return problem.packing.step > problem.packing.group;
}

/// Whatever is copied on each call is widened by the copy, unless a dot product takes it narrow.
static MultiplyInstruction chooseInstruction(const MatmulProblem &problem, const Target &target,
                                             bool optimize) {
  auto best =
      MultiplyInstruction::choose(target, problem.left.dtype, problem.right.dtype, problem.sumType);
  if (!problem.isPacked())
    return optimize && best.getGroup() > 1
               ? best
               : MultiplyInstruction::getPlain(target, problem.sumType, problem.sumType);
  if (problem.packing.group == 1)
    return MultiplyInstruction::getPlain(target, problem.right.dtype, problem.sumType);
  if (problem.packing.group != best.getGroup())
    fail("this CPU has no dot product for weights in groups of {}", problem.packing.group);
  return best;
}

/// The depth of a block whose rows stream from the third-level cache.
static int64_t getStreamedDepth(const Target &target, const MultiplyInstruction &instruction,
                                int64_t panelWidth) {
  // Longer stretches gain nothing, and leave room for fewer rows.
  constexpr int64_t mostSteps = 1280;
  return std::min(target.cacheBytes / 4 / (panelWidth * getByteSize(instruction.types.panel)),
                  mostSteps * instruction.getGroup());
}

/// The depth of a block if the order of sums is fixed. It follows from the weight alone.
static int64_t getFixedBlockDepth(const MatmulProblem &problem, const Target &target,
                                  const MultiplyInstruction &instruction) {
  return cutEvenly(
      problem.depth, getStreamedDepth(target, instruction, getVectorPanelWidth(problem, target)),
      problem.isPacked() ? FmaTile::getDepthUnit(instruction) : BlockProducts::maxBlockDepth);
}

namespace {
/// The schedule for tiles in vector registers. A panel stays in the second-level cache while the
/// tiles go down the left operand's block, which may come from the third.
class FmaScheduler {
public:
  FmaScheduler(const MatmulProblem &problem, const Target &target,
               const MultiplyInstruction &instruction)
      : problem(problem), target(target), instruction(instruction), lanes(instruction.lanes),
        depthUnit(FmaTile::getDepthUnit(instruction)),
        elementBytes(getByteSize(instruction.types.left)),
        mostRows(std::clamp<int64_t>(problem.rows.getRange().max, 1, target.cacheBytes)),
        tile(chooseFmaTileShape(target, problem.sumType, problem.rows,
                                getVectorPanelWidth(problem, target))) {
    if (crossesProducts())
      tile.rows = CrossedProducts::tileRows;
  }

  MatmulSchedule choose() const {
    int64_t blockDepth = chooseBlockDepth(), blockRows = chooseBlockRows(blockDepth);
    return {.method = MatmulMethod::FmaTiles,
            .instruction = instruction,
            .tile = tile,
            .blockRows = blockRows,
            .blockDepth = blockDepth,
            .left = chooseLeftAccess(),
            .leftCopyRows = chooseLeftCopyRows(),
            .right = chooseRightAccess(blockRows),
            .streamsRight = streamsRight(),
            .streamsOneTile = problem.isPacked() && !problem.rows.isConstant() &&
                              readsLeftInPlace() && hasPlainRows(problem.left),
            .prefetching = choosePrefetching(),
            .hasEpilogueInRegisters = keepsEpilogueInRegisters(blockDepth)};
  }

private:
  bool crossesProducts() const {
    // The terms of a shallower product cost more than they save.
    constexpr int64_t minDepth = 128;
    return CrossedProducts::suits(target, instruction) && problem.isPacked() &&
           tile.columns == 2 * lanes && floorMod(problem.depth, depthUnit) == 0 &&
           (problem.depth >= minDepth).isTrue() &&
           mostRows >= CrossedProducts::minTiles * CrossedProducts::tileRows;
  }

  /// Tiles can follow any `RowLayout`, such as the windows of a convolution.
  bool readsLeftInPlace() const {
    // A panel that is copied on each call should serve more rows than the cache holds of long
    // windows, so those are copied too.
    constexpr int64_t maxWindowRows = 192, shortDepth = 256;
    const std::optional<RowLayout> &layout = problem.left.rows;
    if (!layout || problem.left.dtype != instruction.types.left ||
        floorMod(layout->runLength, instruction.getGroup()) != 0)
      return false;
    bool copiesSlowly = layout->runs > 1 && floorMod(layout->runLength, lanes) != 0;
    return hasPlainRows(problem.left) || problem.isPacked() || copiesSlowly ||
           (problem.rows <= maxWindowRows || problem.depth <= shortDepth).isTrue();
  }

  /// Each step then touches another cache line, which costs less than a transposing copy only if
  /// few panels would share that.
  bool readsLeftDownColumns() const {
    constexpr int64_t maxPanels = 4;
    const std::optional<RowLayout> &layout = problem.leftColumns;
    return layout && layout->rowStride && layout->runs == 1 && instruction.getGroup() == 1 &&
           (problem.columns <= maxPanels * tile.columns).isTrue();
  }

  LeftAccess chooseLeftAccess() const {
    if (readsLeftInPlace())
      return LeftAccess::InPlace;
    if (readsLeftDownColumns())
      return LeftAccess::DownColumns;
    return problem.left.isTransposed ? LeftAccess::Transposed : LeftAccess::Copied;
  }

  int64_t chooseLeftCopyRows() const {
    return chooseLeftAccess() == LeftAccess::Transposed ? std::lcm(tile.rows, lanes) : tile.rows;
  }

  /// Long, plain rows stream well from the third-level cache, so the panels may have the second.
  bool streamsLeft() const {
    return readsLeftInPlace() ? problem.left.rows->runs == 1 : !problem.isPacked();
  }

  bool streamsRight() const {
    return !problem.fixesOrderOfSums && problem.isRightContiguous && instruction.getGroup() == 1 &&
           problem.rows.getRange().max <= 2 * tile.rows &&
           problem.columns.getRange().max > 4 * tile.columns;
  }

  RightAccess chooseRightAccess(int64_t blockRows) const {
    const OperandLayout &right = problem.right;
    if (crossesProducts())
      return RightAccess::Crossed;
    if (problem.isPacked())
      return isHalf(right.dtype) && instruction.getGroup() == 1 &&
                     blockRows / tile.rows >= minTilesToWiden
                 ? RightAccess::Widened
                 : RightAccess::Packed;
    // A copy is no use if the operand lies like a panel already, or is read only once or twice.
    bool hasWholePanels = right.dtype == problem.sumType && hasPlainRows(right) &&
                          right.rows->rowStride->getConstant() > 0 &&
                          floorMod(problem.columns, tile.columns) == 0;
    if (hasWholePanels && (right.rows->rowStride == tile.columns || streamsRight()))
      return RightAccess::InPlace;
    bool hasNextPanel = problem.columns.getRange().max > tile.columns;
    return hasNextPanel && !streamsRight() && !right.isTransposed ? RightAccess::CopiedAhead
                                                                  : RightAccess::Copied;
  }

  int64_t getPanelStepBytes() const { return tile.columns * getByteSize(instruction.types.panel); }

  /// The depth below which a block is not cut, even if its rows then have to be.
  int64_t getLeastDepth() const {
    // With fewer steps, storing and reloading the partial sums takes too much of the time.
    constexpr int64_t forCopiedRows = 256;
    // Rows that are read in place need longer stretches, for the CPU to fetch them ahead.
    constexpr int64_t forRowsInPlace = 768;
    if (streamsLeft())
      return getStreamedDepth(target, instruction, tile.columns);
    return (readsLeftInPlace() ? forRowsInPlace : forCopiedRows) * instruction.getGroup();
  }

  int64_t chooseBlockDepth() const {
    // This many rows of the right operand are read side by side when memory limits the speed.
    constexpr int64_t streamedDepth = 8;
    // Windows have one schedule for any number of rows.
    if (problem.fixesOrderOfSums && (!problem.isPacked() || hasPlainRows(problem.left)))
      return getFixedBlockDepth(problem, target, instruction);
    if (isTall(problem, target))
      return cutEvenly(problem.depth, maxSize, depthUnit);
    // All the rows and two panels may take three quarters of the cache.
    int64_t fitting =
        target.cacheBytes * 3 / 4 / (mostRows * elementBytes + 2 * getPanelStepBytes());
    int64_t mostDepth = streamsRight() ? streamedDepth : std::max(fitting, getLeastDepth());
    int64_t depth = cutEvenly(problem.depth, mostDepth, depthUnit);
    if (!readsLeftInPlace() || problem.left.rows->runs == 1 || (problem.depth <= depth).isTrue())
      return depth;
    // A tile reads whole runs of its windows, and equally many in each block.
    int64_t length = *problem.left.rows->runLength.getConstant();
    int64_t runs = std::max<int64_t>(mostDepth / length, 1);
    while (problem.left.rows->runs % runs != 0)
      --runs;
    return runs * length;
  }

  int64_t cutRows(int64_t most) const {
    return cutEvenly(problem.rows, most, chooseLeftCopyRows());
  }

  int64_t getRowsThatFitCache(int64_t blockDepth) const {
    int64_t rowBytes = blockDepth * elementBytes, cache = target.cacheBytes;
    if (mostRows * rowBytes <= cache * 3 / 4)
      return llvm::alignTo(mostRows, tile.rows);
    return cutRows((streamsLeft() ? outerCacheShares * cache : cache / 2) / rowBytes);
  }

  /// With few panels, only blocks of rows give the threads something to share.
  int64_t getRowsThatThreadsShare() const {
    // Each block of crossed products widens the panels again.
    int64_t tallBlockTiles = crossesProducts() ? 24 : 8;
    if (isTall(problem, target))
      return cutRows(tallBlockTiles * tile.rows);
    bool hasFewPanels = problem.isPacked()
                            ? (problem.rows > problem.columns).isTrue()
                            : problem.batches * ceilDiv(problem.columns, tile.columns) == 1;
    return hasFewPanels ? cutRows(mostRows / 2 + chooseLeftCopyRows()) : maxSize;
  }

  int64_t chooseBlockRows(int64_t blockDepth) const {
    // A panel's cost is small beside that of this many rows, and more would only make items fewer.
    constexpr int64_t maxStreamedRows = 1024;
    return std::min({getRowsThatFitCache(blockDepth), getRowsThatThreadsShare(),
                     streamsLeft() ? cutRows(maxStreamedRows) : maxSize});
  }

  Prefetching choosePrefetching() const {
    if (problem.isPacked())
      return Prefetching::PanelAndResult;
    // The CPU fetches small matrices ahead by itself, for less than it costs to list their lines.
    SymInt elements =
        (problem.rows + problem.columns) * problem.depth + problem.rows * problem.columns;
    bool isSmall = (elements * elementBytes <= target.cacheBytes / 4).isTrue();
    return isSmall ? Prefetching::None : Prefetching::List;
  }

  /// In registers, an epilogue is compiled once for each vector of a tile. That repays its time if
  /// the epilogue is brief and the products are few. A bare store of whole panels adds no code, as
  /// it takes the place of the store to scratch memory.
  bool keepsEpilogueInRegisters(int64_t blockDepth) const {
    constexpr int64_t maxSteps = 64, maxCycles = 56, minTiles = 8;
    if (!(problem.depth <= blockDepth).isTrue() || !problem.columns.isConstant())
      return false;
    if (problem.isEpilogueOneStore && problem.rows.isConstant() &&
        floorMod(problem.columns, tile.columns) == 0)
      return true;
    return problem.isEpiloguePlain && problem.epilogueCycles <= maxCycles &&
           (problem.depth <= maxSteps * instruction.getGroup()).isTrue() &&
           problem.rows.getRange().max >= minTiles * tile.rows;
  }

  const MatmulProblem &problem;
  const Target &target;
  MultiplyInstruction instruction;
  /// The elements are those of the left operand.
  int64_t lanes, depthUnit, elementBytes;
  /// The greatest number of rows, but never so great that a count of their bytes would overflow.
  int64_t mostRows;
  TileShape tile;
};
} // namespace

/// A copy of the left operand's block stays in the second-level cache while the panels stream past.
static MatmulSchedule chooseAmxSchedule(const MatmulProblem &problem, const Target &target) {
  constexpr int64_t side = AmxTile::side;
  // With fewer rows in a block, the panels would not arrive from memory in time.
  constexpr int64_t wantedRows = 256;
  constexpr int64_t tallBlockRows = 2 * side;
  SymInt rows = problem.rows;
  TileShape tile = AmxTile::chooseShape(rows);
  int64_t room = target.cacheBytes / 2 / getByteSize(problem.left.dtype);
  int64_t leastRows = std::clamp<int64_t>(rows.getRange().max, 4 * side, wantedRows);
  int64_t blockDepth =
      cutEvenly(problem.depth, room / leastRows, AmxTile::getLayout(problem.right.dtype).step);
  int64_t fittingRows =
      cutEvenly(rows, isTall(problem, target) ? tallBlockRows : room / blockDepth, tile.rows);
  // With few panels, only blocks of rows give the threads something to share.
  SymInt allColumns = problem.batches * ceilDiv(problem.columns, side) * side;
  int64_t sharedRows = rows.isConstant() && (allColumns < rows).isTrue()
                           ? cutEvenly(rows, *rows.getConstant() / 2 + side, tile.rows)
                           : maxSize;
  return {.method = MatmulMethod::AmxTiles,
          .tile = tile,
          .blockRows = std::min(fittingRows, sharedRows),
          .blockDepth = blockDepth,
          .left = LeftAccess::Copied,
          .leftCopyRows = tile.rows,
          .right = problem.isPacked() ? RightAccess::Packed : RightAccess::Copied,
          // Fetching early what is to be copied slows AMX down.
          .prefetching = problem.isPacked() ? Prefetching::Panel : Prefetching::None};
}

/// The most rows that take `chooseFewRowsSchedule`, or 0 if the right operand does not suit it.
static int64_t getFewRowsLimit(const MatmulProblem &problem, const Target &target) {
  if (problem.suitsDotProducts)
    return maxDotProductRows;
  if (problem.suitsBlockProducts)
    return countFittingRows(target, problem.sumType, getVectorPanelWidth(problem, target));
  return 0;
}

/// All the rows are one tile, so the right operand is read once, and is not worth a copy.
static MatmulSchedule chooseFewRowsSchedule(const MatmulProblem &problem, const Target &target) {
  DType dtype = problem.sumType;
  int64_t rows = problem.rows.getRange().max;
  int64_t mostDepth =
      problem.suitsDotProducts ? target.cacheBytes * 3 / 4 / (rows * getByteSize(dtype)) : maxSize;
  auto instruction = MultiplyInstruction::getPlain(target, dtype, dtype);
  return {
      .method = problem.suitsDotProducts ? MatmulMethod::DotProducts : MatmulMethod::BlockProducts,
      .instruction = instruction,
      .tile = {rows, getVectorPanelWidth(problem, target)},
      .blockRows = rows,
      .blockDepth = cutEvenly(problem.depth, mostDepth, countLanes(target, dtype)),
      .sumDepth = problem.fixesOrderOfSums ? getFixedBlockDepth(problem, target, instruction) : 0,
      .left = problem.left.dtype == dtype && hasPlainRows(problem.left) ? LeftAccess::InPlace
                                                                        : LeftAccess::Copied,
      .leftCopyRows = rows,
      .right = RightAccess::InPlace};
}

/// The most rows for which tiles stream the right operand, or 0 if it does not suit that.
static int64_t getStreamedRowsLimit(const MatmulProblem &problem, const Target &target) {
  int64_t width = getVectorPanelWidth(problem, target);
  bool isLarge = (problem.depth * problem.columns).getRange().max > target.cacheBytes / 4;
  return isLarge && !problem.fixesOrderOfSums && problem.isRightContiguous &&
                 problem.columns.getRange().max > 4 * width &&
                 chooseInstruction(problem, target, /*optimize=*/true).getGroup() == 1
             ? 2 * countFittingRows(target, problem.sumType, width)
             : 0;
}

static bool repaysAmx(const MatmulProblem &problem, const Target &target) {
  // Fewer rows do not repay copying a right operand that is not a weight.
  constexpr int64_t minRows = 9;
  return target.hasMatrixUnit && !problem.isPacked() && AmxTile::multiplies(problem.getTypes()) &&
         problem.rows.getRange().max >= minRows;
}

static MatmulSchedule chooseMethod(const MatmulProblem &problem, const Target &target,
                                   bool optimize) {
  if (isPackedForAmx(problem) || (optimize && repaysAmx(problem, target)))
    return chooseAmxSchedule(problem, target);
  int64_t mostRows = problem.rows.getRange().max;
  if (mostRows > 0 && mostRows <= getFewRowsLimit(problem, target))
    return chooseFewRowsSchedule(problem, target);
  return FmaScheduler(problem, target, chooseInstruction(problem, target, optimize)).choose();
}

static int64_t chooseGroupPanels(const MatmulProblem &problem, const MatmulSchedule &schedule,
                                 const Target &target) {
  int64_t sumBytes = schedule.blockRows * schedule.tile.columns * getByteSize(problem.sumType);
  int64_t panels = std::max<int64_t>(schedule.countPanels(problem).getRange().max, 1);
  return std::clamp<int64_t>(outerCacheShares * target.cacheBytes / sumBytes, 1, panels);
}

std::vector<MatmulSchedule> codegen::chooseSchedules(const MatmulProblem &problem,
                                                     const Target &target, bool optimize) {
  if (isPackedForAmx(problem) && !(target.hasMatrixUnit && AmxTile::multiplies(problem.getTypes())))
    fail("weights in AMX's layout need a left operand of their kind, and a CPU with AMX");

  std::vector<MatmulSchedule> schedules;
  auto addCase = [&](SymBool condition, SymInt rows) {
    if (condition.isFalse() || (!schedules.empty() && schedules.back().condition.isTrue()))
      return;
    MatmulProblem narrowed = problem;
    narrowed.rows = rows;
    MatmulSchedule &schedule = schedules.emplace_back(chooseMethod(narrowed, target, optimize));
    schedule.condition = condition;
    schedule.rows = rows;
    schedule.groupPanels = chooseGroupPanels(narrowed, schedule, target);
  };
  // A schedule for few rows always does the work of its most, so the one row of a decoding step
  // gets its own. Each further case would add to the compile time.
  if (int64_t few = optimize ? getFewRowsLimit(problem, target) : 0) {
    addCase(eq(problem.rows, 1), 1);
    // Dot products of more rows read fewer columns side by side, and so wait longer for memory.
    if (problem.suitsDotProducts)
      addCase(problem.rows <= 2, min(problem.rows, 2));
    addCase(problem.rows <= few, min(problem.rows, few));
  } else if (int64_t streamed = optimize ? getStreamedRowsLimit(problem, target) : 0) {
    addCase(problem.rows <= streamed, min(problem.rows, streamed));
  }
  addCase(true, problem.rows);
  return schedules;
}
