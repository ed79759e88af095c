#include "MatmulSchedule.h"

#include "Common/Rewrite/CodeLayout.h"
#include "rushlight/Core/IntegerRange.h"
#include "rushlight/Core/Siblings.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;

/// Up to so many rows, multiply-adds keep up with the memory: beside tensor cores, and without.
static constexpr int64_t maxStreamedHalfRows = 4, maxStreamedRows = 16;
/// Up to so many rows, reading the right operand takes longer than multiplying by it.
static constexpr int64_t maxFlatRows = 64;
/// A smaller weight does not repay compiling several schedules.
static constexpr int64_t minWeightForCases = 1 << 14;
static constexpr int64_t maxParts = 256;

/// A size that only a launch knows is taken to be near `typical`.
static int64_t estimate(SymInt size, int64_t typical = 1024) {
  return std::max<int64_t>(std::clamp(typical, size.getRange().min, size.getRange().max), 1);
}

static int64_t roundUpToPower(int64_t value) { return int64_t(llvm::PowerOf2Ceil(value)); }

static Depth findDirection(const BodyMatrix &operand) {
  return operand.rows.isPadded || operand.isReadDownColumns() ? Depth::DownColumns
                                                              : Depth::AlongRows;
}

namespace {
class Scheduler {
public:
  Scheduler(CudaEmitter &emitter, const MatmulProblem &problem)
      : emitter(emitter), problem(problem), left(NarrowOperand::of(emitter, *problem.left.body)),
        right(NarrowOperand::of(emitter, *problem.right.body)),
        multiprocessors(emitter.gpu.multiprocessors),
        siblings(core::getMostSiblings(emitter.kernel)),
        matrices(estimate(problem.batch.getSize(), 8) * siblings),
        columns(estimate(problem.getColumns())), depth(estimate(problem.getDepth())) {}

  llvm::SmallVector<MatmulSchedule, 3> choose() {
    SymInt rows = problem.getRows();
    int64_t streamed = countStreamedRows();
    if ((rows <= streamed).isTrue() && rows.isConstant())
      return {stream(estimate(rows))};
    bool hasCases = (problem.getColumns() * problem.getDepth() >= minWeightForCases).isTrue();
    if (rows.isConstant() || !hasCases)
      return {tile(estimate(rows, maxFlatRows))};

    llvm::SmallVector<MatmulSchedule, 3> schedules;
    int64_t covered = 0;
    auto add = [&](std::optional<int64_t> most, llvm::function_ref<MatmulSchedule()> make) {
      SymBool holds = most ? rows >= covered + 1 && rows <= *most : rows >= covered + 1;
      if (holds.isFalse() || (most && *most <= covered))
        return;
      schedules.push_back(make());
      schedules.back().condition = holds;
      schedules.back().maxRows = most;
      covered = most.value_or(covered);
    };
    // Expanding codes leaves no time for rows that are not there.
    if (problem.right.rows.isPadded)
      add(1, [&] { return stream(1); });
    add(streamed, [&] { return stream(std::min(estimate(rows), maxStreamedHalfRows)); });
    add(maxFlatRows, [&] { return tile(std::min(estimate(rows), maxFlatRows / 2)); });
    add(std::nullopt, [&] { return tile(estimate(rows)); });
    return schedules;
  }

private:
  /// The dtypes in which tensor cores take the operands, with no rounding that was not allowed.
  std::optional<std::pair<DType, DType>> findTensorCoreTypes() const {
    if (isByte(left.getType()) && isByte(right.getType()) && problem.sumType == DType::I32)
      return std::pair(left.getType(), right.getType());
    auto fits = [](const NarrowOperand &operand, DType half) {
      std::optional<Range> range = core::findIntegerRange(operand.element);
      return operand.getType() == half || (range && range->min >= -256 && range->max <= 256);
    };
    if (problem.sumType != DType::F32)
      return std::nullopt;
    for (DType half : {left.getType(), right.getType()})
      if (isHalf(half) && fits(left, half) && fits(right, half))
        return std::pair(half, half);
    if (problem.allowsTf32 || problem.mayRoundLeft)
      return std::pair(DType::F32, DType::F32);
    return std::nullopt;
  }

  int64_t countStreamedRows() const {
    auto types = findTensorCoreTypes();
    return !types ? maxStreamedRows : isByte(types->first) ? 0 : maxStreamedHalfRows;
  }

