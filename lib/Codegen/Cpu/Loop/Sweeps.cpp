#include "Sweeps.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// The most terms that one f32 accumulator sums. Its error grows with their number.
static constexpr int64_t maxSingleTerms = 2048;
/// A sum that may have more cascades, as PyTorch's do: it adds up blocks of so many terms.
static constexpr int64_t termsPerBlock = 256;

Sweeps::Sweeps(KernelEmitter &emitter, mlir::Block &body, llvm::ArrayRef<SymInt> variables,
               llvm::ArrayRef<SymInt> extents, int64_t width, int64_t outerWidth, Hooks hooks)
    : emitter(emitter), plan(body, variables), width(width), outerWidth(outerWidth),
      tailWidth(std::min<int64_t>(width, emitter.target.vectorBytes / 4)), hooks(std::move(hooks)) {
  for (auto [axis, extent] : llvm::enumerate(extents))
    steps = steps * (axis + 1 == extents.size() ? ceilDiv(extent, width) : extent);
  for (const SweepPlan::Sweep &planned : plan.sweeps)
    sweeps.push_back({planned});
  for (auto [number, sweep] : llvm::enumerate(sweeps)) {
    llvm::DenseSet<Value> visited;
    for (AccumulateOp op : sweep.accumulations)
      findNeeds(op.getValue(), number, visited);
    for (Operation *effect : sweep.effects)
      for (Value operand : effect->getOperands())
        findNeeds(operand, number, visited);
  }
}

void Sweeps::findNeeds(Value value, size_t sweep, llvm::DenseSet<Value> &visited) {
  Operation *op = value.getDefiningOp();
  if (!visited.insert(value).second)
    return;
  if (!plan.varying.contains(op)) {
    sweeps[sweep].invariants.insert(value);
    return;
  }
  size_t first = firstSweep.try_emplace(value, sweep).first->second;
  if (first != sweep && isWorthKeeping(op)) {
    sweeps[sweep].restored.insert(value);
    if (!keptRows.contains(value)) {
      keptRows[value] =
          emitter.reserveScratch(steps * width * outerWidth * getByteSize(getDType(value)));
      sweeps[first].saved.push_back(value);
    }
    return;
  }
  for (Value operand : op->getOperands())
    findNeeds(operand, sweep, visited);
}

/// Whether computing `op` again would cost more than storing and loading it.
bool Sweeps::isWorthKeeping(Operation *op) const {
  constexpr size_t maxRepeatedOps = 3;
  llvm::SetVector<Operation *> repeated;
  repeated.insert(op);
  for (size_t next = 0; next < repeated.size() && repeated.size() <= maxRepeatedOps; ++next) {
    if (auto map = mlir::dyn_cast<MapOp>(repeated[next]); map && isCostly(map.getKind()))
      return true;
    for (Value operand : repeated[next]->getOperands())
      if (plan.varying.contains(operand.getDefiningOp()))
        repeated.insert(operand.getDefiningOp());
  }
  return repeated.size() > maxRepeatedOps;
}

bool Sweeps::isLongSum(AccumulateOp op) const {
  return op.getCombiner() == Combiner::Sum && getAccumulatorType(op) == DType::F32 &&
         !(steps <= maxSingleTerms).isTrue();
}

void Sweeps::emit(Point outer, llvm::ArrayRef<Axis> axes) {
  for (const Sweep &sweep : sweeps)
    emitSweep(sweep, outer, axes);
  for (Operation *effect : plan.finalEffects)
    emitter.execute(effect, outer);
}

Values Sweeps::emitIdentities(const Sweep &sweep, int64_t lanes) {
  return llvm::map_to_vector(sweep.accumulations, [&](AccumulateOp op) {
    return emitter.splat(emitIdentity(emitter, op.getCombiner(), getAccumulatorType(op)),
                         lanes * outerWidth);
  });
}

void Sweeps::emitSweep(const Sweep &sweep, Point &outer, llvm::ArrayRef<Axis> axes) {
  Values accumulators = emitIdentities(sweep, tailWidth);
  if (steps != 0) {
    for (Value invariant : sweep.invariants)
      emitter.compute(invariant, outer);
    accumulators = emitLoops(sweep, outer, axes, 0, accumulators, /*isFirst=*/true);
  }
  for (auto [op, total] : llvm::zip(llvm::to_vector(sweep.accumulations), accumulators)) {
    DType dtype = getAccumulatorType(op);
    if (width > 1)
      total = emitCombineLanes(emitter, op.getCombiner(), dtype, total);
    outer.values[op] = emitCast(emitter, total, dtype, getDType(op));
  }
}

