#include "Sweeps.h"

#include "Common/Arithmetic.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// The most terms that one f32 accumulator sums. Its error grows with their number.
static constexpr int64_t maxSingleTerms = 2048;
/// A sum that may have more is moved to a total in f64 whenever it has taken this many.
static constexpr int64_t termsPerFlush = 256;

static DType getDType(Value value) { return getTensorType(value).getDType(); }

Sweeps::Sweeps(KernelEmitter &emitter, mlir::Block &body, llvm::ArrayRef<SymInt> variables,
               llvm::ArrayRef<SymInt> extents, int64_t width, int64_t outerWidth, Hooks hooks)
    : emitter(emitter), width(width), stepWidth(width * outerWidth), hooks(std::move(hooks)) {
  for (auto [axis, extent] : llvm::enumerate(extents))
    steps = steps * (axis + 1 == extents.size() ? ceilDiv(extent, width) : extent);
  assignSweeps(body, variables);
  for (auto [number, sweep] : llvm::enumerate(sweeps)) {
    llvm::DenseSet<Value> visited;
    for (AccumulateOp op : sweep.accumulations) {
      findNeeds(op.getValue(), number, visited);
      if (isLongSum(op))
        flushed[op] = emitter.reserveScratch(stepWidth * getByteSize(DType::F64));
    }
    for (Operation *effect : sweep.effects)
      for (Value operand : effect->getOperands())
        findNeeds(operand, number, visited);
  }
}

void Sweeps::assignSweeps(mlir::Block &body, llvm::ArrayRef<SymInt> variables) {
  // The first sweep in which each op can be computed.
  llvm::DenseMap<Operation *, size_t> ready;
  auto getSweep = [&](size_t number) -> Sweep & {
    sweeps.resize(std::max(sweeps.size(), number + 1));
    return sweeps[number];
  };
  for (Operation &op : body) {
    SymInt expression = KernelEmitter::getExpression(&op);
    auto store = mlir::dyn_cast<StoreOp>(op);
    bool varies =
        mlir::isa<ProductOp, YieldOp>(op) || (store && !store.getIndices().empty()) ||
        llvm::any_of(variables, [&](SymInt variable) { return expression.dependsOn(variable); });
    size_t number = 0;
    for (Value operand : op.getOperands()) {
      varies |= varying.contains(operand.getDefiningOp());
      number = std::max(number, ready[operand.getDefiningOp()]);
    }
    if (auto accumulate = mlir::dyn_cast<AccumulateOp>(op)) {
      getSweep(number).accumulations.push_back(accumulate);
      varies = accumulate.getRunning();
      number += !varies;
    } else if (mlir::isa<YieldOp>(op)) {
      // It goes in the last sweep, so that what it yields may overwrite the product.
      getSweep(std::max(number + 1, sweeps.size()) - 1).effects.push_back(&op);
    } else if (KernelEmitter::isEffect(&op)) {
      (varies ? getSweep(number).effects : finalEffects).push_back(&op);
    } else if (mlir::isa<ProductOp>(op)) {
      product = mlir::cast<ProductOp>(op);
    }
    ready[&op] = number;
    if (varies)
      varying.insert(&op);
  }
}