  /// What one thread takes, and the fewest threads across the columns that fill a line of memory.
  StreamSchedule shapeStream(int64_t rows) const {
    constexpr int64_t maxSums = 32, usualColumns = 4, codesAlongDepth = 16;
    const BodyMatrix &matrix = problem.right;
    bool isPacked = matrix.rows.isPadded, isLoaded = right.element.getDefiningOp<core::LoadOp>();
    int64_t bytes = isPacked ? getByteSize(DType::I32) : getByteSize(right.getType());
    int64_t mostRows = isPacked || getByteSize(problem.sumType) > 4 ? 4 : maxSums / usualColumns;
    StreamSchedule own{.rows = llvm::divideCeilSigned(rows, llvm::divideCeilSigned(rows, mostRows)),
                       .direction = findDirection(matrix),
                       .columnThreads = 1};
    if (own.direction == Depth::AlongRows) {
      own.columns = std::min(usualColumns, roundUpToPower(columns));
      own.run = matrix.findVectorWidth(emitter, matrix.columns,
                                       isLoaded ? maxAccessBytes / bytes : codesAlongDepth);
      return own;
    }
    own.columns = matrix.findVectorWidth(
        emitter, matrix.rows, std::min(maxAccessBytes / bytes, maxSums / roundUpToPower(own.rows)));
    own.run = isPacked ? CodeLayout::groupDepth : 8;
    own.columnThreads = std::min({bankLineBytes / (own.columns * bytes), warpSize,
                                  roundUpToPower(llvm::divideCeilSigned(columns, own.columns))});
    return own;
  }

  /// Threads go to the depth until there are blocks enough. Only then do blocks share it, as that
  /// takes a second step.
  MatmulSchedule stream(int64_t rows) const {
    int64_t threads = 256;
    StreamSchedule own = shapeStream(rows);
    int64_t runs = std::max<int64_t>(depth / own.run, 1), leastColumnThreads = own.columnThreads;
    int64_t groups = matrices * llvm::divideCeilSigned(rows, own.rows);
    auto getBlockColumns = [&] { return threads / own.depthThreads * own.columns; };
    auto countBlocks = [&] { return groups * llvm::divideCeilSigned(columns, getBlockColumns()); };
    own.depthThreads = own.direction == Depth::AlongRows ? std::min(warpSize, roundUpToPower(runs))
                                                         : threads / warpSize;
    while (own.depthThreads < std::min(runs, threads / leastColumnThreads) &&
           (countBlocks() < 3 * multiprocessors || getBlockColumns() >= 2 * columns))
      own.depthThreads *= 2;
    own.columnThreads = threads / own.depthThreads;

    int64_t blocks = countBlocks(), parts = 1;
    if (blocks < 2 * multiprocessors && runs >= 2 * own.depthThreads && own.rows == 1)
      own.depthThreads *= 2;
    if (4 * blocks < 3 * multiprocessors)
      parts = std::clamp<int64_t>(std::min(2 * multiprocessors / blocks, runs / own.depthThreads),
                                  1, maxParts);
    return {.condition = true, .method = own, .parts = parts};
  }

  TileSchedule::Operand describe(const BodyMatrix &operand, DType dtype) const {
    Depth direction = isByte(dtype) ? Depth::AlongRows : findDirection(operand);
    return {dtype, direction, findAsynchronousWidth(emitter, orient(operand, direction), dtype)};
  }

  /// The largest tile that leaves no multiprocessor idle, and has a fragment for each warp.
  void shapeTile(TileSchedule &own, int64_t rows) const {
    constexpr int64_t leastSide = 16, middleSide = 64, leastArea = 1024;
    int64_t mostSide = getByteSize(problem.sumType) > 4 ? middleSide : 2 * middleSide;
    own.rows = std::clamp(roundUpToPower(rows), leastSide, mostSide);
    own.columns = std::clamp(roundUpToPower(columns), leastSide,
                             own.rows < middleSide ? middleSide : mostSide);
    auto countTiles = [&] {
      return matrices * llvm::divideCeilSigned(rows, own.rows) *
             llvm::divideCeilSigned(columns, own.columns);
    };
    if (own.columns < middleSide)
      own.rows = std::min(own.rows, middleSide);
    for (int64_t *side : {&own.rows, &own.columns})
      if (4 * countTiles() < 3 * multiprocessors)
        *side = std::min(*side, middleSide);
    while (own.rows * own.columns < leastArea)
      (own.rows < own.columns ? own.rows : own.columns) *= 2;

    own.warpRows = own.rows;
    own.warpColumns = own.columns;
    int64_t threads = own.rows * own.columns > middleSide * middleSide ? 256 : 128;
    while (own.getThreads() < threads)
      (own.warpRows >= own.warpColumns ? own.warpRows : own.warpColumns) /= 2;
  }