/// A loop whose long sums start anew for each block of its steps.
Values Sweeps::cascade(const Sweep &sweep, SymInt count, const Values &accumulators,
                       llvm::function_ref<Values(SymInt, const Values &)> body) {
  auto isLong = [&](AccumulateOp op) { return isLongSum(op); };
  if (llvm::none_of(sweep.accumulations, isLong) || count == 1)
    return emitter.loop(count, accumulators, body);
  // Only a symbolic row adds its blocks in f32: it is mostly one block, and would wait for the
  // casts.
  bool isOneBlock = (count <= termsPerBlock).isTrue();
  DType outer = isOneBlock || (width > 1 && !count.isConstant()) ? DType::F32 : DType::F64;
  auto updateLongSums = [&](Values values, llvm::function_ref<Value(size_t, Value)> update) {
    for (auto [number, op, value] : llvm::enumerate(sweep.accumulations, values))
      if (isLong(op))
        value = update(number, value);
    return values;
  };
  auto emitBlock = [&](SymInt block, const Values &totals) {
    SymInt first = block * termsPerBlock;
    Values zeros = updateLongSums(totals, [&](size_t number, Value) {
      return emitter.constant(accumulators[number].getType(), 0);
    });
    Values sums = emitter.loop(
        emitter.let(min(count - first, termsPerBlock)), zeros,
        [&](SymInt step, const Values &carried) { return body(first + step, carried); });
    return updateLongSums(sums, [&](size_t number, Value sum) {
      return emitCombine(emitter, Combiner::Sum, outer, totals[number],
                         emitCast(emitter, sum, DType::F32, outer));
    });
  };
  Values totals = updateLongSums(
      accumulators, [&](size_t, Value sum) { return emitCast(emitter, sum, DType::F32, outer); });
  totals = emitter.loop(isOneBlock ? 1 : ceilDiv(count, termsPerBlock), totals, emitBlock);
  return updateLongSums(
      totals, [&](size_t, Value total) { return emitCast(emitter, total, outer, DType::F32); });
}

/// Combines the vectors of a wide accumulator into one.
Value Sweeps::narrow(AccumulateOp op, Value wide) {
  for (int64_t half = width / 2; half >= tailWidth; half /= 2) {
    auto take = [&](int64_t first) {
      return emitter.make<mlir::vector::ShuffleOp>(wide, wide,
                                                   llvm::to_vector(llvm::seq(first, first + half)));
    };
    Value low = take(0);
    wide = emitCombine(emitter, op.getCombiner(), getAccumulatorType(op), low, take(half));
  }
  return wide;
}

Values Sweeps::emitLoops(const Sweep &sweep, const Point &point, llvm::ArrayRef<Axis> axes,
                         SymInt row, Values accumulators, bool isFirst) {
  if (axes.empty())
    return emitStep(sweep, point, 0, accumulators);
  const Axis &axis = axes.front();
  if (axes.size() > 1)
    return cascade(sweep, axis.count, accumulators, [&](SymInt index, const Values &carried) {
      return emitLoops(sweep, point.with(axis.variable, axis.first + index), axes.drop_front(),
                       row * axis.count + index, carried, /*isFirst=*/false);
    });

  auto step = [&](SymInt index, Lanes lanes, const Values &carried) {
    return emitStep(sweep, point.along(axis.variable, axis.first + index, lanes),
                    row * ceilDiv(axis.count, width) * width + index, carried);
  };
  SymInt whole = floorDiv(axis.count, width), rest = axis.count - whole * width;
  whole = emitter.let(whole, whole.getRange().max);
  if (whole != 0) {
    bool isWide = width > tailWidth;
    Values totals = cascade(
        sweep, whole, isWide ? emitIdentities(sweep, width) : accumulators,
        [&](SymInt index, const Values &carried) { return step(index * width, {width}, carried); });
    for (auto [op, total, earlier] :
         llvm::zip(llvm::to_vector(sweep.accumulations), totals, accumulators)) {
      total = narrow(op, total);
      if (isWide && !isFirst)
        total = emitCombine(emitter, op.getCombiner(), getAccumulatorType(op), earlier, total);
    }
    accumulators = totals;
  }
  // What is left takes single vectors, so that a short row costs no more than its length.
  rest = emitter.let(rest, width - 1);
  if (rest.isConstant() || width == tailWidth)
    return emitter.vectorLoop(rest, tailWidth, accumulators,
                              [&](SymInt index, Lanes lanes, const Values &carried) {
                                return step(whole * width + index, lanes, carried);
                              });
  return emitter.loop(ceilDiv(rest, tailWidth), accumulators,
                      [&](SymInt vector, const Values &carried) {
                        SymInt count = emitter.let(rest - vector * tailWidth, width - 1);
                        return step(whole * width + vector * tailWidth,
                                    {tailWidth, min(count, tailWidth)}, carried);
                      });
}

Values Sweeps::emitStep(const Sweep &sweep, Point point, SymInt place, Values accumulators) {
  Lanes whole{width > 1 ? point.lanes.width : outerWidth};
  SymInt keptAt = place * outerWidth + whole.getLane();
  for (Value value : sweep.restored)
    point.values[value] = emitter.load(keptRows[value], getDType(value), keptAt, whole);
  if (hooks.prefetch && &sweep == &sweeps.front())
    hooks.prefetch(point);
  if (plan.product)
    point.values[plan.product] = hooks.getProduct(point);

  for (auto [op, total] : llvm::zip(llvm::to_vector(sweep.accumulations), accumulators)) {
    DType dtype = getAccumulatorType(op);
    Value term = emitCast(emitter, emitter.compute(op.getValue(), point), getDType(op), dtype);
    Value next = emitCombine(emitter, op.getCombiner(), dtype, total, term);
    bool isPartial = width > 1 && !point.lanes.isFull();
    total = isPartial ? emitter.select(emitter.getMask(point.lanes), next, total) : next;
    if (op.getRunning())
      point.values[op] = emitCast(emitter, total, dtype, getDType(op));
  }
  for (Value value : sweep.saved)
    emitter.store(emitter.compute(value, point), keptRows[value], getDType(value), keptAt, whole);
  for (Operation *effect : sweep.effects) {
    if (auto yield = mlir::dyn_cast<YieldOp>(effect))
      hooks.takeYield(emitter.compute(yield.getValue(), point), point);
    else
      emitter.execute(effect, point);
  }
  return accumulators;
}
