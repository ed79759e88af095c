/// The template for a matmul. It decides nothing: it emits the loops of each `MatmulSchedule`.
#include "AmxTile.h"
#include "BlockProducts.h"
#include "Cpu/Schedules.h"
#include "DotProducts.h"
#include "Epilogue.h"
#include "FmaTile.h"
#include "LeftOperand.h"
#include "RightOperand.h"

using namespace rushlight;
using namespace rushlight::codegen;

/// The methods for few rows have no tiles, but read the left operand in the layout of `FmaTile`.
static std::unique_ptr<TileKernel> createTileKernel(KernelEmitter &emitter,
                                                    const MatmulProblem &problem,
                                                    const MatmulSchedule &schedule) {
  if (schedule.method == MatmulMethod::AmxTiles)
    return std::make_unique<AmxTile>(emitter, schedule.tile, problem.getTypes());
  return std::make_unique<FmaTile>(emitter, schedule.tile, schedule.instruction, schedule.rows,
                                   /*crossesProducts=*/schedule.right == RightAccess::Crossed);
}

namespace {
class MatmulKernel {
public:
  MatmulKernel(KernelEmitter &emitter, const MatmulProblem &problem, const MatmulSchedule &schedule,
               TileKernel &kernel)
      : emitter(emitter), problem(problem), schedule(schedule), kernel(kernel),
        blocks(emitter, problem, schedule), left(emitter, problem, schedule, kernel),
        right(emitter, problem, schedule, kernel) {
    if (schedule.prefetching == Prefetching::List)
      listMemory = emitter.reserveScratch(PrefetchList::capacity * sizeof(void *));
    DType dtype = kernel.types.accumulator;
    int64_t width = schedule.tile.columns;
    int64_t rows =
        blocks.depthBlocks == 1 ? schedule.tile.rows : schedule.blockRows * schedule.groupPanels;
    sums = {emitter.reserveScratch(rows * width * getByteSize(dtype)), dtype, width};
  }

  void emit() {
    kernel.withRegisters([&] { blocks.forEachRun([&](const PanelRun &run) { emitRun(run); }); });
  }

private:
  /// The product of one block of the left operand and one panel.
  struct PanelProduct {
    const PanelRun &run;
    Matrix left;
    Panel panel;
    /// The panel's place in the run, and the number of the block of the depth.
    SymInt offset, depthBlock;
    /// Whether this block ends the depth, and so finishes the sums.
    SymBool isLast;
  };

  void emitRun(const PanelRun &run) {
    SymInt tiles = ceilDiv(run.rows.count, schedule.tile.rows);
    SymInt prefetchRate = problem.isPacked() ? kernel.choosePrefetchRate(tiles) : 0;
    emitter.loop(blocks.depthBlocks, [&](SymInt depthBlock) {
      Span depth = blocks.getDepthSpan(depthBlock);
      Matrix block = left.getBlock(run, depth);
      if (!schedule.usesTiles())
        left.copyBlock(run, depth);
      emitter.loop(run.count, [&](SymInt offset) {
        SymInt number = run.first + offset;
        PanelProduct product{.run = run,
                             .left = block,
                             .panel = {number, depth, blocks.getColumnSpan(number)},
                             .offset = offset,
                             .depthBlock = depthBlock,
                             .isLast = eq(depthBlock, blocks.depthBlocks - 1)};
        if (schedule.usesTiles())
          emitTiles(product, tiles, prefetchRate);
        else
          emitFewRows(product);
      });
    });
  }

  /// The sums from `row` of the block on. With one block of the depth, all tiles use the same.
  Matrix getSums(const PanelProduct &product, SymInt row) {
    return getSubmatrix(emitter, sums,
                        blocks.depthBlocks == 1 ? 0 : product.offset * schedule.blockRows + row);
  }

  void emitFewRows(const PanelProduct &product) {
    const Point &point = product.run.point;
    const auto &[number, depth, columns] = product.panel;
    mlir::Block &body = emitter.getBody(RightBody);
    int64_t lanes = countLanes(emitter.target, sums.dtype);
    Matrix own = getSums(product, 0);
    if (schedule.method == MatmulMethod::DotProducts)
      emitDotProducts(emitter, product.left, schedule.rows, body, point, depth, columns, own,
                      product.depthBlock > 0, lanes);
    else
      BlockProducts::find(emitter, body, depth, columns.variable, schedule.tile.columns, lanes)
          ->emit(emitter, product.left, schedule.rows, point, columns, own, schedule.sumDepth);
    emitter.when(product.isLast,
                 [&] { emitEpilogueInMemory(emitter, point, product.run.rows, columns, own); });
  }

