/// The template for elementwise work, reductions, scans and scatters.
#include "Cpu/Prefetch.h"
#include "Sweeps.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::core;

/// How many vectors of an elementwise row make one work item.
static constexpr int64_t vectorsPerItem = 64;
/// How many steps ahead a walk down columns asks for memory. The CPU does not foresee such strides.
static constexpr int64_t prefetchSteps = 12;
/// The longest last axis whose vectors are interleaved by shuffles.
static constexpr int64_t maxInterleaved = 4;

namespace {
enum LoopBody : size_t { ElementBody };

class LoopKernel {
public:
  explicit LoopKernel(KernelEmitter &emitter)
      : emitter(emitter), body(emitter.getBody(ElementBody)), lanes(emitter.target.vectorBytes / 4),
        parallel(emitter.kernel.getParallelVariables()), inner(emitter.kernel.getInnerVariables()),
        parallelExtents(emitter.kernel.getParallel()), innerExtents(emitter.kernel.getInner()) {}

  Workload emit() {
    SymInt vectors = ceilDiv(product(parallelExtents) * max(product(innerExtents), 1), lanes);
    return {emitItems(), vectors * KernelEmitter::estimateCycles(body)};
  }

private:
  /// Chooses the axis that the vectors run along, emits the loops, and returns the number of items.
  SymInt emitItems() {
    if (std::optional<size_t> axis = inner.empty() ? findTransposedAxis() : std::nullopt)
      return emitTiles(*axis);
    if (inner.empty() && canInterleave())
      return emitInterleaved();
    if (inner.empty())
      return parallel.empty() ? emitRows(1) : emitElementwise();
    auto countScattered = [&](const Shape &variables, const Shape &extents) {
      if (variables.empty())
        return std::numeric_limits<int>::max();
      return emitter.countScatteredAccesses(body, variables.back(), fit(lanes, extents.back()));
    };
    int alongRows = countScattered(inner, innerExtents);
    int acrossRows = countScattered(parallel, parallelExtents);
    bool isShort = (innerExtents.back() * 2 <= lanes).isTrue();
    if (isOrdered() ? acrossRows == 0 : acrossRows < alongRows + isShort)
      return emitColumns();
    if (isOrdered())
      return emitRows(1);
    return emitRows(chooseWidth(inner.back(), innerExtents.back(),
                                emitter.countInterleaved(body, innerExtents.back())));
  }

  /// Whether the inner axes must run one element at a time.
  bool isOrdered() {
    return llvm::any_of(body.getOps<AccumulateOp>(), [](auto op) { return op.getRunning(); }) ||
           llvm::any_of(body.getOps<StoreOp>(), [](auto op) { return !op.getIndices().empty(); });
  }

  /// Narrows `width` to the least power of two that covers `extent`.
  static int64_t fit(int64_t width, SymInt extent) {
    return llvm::PowerOf2Ceil(std::clamp<int64_t>(extent.getRange().max, 1, width));
  }

  int64_t chooseWidth(SymInt variable, SymInt extent, int64_t vectors) {
    return emitter.chooseWidth(body, variable, fit(lanes * vectors, extent), /*least=*/4);
  }

  /// Visits the thread's items. An item may be too short to hide the divisions that find its
  /// coordinates, so those are done only for the first, and the rest are counted on from there.
  void forEachItem(const Shape &counts, llvm::function_ref<void(const Point &)> visit) {
    auto axes = llvm::filter_to_vector(llvm::seq(counts.size()),
                                       [&](size_t axis) { return counts[axis] != 1; });
    Point start = emitter.locate(emitter.begin, parallel, counts);
    if (axes.size() <= 1)
      return emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
        SymInt number = emitter.begin + offset;
        visit(axes.empty()
                  ? start
                  : start.with(parallel[axes[0]], emitter.let(number, counts[axes[0]] - 1)));
      });