void Sweeps::findNeeds(Value value, size_t sweep, llvm::DenseSet<Value> &visited) {
  Operation *op = value.getDefiningOp();
  if (!visited.insert(value).second)
    return;
  if (!varying.contains(op)) {
    sweeps[sweep].invariants.insert(value);
    return;
  }
  size_t first = firstSweep.try_emplace(value, sweep).first->second;
  if (first != sweep && isWorthKeeping(op)) {
    sweeps[sweep].restored.insert(value);
    if (!keptRows.contains(value)) {
      keptRows[value] = emitter.reserveScratch(steps * stepWidth * getByteSize(getDType(value)));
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
      if (varying.contains(operand.getDefiningOp()))
        repeated.insert(operand.getDefiningOp());
  }
  return repeated.size() > maxRepeatedOps;
}

/// PyTorch's scans accumulate in f64.
static DType getAccumulatorType(AccumulateOp op) {
  return getDType(op) == DType::F32 && op.getRunning() ? DType::F64 : getDType(op);
}

/// PyTorch's sums keep their error small by cascading.
bool Sweeps::isLongSum(AccumulateOp op) const {
  return op.getCombiner() == Combiner::Sum && getAccumulatorType(op) == DType::F32 &&
         !(steps <= maxSingleTerms).isTrue();
}

Value Sweeps::loadFlushed(AccumulateOp op) {
  Lanes whole{stepWidth};
  return emitter.load(flushed[op], DType::F64, whole.getLane(), whole);
}

void Sweeps::storeFlushed(AccumulateOp op, Value total) {
  Lanes whole{stepWidth};
  emitter.store(total, flushed[op], DType::F64, whole.getLane(), whole);
}

Values Sweeps::emitFlush(const Sweep &sweep, Values accumulators) {
  for (auto [op, total] : llvm::zip(sweep.accumulations, accumulators))
    if (isLongSum(op)) {
      storeFlushed(op, emitCombine(emitter, Combiner::Sum, DType::F64, loadFlushed(op),
                                   emitCast(emitter, total, DType::F32, DType::F64)));
      total = emitter.constant(total.getType(), 0);
    }
  return accumulators;
}

void Sweeps::emit(Point outer, llvm::ArrayRef<Axis> axes) {
  for (const Sweep &sweep : sweeps)
    emitSweep(sweep, outer, axes);
  for (Operation *effect : finalEffects)
    emitter.execute(effect, outer);
}

void Sweeps::emitSweep(const Sweep &sweep, Point &outer, llvm::ArrayRef<Axis> axes) {
  Values accumulators;
  for (AccumulateOp op : sweep.accumulations) {
    accumulators.push_back(
        emitter.splat(emitIdentity(emitter, op.getCombiner(), getAccumulatorType(op)), stepWidth));
    if (isLongSum(op))
      storeFlushed(op, emitIdentity(emitter, Combiner::Sum, DType::F64));
  }
  if (steps != 0) {
    for (Value invariant : sweep.invariants)
      emitter.compute(invariant, outer);
    accumulators = emitLoops(sweep, outer, axes, 0, accumulators);
  }
  for (auto [op, total] : llvm::zip(llvm::to_vector(sweep.accumulations), accumulators)) {
    DType dtype = getAccumulatorType(op);
    if (isLongSum(op))
      total = emitCombine(emitter, Combiner::Sum, dtype, total,
                          emitCast(emitter, loadFlushed(op), DType::F64, dtype));
    if (width > 1)
      total = emitCombineLanes(emitter, op.getCombiner(), dtype, total);
    outer.values[op] = emitCast(emitter, total, dtype, getDType(op));
  }
}

Values Sweeps::emitLoops(const Sweep &sweep, const Point &point, llvm::ArrayRef<Axis> axes,
                         SymInt step, const Values &accumulators) {
  if (axes.empty())
    return emitStep(sweep, point, step, accumulators);
  const Axis &axis = axes.front();
  int64_t stride = axes.size() == 1 ? width : 1;
  return emitter.vectorLoop(
      axis.count, stride, accumulators, [&](SymInt first, Lanes lanes, const Values &carried) {
        return emitLoops(sweep, point.along(axis.variable, axis.first + first, lanes),
                         axes.drop_front(),
                         step * ceilDiv(axis.count, stride) + floorDiv(first, stride), carried);
      });
}

Values Sweeps::emitStep(const Sweep &sweep, Point point, SymInt step, Values accumulators) {
  Lanes whole{stepWidth};
  SymInt keptAt = step * stepWidth + whole.getLane();
  for (Value value : sweep.restored)
    point.values[value] = emitter.load(keptRows[value], getDType(value), keptAt, whole);
  if (hooks.prefetch && &sweep == &sweeps.front())
    hooks.prefetch(point);
  if (product)
    point.values[product] = hooks.getProduct(point);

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
  if (llvm::none_of(sweep.accumulations, [&](AccumulateOp op) { return isLongSum(op); }))
    return accumulators;
  return emitter.loop(eq(floorMod(step, termsPerFlush), termsPerFlush - 1).asInt(), accumulators,
                      [&](SymInt, const Values &carried) { return emitFlush(sweep, carried); });
}