  void emitTiles(const PanelProduct &product, SymInt tiles, SymInt prefetchRate) {
    const PanelRun &run = product.run;
    right.beginPass({.point = run.point,
                     .own = product.panel,
                     .next = blocks.getNextPanel(run, product.offset, product.depthBlock, tiles),
                     .tiles = tiles,
                     .prefetchRate = prefetchRate,
                     .number = product.depthBlock * run.count + product.offset,
                     .isFollowed = product.offset + 1 < run.count || !product.isLast});
    emitter.loop(tiles, [&](SymInt number) { emitTile(product, number); });
  }

  void emitTile(const PanelProduct &product, SymInt number) {
    const Point &point = product.run.point;
    Span rows = blocks.getTileSpan(product.run, number), columns = product.panel.columns;
    SymInt firstRow = number * schedule.tile.rows;
    Matrix leftRows = getSubmatrix(emitter, product.left, firstRow);
    left.copyForTile(needsLeft(product), product.run, number, rows, product.panel.depth, leftRows);

    Tile tile{.rows = rows.count,
              .depth = product.panel.depth,
              .left = {leftRows},
              .sums = getSums(product, firstRow),
              .accumulates = product.depthBlock > 0,
              .prefetch = preparePrefetches(product, number, rows)};
    right.describePanel(tile, number);
    left.describeWindows(tile, point, rows);
    auto inRegisters = [&](int64_t row, int64_t column, mlir::Value vector) {
      Lanes lanes{countLanes(emitter.target, sums.dtype)};
      // Only the last panel can be narrower.
      SymInt fewest = problem.columns - (schedule.countPanels(problem) - 1) * schedule.tile.columns;
      if (!(fewest >= column + lanes.width).isTrue())
        lanes.count = emitter.let(max(min(columns.count - column, lanes.width), 0), lanes.width);
      emitEpilogueInRegisters(emitter,
                              point.with(rows.variable, rows.first + row)
                                  .along(columns.variable, columns.first + column, lanes),
                              vector);
    };
    if (schedule.hasEpilogueInRegisters)
      tile.epilogue = inRegisters;
    kernel.multiply(tile);

    right.copyAhead(number);
    emitter.when(product.isLast && (tile.epilogue ? !kernel.takesEpilogue(tile) : SymBool(true)),
                 [&] { emitEpilogueInMemory(emitter, point, rows, columns, tile.sums); });
  }

  /// The first panel of a run is the one that finds the left operand's block not yet at hand.
  static SymBool needsLeft(const PanelProduct &product) {
    return eq(product.offset, 0) && !product.run.hasLeftCopy;
  }

  /// Fetches the result of tile `number`, or lists what the tile is to fetch.
  TilePrefetch preparePrefetches(const PanelProduct &product, SymInt number, const Span &rows) {
    const Point &point = product.run.point;
    mlir::Block &epilogue = emitter.getBody(EpilogueBody);
    if (schedule.prefetching == Prefetching::PanelAndResult)
      emitter.when(product.isLast, [&] {
        emitMatrixPrefetch(emitter, epilogue, point, rows, product.panel.columns);
      });
    if (schedule.prefetching != Prefetching::List)
      return {};
    PrefetchList list(emitter, listMemory);
    left.listNextRows(needsLeft(product), product.run, number, product.panel.depth, list);
    list.add(product.isLast, epilogue, point, rows, product.panel.columns);
    right.listNextPanel(number, list);
    return {.list = listMemory, .listLength = list.getCount()};
  }

  KernelEmitter &emitter;
  const MatmulProblem &problem;
  const MatmulSchedule &schedule;
  TileKernel &kernel;
  MatmulBlocks blocks;
  LeftOperand left;
  RightOperand right;
  mlir::Value listMemory;
  Matrix sums;
};
} // namespace

Workload codegen::emitMatmulKernel(KernelEmitter &emitter, bool optimize) {
  MatmulProblem problem = describeMatmul(emitter);
  std::vector<MatmulSchedule> schedules = chooseSchedules(problem, emitter.target, optimize);
  std::vector<ScheduleCase> cases;
  for (const MatmulSchedule &schedule : schedules)
    cases.push_back({schedule.condition, toString(schedule), [&] {
                       auto kernel = createTileKernel(emitter, problem, schedule);
                       MatmulKernel(emitter, problem, schedule, *kernel).emit();
                       return estimateWorkload(problem, schedule, emitter.target);
                     }});
  return emitScheduleCases(emitter, cases);
}
