/// The template for scatters, whose updates run side by side wherever their order allows:
/// - Integers need no order, and are combined by atomics.
/// - An update that replaces a row is dropped if a later one has the same place.
/// - Others are sorted by their places, so that one thread can apply all those of a place.
#include "Cuda/Sort.h"
#include "Loops.h"
#include "Team.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
namespace LLVM = mlir::LLVM;
using mlir::Operation;
using mlir::Value;

/// A thread applies so many updates in less time than sorting them takes.
static constexpr int64_t maxSerialUpdates = 32;
/// Up to so many, comparing each with all later ones is quicker too.
static constexpr int64_t maxComparedUpdates = 4096, maxUpdateThreads = 256;

static bool indicesDependOn(StoreOp store, SymInt variable) {
  llvm::SetVector<Value> reached(llvm::from_range, store.getIndices());
  for (size_t next = 0; next < reached.size(); ++next) {
    Operation *op = reached[next].getDefiningOp();
    if (CudaEmitter::getExpression(op).dependsOn(variable))
      return true;
    reached.insert_range(op->getOperands());
  }
  return false;
}

static std::optional<LLVM::AtomicBinOp> findAtomic(StoreOp store) {
  DType dtype = getDType(store.getValue());
  if (dtype != DType::I32 && dtype != DType::I64)
    return std::nullopt;
  switch (store.getCombiner()) {
  case Combiner::Sum:
    return LLVM::AtomicBinOp::add;
  case Combiner::Min:
    return LLVM::AtomicBinOp::min;
  case Combiner::Max:
    return LLVM::AtomicBinOp::max;
  default:
    return std::nullopt;
  }
}

static void runAllBut(CudaEmitter &emitter, StoreOp store, Point &point) {
  for (Operation &op : emitter.getBody(0))
    if (CudaEmitter::isEffect(&op) && &op != store)
      emitter.execute(&op, point);
}

static void emitAtomics(CudaEmitter &emitter, StoreOp store, LLVM::AtomicBinOp atomic) {
  Axes all = Axes::getInner(emitter.kernel), parallel = Axes::getParallel(emitter.kernel);
  for (auto [variable, extent] : llvm::zip(parallel.variables, parallel.extents))
    all.append(variable, extent);
  forEachItem(emitter, all.count(), "scatter by atomics", [&](SymInt number) {
    Point point = all.locate(emitter, number);
    runAllBut(emitter, store, point);
    SymInt position = emitter.placeAccess(store.getPosition(), store.getIndices(), point);
    Value address = emitter.getAddress(emitter.getPointer(store.getPointer()),
                                       getDType(store.getValue()), position);
    LLVM::AtomicRMWOp::create(emitter, atomic, address, emitter.compute(store.getValue(), point),
                              LLVM::AtomicOrdering::monotonic, "device");
  });
}

namespace {
/// Points that differ along a parallel axis never meet. Those along which the indices change make
/// rows, which are sorted apart. The others are the columns of one update.
class Scatter {
public:
  Scatter(CudaEmitter &emitter, StoreOp store)
      : emitter(emitter), store(store), inner(Axes::getInner(emitter.kernel)),
        updates(inner.count()) {
    Axes parallel = Axes::getParallel(emitter.kernel);
    for (auto [variable, extent] : llvm::zip(parallel.variables, parallel.extents))
      (indicesDependOn(store, variable) ? rows : columns).append(variable, extent);
    width = chooseWholeWidth(emitter, emitter.getBody(0), columns);
    vectors = columns.count(width);
  }

  void emit() {
    SymInt independent = rows.count() * columns.count();
    bool replacesRows = store.getCombiner() == Combiner::Replace && rows.empty() &&
                        independent.getRange().max >= warpSize;
    SymBool sorts = updates > (replacesRows ? maxComparedUpdates : maxSerialUpdates) &&
                    (independent > 0 && independent < countBusyThreads(emitter.gpu));
    emitter.onlyIf(sorts, [&] { emitSorted(); });
    emitter.onlyIf(!sorts, [&] {
      if (replacesRows)
        emitter.onlyIf(independent > 0, [&] { emitLastUpdates(); });
      else
        emitReductionKernel(emitter);
    });
  }

private:
  Value getPlace(SymInt row, SymInt update) {
    Point point = inner.locate(emitter, update, 1, rows.locate(emitter, row));
    for (SymInt variable : columns.variables)
      point.coordinates[variable] = 0;
    return emitter.evaluate(emitter.placeAccess(store.getPosition(), store.getIndices(), point));
  }