    // The items along the last of these axes are a run.
    SymInt variable = parallel[axes.back()], length = counts[axes.pop_back_val()];
    SymInt firstRun = emitter.let(floorDiv(emitter.begin, length));
    Values initial = llvm::map_to_vector(
        axes, [&](size_t axis) { return emitter.evaluate(start.coordinates[parallel[axis]]); });
    emitter.loop(ceilDiv(emitter.end, length) - firstRun, initial,
                 [&](SymInt offset, const Values &current) {
                   Point point = start;
                   for (auto [axis, value] : llvm::zip(axes, current))
                     point.coordinates[parallel[axis]] = emitter.name(value, counts[axis] - 1);
                   SymInt run = firstRun + offset,
                          first = emitter.let(max(emitter.begin - run * length, 0));
                   emitter.loop(min(emitter.end - run * length, length) - first, [&](SymInt step) {
                     visit(point.with(variable, emitter.let(first + step, length - 1)));
                   });
                   Values next = current;
                   SymInt carry = 1;
                   for (auto [axis, value] : llvm::reverse(llvm::zip(axes, next))) {
                     SymInt raised = point.coordinates[parallel[axis]] + carry;
                     carry = emitter.let((raised >= counts[axis]).asInt(), 1);
                     value = emitter.evaluate(raised - carry * counts[axis]);
                   }
                   return next;
                 });
  }

  /// Makes an item of each `chunk` points of the last parallel axis, and returns their number.
  SymInt forEachChunk(int64_t chunk, llvm::function_ref<void(const Point &, Sweeps::Axis)> visit) {
    SymInt extent = parallelExtents.back(), chunks = ceilDiv(extent, chunk);
    Shape counts = parallelExtents;
    counts.back() = chunks;
    forEachItem(counts, [&](const Point &point) {
      SymInt first = chunks == 1 ? 0 : point.coordinates.at(parallel.back()) * chunk;
      bool isEven = chunks * chunk == extent;
      visit(point, {parallel.back(), first, isEven ? chunk : max(min(extent - first, chunk), 0)});
    });
    return product(counts);
  }

  SymInt emitElementwise() {
    SymInt extent = parallelExtents.back();
    int64_t width = chooseWidth(parallel.back(), extent, emitter.countInterleaved(body, extent));
    // A chunk's bounds take more to work out if they are symbolic.
    int64_t vectors = extent.isConstant() ? vectorsPerItem : 4 * vectorsPerItem;
    int64_t chunk = width * vectors;
    Sweeps sweeps(emitter, body, parallel.back(), SymInt(chunk), width);
    bool hasTail = floorMod(extent, width) != 0;
    auto emitChunk = [&](const Point &point, Sweeps::Axis axis) {
      if (!hasTail)
        axis.count = emitter.let(floorDiv(axis.count, width), vectors) * width;
      sweeps.emit(point, axis);
    };
    if (parallel.size() == 1 || ceilDiv(extent, chunk).isConstant())
      return forEachChunk(chunk, emitChunk);

    // The rows may turn out to be short, so an item takes as many as fill a chunk.
    size_t axis = parallel.size() - 2;
    SymInt rows = max(floorDiv(chunk, max(extent, 1)), 1);
    Shape counts = parallelExtents;
    counts[axis] = ceilDiv(counts[axis], rows);
    counts.back() = ceilDiv(extent, chunk);
    rows = emitter.let(rows);
    forEachItem(counts, [&](const Point &point) {
      SymInt firstRow = emitter.let(point.coordinates.at(parallel[axis]) * rows);
      SymInt first = point.coordinates.at(parallel.back()) * chunk;
      SymInt count = emitter.let(min(extent - first, chunk), chunk);
      emitter.loop(min(parallelExtents[axis] - firstRow, rows), [&](SymInt row) {
        SymInt index = emitter.let(firstRow + row, parallelExtents[axis] - 1);
        emitChunk(point.with(parallel[axis], index), {parallel.back(), first, count});
      });
    });
    return product(counts);
  }

  /// Whether the last axis is very short and read with gaps, while the one before it is read
  /// without, as when the three planes of an image become pixels.
  bool canInterleave() {
    if (parallel.size() < 2 || !parallelExtents.back().isConstant())
      return false;
    SymInt count = parallelExtents.back(), variable = parallel.end()[-2];
    auto isDense = [&](StoreOp store) {
      return store.getIndices().empty() && store.getCombiner() == Combiner::Replace &&
             emitter.getStride(store.getPosition(), variable, lanes) == count &&
             emitter.getStride(store.getPosition(), parallel.back(), maxInterleaved) == SymInt(1);
    };
    auto stores = body.getOps<StoreOp>();
    return (count >= 2 && count <= maxInterleaved).isTrue() && llvm::all_of(stores, isDense) &&
           emitter.countScatteredAccesses(body, parallel.back(), maxInterleaved) > 0 &&
           emitter.countScatteredAccesses(body, variable, lanes) == llvm::range_size(stores);
  }

  /// Stores the first lane of each vector in turn, then the second, and so on.
  void storeInterleaved(StoreOp store, llvm::MutableArrayRef<Point> points) {
    auto shuffle = [&](mlir::Value lhs, mlir::Value rhs, llvm::ArrayRef<int64_t> picks) {
      return emitter.make<mlir::vector::ShuffleOp>(lhs, rhs, picks);
    };
    Values vectors;
    for (Point &point : points)
      vectors.push_back(emitter.splat(emitter.compute(store.getValue(), point), lanes));
    vectors.resize(maxInterleaved, vectors.back());
    auto both = llvm::to_vector(llvm::seq(2 * lanes));
    mlir::Value low = shuffle(vectors[0], vectors[1], both);
    mlir::Value high = shuffle(vectors[2], vectors[3], both);

    int64_t count = points.size();
    const Lanes &some = points[0].lanes;
    SymInt start = emitter.place(store.getPosition(), points[0]).substitute(some.getLane(), 0);
    for (int64_t first = 0; first < count * lanes; first += lanes) {
      llvm::SmallVector<int64_t> picks;
      for (int64_t element = first; element < first + lanes; ++element)
        picks.push_back(element % count * lanes + element / count);
      emitter.store(shuffle(low, high, picks), emitter.getPointer(store.getPointer()),
                    getTensorType(store.getValue()).getDType(), start + first + some.getLane(),
                    {lanes, some.count * count - first});
    }
  }

  /// Vectors run along the axis before the last, one for each index of the last.
  SymInt emitInterleaved() {
    SymInt last = parallel.back();
    int64_t count = parallelExtents.back().getConstantTerm();
    parallel.pop_back();
    parallelExtents.pop_back();
    return forEachChunk(lanes * vectorsPerItem, [&](const Point &point, Sweeps::Axis axis) {
      emitter.vectorLoop(axis.count, lanes, [&](SymInt first, Lanes some) {
        std::vector<Point> points;
        for (int64_t index = 0; index < count; ++index)
          points.push_back(point.along(axis.variable, axis.first + first, some).with(last, index));
        for (GuardOp guard : body.getOps<GuardOp>())
          for (Point &each : points)
            emitter.execute(guard, each);
        for (StoreOp store : body.getOps<StoreOp>())
          storeInterleaved(store, points);
      });
    });
  }

  /// Finds the loads that are scattered along the last axis, and contiguous along `axis`.
  llvm::SmallVector<LoadOp> findTransposedLoads(size_t axis) {
    return llvm::filter_to_vector(body.getOps<LoadOp>(), [&](LoadOp load) {
      auto isContiguous = [&](SymInt variable) {
        return emitter.getStride(load.getPosition(), variable, lanes) == SymInt(1);
      };
      return load.getIndices().empty() && load.getType().getDType() != DType::Bool &&
             load.getPosition().dependsOn(parallel.back()) && !isContiguous(parallel.back()) &&
             isContiguous(parallel[axis]);
    });
  }

  std::optional<size_t> findTransposedAxis() {
    auto isLong = [&](SymInt extent) { return extent.getRange().max >= lanes; };
    for (size_t axis = 0; axis + 1 < parallel.size() && isLong(parallelExtents.back()); ++axis)
      if (isLong(parallelExtents[axis]) && !findTransposedLoads(axis).empty())
        return axis;
    return std::nullopt;
  }

  /// An item is a tile, whose transposed operands are first transposed into scratch memory.
  SymInt emitTiles(size_t axis) {
    constexpr int64_t rows = 32, columns = 64;
    llvm::SmallVector<std::pair<LoadOp, Matrix>> transposed;
    for (LoadOp load : findTransposedLoads(axis)) {
      DType dtype = load.getType().getDType();
      transposed.push_back(
          {load, {emitter.reserveScratch(rows * columns * getByteSize(dtype)), dtype, columns}});
    }
    Shape counts = parallelExtents;
    counts[axis] = ceilDiv(counts[axis], rows);
    counts.back() = ceilDiv(counts.back(), columns);
    emitter.loop(emitter.end - emitter.begin, [&](SymInt offset) {
      Point point = emitter.locate(emitter.begin + offset, parallel, counts);
      auto getSpan = [&](size_t number, int64_t size) {
        return getBlock(emitter, parallel[number], parallelExtents[number],
                        point.coordinates[parallel[number]], size);
      };
      Span rowSpan = getSpan(axis, rows), columnSpan = getSpan(parallel.size() - 1, columns);
      for (auto &[load, tile] : transposed)
        emitMatrixCopy(
            emitter, [&](Point &at) { return emitter.compute(load, at); }, /*transposes=*/true,
            point, rowSpan, columnSpan, tile, lanes);
      emitter.loop(rowSpan.count, [&](SymInt row) {
        forEachVector(emitter, columnSpan, lanes, [&](SymInt column, Lanes some) {
          Point at = point.with(rowSpan.variable, rowSpan.first + row)
                         .along(columnSpan.variable, columnSpan.first + column, some);
          for (auto &[load, tile] : transposed)
            at.values[load] = emitter.load(tile.pointer, tile.dtype,
                                           row * columns + column + some.getLane(), {lanes});
          emitter.run(body, at);
        });
      });
    });
    return product(counts);
  }

  std::vector<Sweeps::Axis> getInnerAxes() {
    std::vector<Sweeps::Axis> axes;
    for (auto [variable, extent] : llvm::zip(inner, innerExtents))
      axes.push_back({variable, 0, extent});
    return axes;
  }

  /// An item is one row, in vectors along the last inner axis.
  SymInt emitRows(int64_t width) {
    Sweeps sweeps(emitter, body, inner, innerExtents, width);
    forEachItem(parallelExtents, [&](const Point &point) { sweeps.emit(point, getInnerAxes()); });
    return product(parallelExtents);
  }

  /// An item is as many neighbouring rows as there are lanes. Its steps lie far apart in memory, so
  /// each takes several vectors, and so several cache lines.
  SymInt emitColumns() {
    bool isLong = innerExtents.back().getRange().max > 4 * prefetchSteps;
    int64_t vectors = 4;
    // The CPU overlaps short walks, so a narrower width that divides the rows beats a partial
    // vector.
    for (int64_t fewer : {1, 2, 4})
      if (!isLong && floorMod(parallelExtents.back(), fewer * lanes) == 0)
        vectors = fewer;
    int64_t width = chooseWidth(parallel.back(), parallelExtents.back(), vectors);
    Sweeps::Hooks hooks;
    if (isLong)
      hooks.prefetch = [&](const Point &at) {
        SymInt column = at.coordinates.at(parallel.back()).substitute(at.lanes.getLane(), 0);
        emitMatrixPrefetch(emitter, body, at,
                           {inner.back(), at.coordinates.at(inner.back()) + prefetchSteps, 1},
                           {parallel.back(), column, width});
      };
    Sweeps sweeps(emitter, body, inner, innerExtents, 1, width, hooks);
    return forEachChunk(width, [&](const Point &point, Sweeps::Axis axis) {
      emitter.vectorLoop(axis.count, width, [&](SymInt, Lanes some) {
        sweeps.emit(point.along(axis.variable, axis.first, some), getInnerAxes());
      });
    });
  }

  KernelEmitter &emitter;
  mlir::Block &body;
  int64_t lanes;
  Shape parallel, inner, parallelExtents, innerExtents;
};
} // namespace

Workload codegen::emitLoopKernel(KernelEmitter &emitter) { return LoopKernel(emitter).emit(); }
