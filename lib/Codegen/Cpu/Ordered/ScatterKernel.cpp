/// The template for scatters of many updates. Each place of the target belongs to one work item,
/// which applies its updates in order.
#include "Common/Arithmetic.h"
#include "Cpu/Accesses.h"
#include "Ordered.h"

#include "mlir/Dialect/Arith/IR/Arith.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;
using mlir::Operation;
using mlir::Value;

/// Fewer updates do not repay being dealt out.
static constexpr int64_t minUpdates = 256;
/// The part of a row that is one item's. Rows that are shorter go to the items in runs of about
/// this size, so that two threads seldom write to one cache line.
static constexpr int64_t stripBytes = 1024;
static constexpr int64_t ownerBits = 5, ownerCount = 1 << ownerBits;
/// How many updates ahead an item asks for the rows that indices name.
static constexpr int64_t prefetchSteps = 16;
static constexpr int64_t cyclesToFindOwner = 4;

namespace {
class ScatterKernel {
public:
  ScatterKernel(KernelEmitter &emitter, StoreOp store)
      : emitter(emitter), body(emitter.getBody(0)), store(store),
        elementBytes(getByteSize(getTensorType(store.getValue()).getDType())),
        lanes(emitter.target.vectorBytes / 4), parallel(emitter.kernel.getParallelVariables()),
        inner(emitter.kernel.getInnerVariables()), parallelExtents(emitter.kernel.getParallel()),
        innerExtents(emitter.kernel.getInner()), updates(product(innerExtents)) {}

  std::optional<Workload> emit() {
    if (parallel.back().isConstant())
      return std::nullopt;
    int acrossColumns = emitter.countScatteredAccesses(body, parallel.back(), lanes);
    if (acrossColumns == 0 && parallel.size() == 1 && inner.size() == 1 &&
        updates.getRange().max >= minUpdates && parallelExtents[0].getRange().max >= lanes)
      return emitRows();
    if (acrossColumns > 0 &&
        acrossColumns < emitter.countScatteredAccesses(body, inner.back(), lanes))
      return emitElements();
    return std::nullopt;
  }

private:
  /// Each update is a row. An item is a strip of those rows of the target that a hash gives to one
  /// owner. A thread goes through the indices once for all its owners, and lists their updates.
  Workload emitRows() {
    SymInt columns = parallelExtents[0];
    int64_t stripWidth = std::max(stripBytes / elementBytes, 4 * lanes);
    Value list = emitter.reserveScratch((updates + 1) * getByteSize(DType::I64));
    SymInt firstStrip = emitter.let(floorDiv(emitter.begin, ownerCount));
    emitter.loop(ceilDiv(emitter.end, ownerCount) - firstStrip, [&](SymInt offset) {
      SymInt strip = emitter.let(firstStrip + offset);
      Span span = getBlock(emitter, parallel[0], columns, strip, stripWidth);
      SymInt count =
          listUpdates(list, emitter.begin - strip * ownerCount, emitter.end - strip * ownerCount);
      auto getRow = [&](SymInt number) {
        return Point().with(
            inner[0], emitter.name(emitter.load(list, DType::I64, number), innerExtents[0] - 1));
      };
      emitter.loop(count, [&](SymInt number) {
        prefetchRows(getRow(min(number + prefetchSteps, count - 1)), span);
        Point row = getRow(number);
        for (Operation &op : body)
          for (Value index : getIndices(&op))
            emitter.compute(index, row);
        int64_t width = lanes * (span.multiple % (4 * lanes) == 0 ? 4 : 1);
        forEachVector(emitter, span, width, [&](SymInt column, Lanes some) {
          Point point = row.along(span.variable, span.first + column, some);
          emitter.run(body, point);
        });
      });
    });
    return {ceilDiv(columns, stripWidth) * ownerCount,
            updates * ceilDiv(columns, lanes) * KernelEmitter::estimateCycles(body),
            updates * cyclesToFindOwner};
  }

