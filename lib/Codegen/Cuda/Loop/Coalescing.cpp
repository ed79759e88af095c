#include "Coalescing.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
using mlir::Operation;

/// So many neighbouring floats fill a sector, which is the least that memory moves.
static constexpr int64_t sectorElements = 8;

int64_t ptx::fitPowerOfTwo(SymInt extent, int64_t least, int64_t most) {
  return llvm::PowerOf2Ceil(std::clamp(extent.getRange().max, least, most));
}

Axes::Axes(llvm::ArrayRef<SymInt> allVariables, llvm::ArrayRef<SymInt> allExtents) {
  for (auto [variable, extent] : llvm::zip(allVariables, allExtents))
    append(variable, extent);
}

Axes Axes::getParallel(KernelOp kernel) {
  return {kernel.getParallelVariables(), kernel.getParallel()};
}

Axes Axes::getInner(KernelOp kernel) { return {kernel.getInnerVariables(), kernel.getInner()}; }

void Axes::append(SymInt variable, SymInt extent) {
  if (extent == 1)
    return;
  variables.push_back(variable);
  extents.push_back(extent);
}

Axes Axes::remove(size_t axis) {
  Axes removed(variables[axis], extents[axis]);
  variables.erase(variables.begin() + axis);
  extents.erase(extents.begin() + axis);
  return removed;
}

void Axes::moveLast(size_t axis) {
  Axes moved = remove(axis);
  append(moved.variables[0], moved.extents[0]);
}

static Shape countAlongEach(Shape extents, int64_t width) {
  if (width > 1)
    extents.back() = floorDiv(extents.back(), width);
  return extents;
}

SymInt Axes::count(int64_t width) const { return product(countAlongEach(extents, width)); }

Point Axes::locate(CudaEmitter &emitter, SymInt number, int64_t width, Point outer) const {
  Point own = emitter.locate(number, variables, countAlongEach(extents, width));
  for (auto [variable, coordinate] : own.coordinates)
    outer.coordinates[variable] = coordinate;
  if (width == 1)
    return outer;
  return outer.along(variables.back(), own.coordinates[variables.back()] * width, {width});
}

int ptx::countUncoalesced(CudaEmitter &emitter, mlir::Block &body, SymInt variable) {
  return emitter.countScatteredAccesses(body, variable, sectorElements);
}

Axes ptx::orderForCoalescing(CudaEmitter &emitter, mlir::Block &body, Axes axes) {
  auto getCost = [&](size_t axis) {
    SymInt variable = axes.variables[axis];
    auto isScattered = [&](StoreOp store) {
      return emitter.getStride(store.getPosition(), variable, sectorElements) != SymInt(1);
    };
    return llvm::count_if(body.getOps<StoreOp>(), isScattered);
  };
  if (axes.empty())
    return axes;
  size_t best = axes.variables.size() - 1;
  for (size_t axis = best; axis-- > 0;)
    if (getCost(axis) < getCost(best))
      best = axis;
  axes.moveLast(best);
  return axes;
}

static bool movesAtOnce(CudaEmitter &emitter, Operation &op, SymInt variable, int64_t width) {
  auto load = mlir::dyn_cast<LoadOp>(op);
  auto store = mlir::dyn_cast<StoreOp>(op);
  if (!load && !store)
    return true;
  SymInt position = CudaEmitter::getExpression(&op);
  std::optional<SymInt> stride = emitter.getStride(position, variable, width);
  if (stride != SymInt(1))
    return stride == SymInt(0);
  DType dtype = getDType(load ? load.getResult() : store.getValue());
  SymInt first = position.substitute(variable, SymInt::symbol("vector") * width);
  return emitter.getAlignment(load ? load.getPointer() : store.getPointer(), dtype, first) >=
         width * getByteSize(dtype);
}

int64_t ptx::chooseVectorWidth(CudaEmitter &emitter, mlir::Block &body, SymInt variable) {
  int64_t width = limitCopies(body, maxAccessBytes);
  auto suits = [&](Operation &op) { return movesAtOnce(emitter, op, variable, width); };
  while (width > 1 && !llvm::all_of(body, suits))
    width /= 2;
  return width;
}

int64_t ptx::chooseWholeWidth(CudaEmitter &emitter, mlir::Block &body, const Axes &axes) {
  if (axes.empty())
    return 1;
  return std::min(chooseVectorWidth(emitter, body, axes.variables.back()),
                  getPowerOfTwoDivisor(axes.extents.back()));
}

int64_t ptx::limitCopies(mlir::Block &body, int64_t wanted) {
  constexpr int64_t maxInstructions = 1500, instructionsOfFunction = 30;
  int64_t instructions = 0;
  for (Operation &op : body) {
    auto map = mlir::dyn_cast<MapOp>(op);
    bool isFunction = map && isCostly(map.getKind());
    instructions += isFunction ? instructionsOfFunction * getByteSize(getDType(map)) / 4 : 1;
  }
  while (wanted > 1 && wanted * instructions > maxInstructions)
    wanted /= 2;
  return wanted;
}

void ptx::forEachItem(CudaEmitter &emitter, SymInt count, const std::string &description,
                      llvm::function_ref<void(SymInt)> visit) {
  int64_t threads = fitPowerOfTwo(count, warpSize, usualThreads);
  emitter.addStep({ceilDiv(count, threads), threads, description}, [&] {
    SymInt number = emitter.block * threads + emitter.thread;
    emitter.when(number < count, [&] { visit(emitter.let(number, count - 1)); });
  });
}