  /// The members of a team share out the updates after the team's own.
  SymBool isReplacedLater(Team &team) {
    auto search = [&] {
      Value place = getPlace(0, team.number);
      SymInt first = team.number + 1 + team.rank;
      auto compare = [&](SymInt step, const Values &found) -> Values {
        Value other = getPlace(0, first + step * team.shape.size);
        return {emitter.combine(Combiner::Max, DType::Bool, found[0],
                                emitter.map(MapKind::Equal, DType::I64, {other, place}))};
      };
      return emitter.loop(ceilDiv(updates - first, team.shape.size), {emitter.test(false)},
                          compare);
    };
    Team::Partial found{Combiner::Max, DType::Bool,
                        emitter.choose(team.number < updates, search, {emitter.test(false)})[0]};
    team.combine(found);
    return emitter.nameCondition(found.value);
  }

  void emitLastUpdates() {
    TeamShape shape{fitPowerOfTwo(vectors, warpSize, maxUpdateThreads)};
    Grid grid{ceilDiv(updates, shape.countTeams()), shape.countThreads(),
              "apply the last update of each place"};
    emitter.addStep(grid, [&] {
      Team team(emitter, shape);
      SymBool isDropped = isReplacedLater(team);
      emitter.when(team.number < updates, [&] {
        Point update = inner.locate(emitter, team.number);
        emitter.loop(ceilDiv(vectors - team.rank, shape.size), [&](SymInt step) {
          Point point = columns.locate(emitter, step * shape.size + team.rank, width, update);
          runAllBut(emitter, store, point);
          emitter.when(!isDropped, [&] { emitter.execute(store, point); });
        });
      });
    });
  }

  void emitSorted() {
    // Pairs of a place and the number of an update.
    sortedOffset = emitter.reserveWorkspace(rows.count() * updates * 2 * getByteSize(DType::I64));
    auto getKey = [&](SymInt row, SymInt update) { return getPlace(row, update); };
    auto keep = [&](SymInt row, SymInt rank, Value place, SymInt update) {
      Lanes pair{2};
      emitter.store(emitter.pack({place, emitter.evaluate(update)}),
                    emitter.getWorkspace(sortedOffset), DType::I64,
                    2 * (row * updates + rank) + pair.getLane(), pair);
    };
    addSortSteps(emitter, {rows.count(), updates, updates, DType::I64, getKey, keep});
    forEachItem(emitter, rows.count() * updates * vectors, "apply the sorted updates",
                [&](SymInt number) {
                  SymInt slot = emitter.let(floorDiv(number, vectors));
                  SymInt row = emitter.let(floorDiv(slot, updates), rows.count() - 1);
                  SymInt vector = emitter.let(number - slot * vectors, vectors - 1);
                  applyRun(columns.locate(emitter, vector, width, rows.locate(emitter, row)),
                           row * updates, slot);
                });
  }

  /// If `slot` has the first update of a place, applies all of them.
  void applyRun(const Point &point, SymInt start, SymInt slot) {
    Value sorted = emitter.getWorkspace(sortedOffset);
    Value place = emitter.load(sorted, DType::I64, 2 * slot);
    auto hasSamePlace = [&](SymInt other, SymBool exists) {
      auto compare = [&]() -> Values {
        Value otherPlace = emitter.load(sorted, DType::I64, 2 * other);
        return {emitter.map(MapKind::Equal, DType::I64, {otherPlace, place})};
      };
      return emitter.choose(exists, compare, {emitter.test(false)})[0];
    };
    auto continues = [&](const Values &current) {
      SymInt next = emitter.name(current[0]);
      return hasSamePlace(next, next < start + updates);
    };
    auto apply = [&](const Values &current) -> Values {
      SymInt next = emitter.name(current[0]);
      SymInt update = emitter.name(emitter.load(sorted, DType::I64, 2 * next + 1), updates - 1);
      Point at = inner.locate(emitter, update, 1, point);
      emitter.run(emitter.getBody(0), at);
      return {emitter.evaluate(next + 1)};
    };
    emitter.when(!emitter.nameCondition(hasSamePlace(slot - 1, slot > start)),
                 [&] { emitter.repeatWhile({emitter.evaluate(slot)}, continues, apply); });
  }

  CudaEmitter &emitter;
  StoreOp store;
  Axes rows, columns, inner;
  int64_t width;
  SymInt updates, vectors, sortedOffset;
};
} // namespace

bool ptx::emitScatterKernel(CudaEmitter &emitter) {
  mlir::Block &body = emitter.getBody(0);
  auto stores = llvm::filter_to_vector(body.getOps<StoreOp>(),
                                       [](StoreOp store) { return !store.getIndices().empty(); });
  if (stores.size() != 1 || emitter.kernel.getInner().empty() ||
      !body.getOps<AccumulateOp>().empty())
    return false;
  if (std::optional<LLVM::AtomicBinOp> atomic = findAtomic(stores[0]))
    emitAtomics(emitter, stores[0], *atomic);
  else
    Scatter(emitter, stores[0]).emit();
  return true;
}