  /// Lists the updates whose owners lie in [first, end), and returns their number.
  SymInt listUpdates(Value list, SymInt first, SymInt end) {
    namespace arith = mlir::arith;
    Value count =
        emitter.loop(updates, {emitter.evaluate(0)}, [&](SymInt update, const Values &at) {
          Point point = Point().with(inner[0], update).with(parallel[0], 0);
          SymInt run = floorDiv(locateAccess(emitter, store, point), stripBytes / elementBytes);
          // Fibonacci hashing deals out evenly any runs that are equally far apart.
          Value hash = emitter.make<arith::MulIOp>(emitter.evaluate(run),
                                                   emitter.evaluate(int64_t(0x9e3779b97f4a7c15)));
          SymInt owner = emitter.name(
              emitter.make<arith::ShRUIOp>(hash, emitter.evaluate(64 - ownerBits)), ownerCount - 1);
          SymInt listed = emitter.name(at[0]);
          emitter.store(emitter.evaluate(update), list, DType::I64, listed);
          return Values{emitter.evaluate(listed + (owner >= first && owner < end).asInt())};
        })[0];
    return emitter.name(count);
  }

  /// The CPU foresees neither the rows that indices name, nor which updates this thread skips.
  void prefetchRows(const Point &row, const Span &span) {
    for (Operation &op : body) {
      auto load = mlir::dyn_cast<LoadOp>(op);
      if (load ? !load.getPosition().dependsOn(span.variable) : &op != store)
        continue;
      DType dtype = getTensorType(load ? load.getResult() : store.getValue()).getDType();
      Point start = row.with(span.variable, span.first);
      Value address =
          emitter.getAddress(emitter.getPointer(load ? load.getPointer() : store.getPointer()),
                             dtype, locateAccess(emitter, &op, start));
      prefetchBytes(emitter, address, span.count * getByteSize(dtype), 1);
    }
  }

  /// Each element has an index of its own, and neighbours in memory belong to different columns of
  /// the target. An item is a strip of those.
  Workload emitElements() {
    int64_t stripWidth = 2 * cacheLineBytes / elementBytes;
    Shape counts = parallelExtents;
    counts.back() = ceilDiv(counts.back(), stripWidth);
    SymInt firstRun = emitter.let(floorDiv(emitter.begin, counts.back()));
    emitter.loop(ceilDiv(emitter.end, counts.back()) - firstRun, [&](SymInt offset) {
      // A thread takes its neighbouring strips together.
      SymInt start = emitter.let((firstRun + offset) * counts.back());
      SymInt first = emitter.let(max(emitter.begin - start, 0) * stripWidth);
      SymInt end = emitter.let(min((emitter.end - start) * stripWidth, parallelExtents.back()));
      Point outer = emitter.locate(start, parallel, counts);
      emitter.loop(updates, [&](SymInt update) {
        Point row = emitter.locate(update, inner, innerExtents);
        row.coordinates.insert(outer.coordinates.begin(), outer.coordinates.end());
        emitter.loop(end - first, [&](SymInt column) {
          Point point = row.with(parallel.back(), first + column);
          emitter.run(body, point);
        });
      });
    });
    SymInt elements = updates * product(parallelExtents);
    return {product(counts), elements * ceilDiv(KernelEmitter::estimateCycles(body), 4),
            updates * cyclesToFindOwner};
  }

  KernelEmitter &emitter;
  mlir::Block &body;
  StoreOp store;
  int64_t elementBytes, lanes;
  Shape parallel, inner, parallelExtents, innerExtents;
  SymInt updates;
};
} // namespace

std::optional<Workload> codegen::emitScatterKernel(KernelEmitter &emitter) {
  if (emitter.kernel.getParallel().empty() || emitter.kernel.getInner().empty())
    return std::nullopt;
  for (StoreOp store : emitter.getBody(0).getOps<StoreOp>())
    if (!store.getIndices().empty())
      return ScatterKernel(emitter, store).emit();
  return std::nullopt;
}