  MatmulSchedule tile(int64_t rows) const {
    auto types = findTensorCoreTypes();
    TileSchedule own{.left = describe(problem.left, types ? types->first : problem.sumType),
                     .right = describe(problem.right, types ? types->second : problem.sumType),
                     .usesTensorCores = types.has_value(),
                     .splitsRight = types && types->second == DType::F32 && !problem.allowsTf32,
                     .sharesColumns = rows <= columns};
    shapeTile(own, rows);

    // Each narrow copy or load needs registers, so those get half the depth.
    int64_t bytes = getByteSize(own.left.dtype);
    bool isWide = own.left.copyWidth * bytes == maxAccessBytes &&
                  (own.right.copyWidth * bytes == maxAccessBytes || problem.right.rows.isPadded);
    own.depth = std::clamp(roundUpToPower(depth * bytes), fragmentDepthBytes,
                           isWide ? bankLineBytes : bankLineBytes / 2) /
                bytes;
    // Loads for computing run one step ahead, and multiply-adds are slow enough to hide one.
    bool isDeep = own.usesTensorCores && own.left.copyWidth > 0 && own.right.copyWidth > 0;
    own.stages = !isDeep ? 2 : own.getThreads() > 128 ? 3 : 4;

    constexpr int64_t minPartSteps = 4;
    SymInt tiles = problem.batch.getSize() * siblings * ceilDiv(problem.getRows(), own.rows) *
                   ceilDiv(problem.getColumns(), own.columns);
    SymInt wanted = floorDiv(multiprocessors * (256 / own.getThreads()), max(tiles, 1));
    SymInt possible = min(floorDiv(problem.getDepth(), own.depth * minPartSteps), maxParts);
    return {.condition = true, .method = own, .parts = max(min(wanted, possible), 1)};
  }

  CudaEmitter &emitter;
  const MatmulProblem &problem;
  NarrowOperand left, right;
  int64_t multiprocessors, siblings;
  /// Estimates. The first counts those of the batch and of all siblings.
  int64_t matrices, columns, depth;
};
} // namespace

bool ptx::hasFewColumns(const MatmulProblem &problem) {
  SymInt columns = problem.getColumns();
  return columns.isConstant() && (columns <= maxStreamedHalfRows).isTrue() &&
         !(problem.getRows() <= columns).isTrue() && !problem.right.rows.isPadded;
}

llvm::SmallVector<MatmulSchedule, 3> ptx::chooseSchedules(CudaEmitter &emitter,
                                                          const MatmulProblem &problem) {
  return Scheduler(emitter, problem).choose();
}

static std::string describe(const StreamSchedule &own) {
  return format("stream thread={}x{}x{} threads={}x{} vectors={}", own.rows, own.columns, own.run,
                own.columnThreads, own.depthThreads,
                own.direction == Depth::AlongRows ? "depth" : "columns");
}

static std::string describe(const TileSchedule::Operand &own) {
  return format("{},{}{}", own.dtype,
                own.copyWidth > 0 ? format("copied{}", own.copyWidth * getByteSize(own.dtype))
                                  : "computed",
                own.direction == Depth::DownColumns ? ",depth-major" : "");
}

static std::string describe(const TileSchedule &own) {
  return format("{}-tiles block={}x{}x{} warp={}x{} stages={} left={} right={}{}",
                own.usesTensorCores ? "mma" : "fma", own.rows, own.columns, own.depth, own.warpRows,
                own.warpColumns, own.stages, describe(own.left), describe(own.right),
                own.splitsRight ? ",split" : "");
}

std::string ptx::toString(const MatmulSchedule &schedule) {
  int64_t parts = schedule.parts.getRange().max;
  return format("{}{} parts{}{}",
                schedule.maxRows ? format("if rows <= {}: ", *schedule.maxRows) : "",
                std::visit([](const auto &own) { return describe(own); }, schedule.method),
                schedule.parts.isConstant() ? "=" : "<=", parts);
}
