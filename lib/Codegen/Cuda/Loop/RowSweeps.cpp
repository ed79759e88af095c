#include "RowSweeps.h"

#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// The most additions to one f32 total. Its error grows with their number.
static constexpr int64_t maxSingleAdditions = 256;

RowSweeps::RowSweeps(CudaEmitter &emitter, mlir::Block &body, Axes axes, Team &team, int64_t width,
                     int64_t unroll, Hooks hooks)
    : emitter(emitter), axes(std::move(axes)), plan(body, this->axes.variables), team(team),
      width(width), unroll(unroll), hooks(std::move(hooks)),
      steps(ceilDiv(this->axes.count(width), team.shape.size)) {}

RowSweeps::Needs RowSweeps::findNeeds(const SweepPlan::Sweep &sweep) const {
  llvm::SetVector<Value> reached;
  for (AccumulateOp op : sweep.accumulations)
    reached.insert(op.getValue());
  for (Operation *effect : sweep.effects)
    reached.insert_range(effect->getOperands());
  Needs needs;
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (!plan.varying.contains(op))
      needs.invariants.insert(reached[next]);
    else if (op->getNumOperands() > 0)
      reached.insert_range(op->getOperands());
    else if (mlir::isa<LoadOp, ProductOp>(op))
      needs.loads.insert(reached[next]);
  }
  return needs;
}

DType RowSweeps::getTotalType(AccumulateOp op) const {
  bool isLongSum = op.getCombiner() == Combiner::Sum && getDType(op) == DType::F32 &&
                   !(steps <= maxSingleAdditions * unroll).isTrue();
  return isLongSum ? DType::F64 : getAccumulatorType(op);
}

std::vector<RowSweeps::Place> RowSweeps::locate(const Point &row, SymBool hasRow,
                                                SymInt firstStep) {
  std::vector<Place> places;
  for (int64_t step = 0; step < std::min(unroll, steps.getRange().max); ++step) {
    SymInt number = (firstStep + step) * team.shape.size + team.rank;
    SymBool isUsed = hasRow && number < axes.count(width);
    isUsed = SymBool::fromBit(emitter.let(isUsed.asInt(), 1));
    Point point = axes.locate(emitter, number, width, row);
    point.lanes.count = point.lanes.width;
    places.push_back({emitter.mask(point, isUsed), isUsed});
  }
  return places;
}

void RowSweeps::emit(const Point &row, SymBool hasRow) {
  Point outer = emitter.mask(row, hasRow);
  if (steps.getRange().max <= unroll)
    held = locate(outer, hasRow, 0);
  for (const SweepPlan::Sweep &sweep : plan.sweeps)
    emitSweep(sweep, outer, hasRow);
  if (plan.finalEffects.empty())
    return;
  emitter.when(hasRow && eq(team.rank, 0), [&] {
    outer.lanes = row.lanes;
    for (Operation *effect : plan.finalEffects)
      emitter.execute(effect, outer);
  });
}

void RowSweeps::emitSweep(const SweepPlan::Sweep &sweep, Point &row, SymBool hasRow) {
  Values totals = llvm::map_to_vector(sweep.accumulations, [&](AccumulateOp op) {
    return emitter.splat(emitIdentity(emitter, op.getCombiner(), getTotalType(op)),
                         row.lanes.width);
  });
  if (steps != 0) {
    Needs needs = findNeeds(sweep);
    for (Value invariant : needs.invariants)
      emitter.compute(invariant, row);
    for (Place &place : held)
      place.point.values.insert(row.values.begin(), row.values.end());
    auto emitRound = [&](SymInt round, const Values &carried) {
      std::vector<Place> places = locate(row, hasRow, round * unroll);
      return emitSteps(sweep, needs, places, carried);
    };
    totals = held.empty() ? emitter.loop(ceilDiv(steps, unroll), totals, emitRound)
                          : emitSteps(sweep, needs, held, totals);
  }
  llvm::SmallVector<Team::Partial> partials;
  for (auto [op, total] : llvm::zip(llvm::to_vector(sweep.accumulations), totals))
    partials.push_back(
        {op.getCombiner(), getDType(op), emitter.convert(total, getTotalType(op), getDType(op))});
  team.combine(partials);
  for (auto [op, partial] : llvm::zip(llvm::to_vector(sweep.accumulations), partials))
    row.values[op] = partial.value;
}

/// What one place adds to an accumulation.
Value RowSweeps::emitTerm(AccumulateOp op, Place &place) {
  Value term = emitter.compute(op.getValue(), place.point);
  if (width > 1) {
    Values parts = emitter.unpack(emitter.splat(term, width));
    for (int64_t half = width / 2; half > 0; half /= 2)
      for (int64_t lane = 0; lane < half; ++lane)
        parts[lane] =
            emitter.combine(op.getCombiner(), getDType(op), parts[lane], parts[lane + half]);
    term = parts[0];
  }
  if (place.isUsed.isTrue())
    return term;
  return emitter.select(emitter.test(place.isUsed), term,
                        emitIdentity(emitter, op.getCombiner(), getDType(op)));
}

Values RowSweeps::emitSteps(const SweepPlan::Sweep &sweep, const Needs &needs,
                            llvm::MutableArrayRef<Place> places, Values totals) {
  for (Place &place : places)
    for (Value load : needs.loads)
      if (!place.point.values.contains(load))
        place.point.values[load] = load.getDefiningOp<ProductOp>()
                                       ? hooks.getProduct(place.point)
                                       : emitter.compute(load, place.point);

  auto accumulations = llvm::to_vector(sweep.accumulations);
  // The terms of these places meet each other before they meet a total, which may be wider.
  Values pending(totals.size());
  for (Place &place : places) {
    for (auto [op, total, sum] : llvm::zip(accumulations, totals, pending)) {
      Value term = emitTerm(op, place);
      sum = sum ? emitter.combine(op.getCombiner(), getDType(op), sum, term) : term;
      if (!op.getRunning() && &place != &places.back())
        continue;
      DType wide = getTotalType(op);
      total = emitter.combine(op.getCombiner(), wide, total,
                              emitter.convert(std::exchange(sum, {}), getDType(op), wide));
      if (op.getRunning())
        place.point.values[op] = emitter.convert(total, wide, getDType(op));
    }
    for (Operation *effect : sweep.effects) {
      if (auto yield = mlir::dyn_cast<YieldOp>(effect))
        hooks.takeYield(emitter.compute(yield.getValue(), place.point), place.point);
      else
        emitter.execute(effect, place.point);
    }
  }
  return totals;
}
