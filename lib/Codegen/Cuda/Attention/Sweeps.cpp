#include "Attention.h"
#include "AttentionBlock.h"
#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

using Accumulations = llvm::SmallVector<AccumulateOp, 2>;

/// Those of one round need only those of earlier rounds.
static std::vector<Accumulations> findRounds(mlir::Block &body) {
  std::vector<Accumulations> rounds;
  llvm::DenseMap<Operation *, size_t> roundsNeeded;
  for (Operation &op : body) {
    size_t needed = 0;
    for (Value operand : op.getOperands())
      needed = std::max(needed, roundsNeeded.lookup(operand.getDefiningOp()));
    if (auto accumulate = mlir::dyn_cast<AccumulateOp>(op)) {
      rounds.resize(std::max(rounds.size(), ++needed));
      rounds[needed - 1].push_back(accumulate);
    }
    roundsNeeded[&op] = needed;
  }
  return rounds;
}

/// Leaves the results at the block's rows.
static void accumulate(CudaEmitter &emitter, AttentionBlock &block, const Accumulations &round) {
  Values identities;
  for (size_t row = 0; row < block.rows.size(); ++row)
    for (AccumulateOp op : round)
      identities.push_back(emitIdentity(emitter, op.getCombiner(), getDType(op)));
  auto addTile = [&](AttentionBlock::Scores &scores, Values totals) {
    for (size_t number = 0; number < totals.size(); ++number) {
      AccumulateOp op = round[number % round.size()];
      Value vector = emitter.compute(op.getValue(), scores.points[number / round.size()]);
      for (Value element : block.unpack(vector, scores, identities[number]))
        totals[number] = emitter.combine(op.getCombiner(), getDType(op), totals[number], element);
    }
    return totals;
  };
  Values totals = block.sweep(block.getTiles(), /*needsValues=*/false, identities, addTile);
  for (auto [number, total] : llvm::enumerate(totals)) {
    AccumulateOp op = round[number % round.size()];
    block.rows[number / round.size()].values[op] =
        emitter.combineInWarp(op.getCombiner(), getDType(op), total, quadSize);
  }
}

static void emitThread(CudaEmitter &emitter, const AttentionProblem &problem,
                       const AttentionSchedule &schedule) {
  mlir::Block &body = emitter.getBody(SoftmaxBody);
  AttentionBlock block(emitter, problem, schedule);
  for (const Accumulations &round : findRounds(body))
    accumulate(emitter, block, round);

  OpSet ofKey = findOpsOfKey(body, problem.keyVariable);
  auto runEffects = [&](const Point &point, bool areOfKey, SymBool isOwner) {
    Point owned = emitter.mask(point, isOwner && eq(block.columnBlock, 0));
    for (Operation &op : body)
      if (BodyEvaluator::isEffect(&op) && ofKey.contains(&op) == areOfKey)
        emitter.execute(&op, owned);
  };
  for (const Point &row : block.rows)
    runEffects(row, /*areOfKey=*/false, eq(floorMod(emitter.laneInWarp, quadSize), 0));

  auto addTile = [&](AttentionBlock::Scores &scores, Values sums) {
    Values weights;
    for (Point &point : scores.points) {
      Value vector = emitter.compute(body.back().getOperand(0), point);
      weights.append(block.unpack(vector, scores, emitter.constant(emitter.getF32Type(), 0)));
      runEffects(point, /*areOfKey=*/true, true);
    }
    return block.products.addWeightedValues(weights, std::move(sums));
  };
  block.products.storeSums(block.sweep(block.getTiles(), /*needsValues=*/true,
                                       block.makeZeros(block.products.columnCount), addTile));
  block.forEachVector([&](SymInt row, SymInt column, int64_t width) {
    emitResults(emitter,
                problem.resultMatrix.locate(emitter, block.heads, block.getFirstRow() + row,
                                            block.getFirstColumn() + column, width),
                block.products.tiles.sums.load(emitter, row, column, width));
  });
}

void ptx::addSweepsStep(CudaEmitter &emitter, const AttentionProblem &problem,
                        const AttentionSchedule &schedule) {
  emitter.addStep(schedule.getGrid(problem), [&] { emitThread(emitter, problem, schedule); });
}
