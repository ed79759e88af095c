/// The template for elementwise loops with transposed operands. A block reads a tile of each along
/// its own rows, and hands it through shared memory to the threads that write along the result's.
#include "Coalescing.h"
#include "Loops.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using namespace rushlight::codegen::ptx;
using namespace rushlight::core;
namespace arith = mlir::arith;
using mlir::Value;

static constexpr int64_t maxTileElements = 1024, maxTileThreads = 256;
static constexpr int64_t maxTileBytes = 48 << 10;
/// Shared memory serves so much at once, if it lies in different banks.
static constexpr int64_t bytesOfAllBanks = 128;

/// Narrower elements would share a bank with their neighbours.
static DType getSharedType(LoadOp load) {
  return getByteSize(getDType(load)) < 4 ? DType::I32 : getDType(load);
}

namespace {
class Transpose {
public:
  /// Loads are contiguous along the last axis but one, and stores along the last.
  Transpose(CudaEmitter &emitter, Axes axes, llvm::ArrayRef<LoadOp> transposed)
      : emitter(emitter), axes(std::move(axes)) {
    SymInt rowExtent = this->axes.extents.end()[-2], columnExtent = this->axes.extents.back();
    rows = fitPowerOfTwo(rowExtent, 1, maxTileElements / fitPowerOfTwo(columnExtent, 1, warpSize));
    columns = fitPowerOfTwo(columnExtent, 1, maxTileElements / rows);
    threads = std::min(rows * columns, maxTileThreads);
    int64_t bytes = 0;
    for (LoadOp load : transposed) {
      bytes += countTileBytes(load);
      if (bytes <= maxTileBytes)
        loads.push_back(load);
    }
  }

  void emit() {
    Shape counts = axes.extents;
    counts.end()[-2] = ceilDiv(counts.end()[-2], rows);
    counts.back() = ceilDiv(counts.back(), columns);
    std::string description = format("transpose: tiles of {} x {}", rows, columns);
    emitter.addStep({product(counts), threads, description}, [&] {
      corner = emitter.locate(emitter.block, axes.variables, counts);
      for (LoadOp load : loads)
        tiles.push_back(emitter.reserveShared(countTileBytes(load)));
      fillTiles();
      emitter.synchronize();
      runBody();
    });
  }

private:
  struct Element {
    Point point;
    /// In the tile.
    SymInt row, column;
  };

  /// A tile lies along its longer side, with a gap that spreads threads over all banks when they
  /// run along the shorter.
  int64_t getPitch(LoadOp load) const {
    int64_t together = bytesOfAllBanks / getByteSize(getSharedType(load));
    return std::max(rows, columns) + together / std::min({rows, columns, together});
  }

  int64_t countTileBytes(LoadOp load) const {
    return std::min(rows, columns) * getPitch(load) * getByteSize(getSharedType(load));
  }

  SymInt getPosition(LoadOp load, const Element &element) const {
    return rows > columns ? element.column * getPitch(load) + element.row
                          : element.row * getPitch(load) + element.column;
  }

  /// Those of this thread.
  std::vector<Element> listElements(bool alongRows) {
    std::vector<Element> elements;
    int64_t length = alongRows ? columns : rows;
    SymInt rowVariable = axes.variables.end()[-2], columnVariable = axes.variables.back();
    for (int64_t first = 0; first < rows * columns; first += threads) {
      SymInt outer = emitter.let(floorDiv(emitter.thread, length), (threads - 1) / length);
      SymInt inner = emitter.let(emitter.thread - outer * length, std::min(length, threads) - 1);
      SymInt row = outer + first / length, column = inner + first % length;
      if (!alongRows)
        std::swap(row, column);
      SymInt i = corner.coordinates.at(rowVariable) * rows + row;
      SymInt j = corner.coordinates.at(columnVariable) * columns + column;
      Point point = emitter.mask(corner.with(rowVariable, i).with(columnVariable, j),
                                 i < axes.extents.end()[-2] && j < axes.extents.back());
      elements.push_back({point, row, column});
    }
    return elements;
  }

  void fillTiles() {
    std::vector<Element> elements = listElements(/*alongRows=*/false);
    // All loads come first, so that they are under way together.
    for (Element &element : elements)
      for (LoadOp load : loads)
        emitter.compute(load, element.point);
    for (Element &element : elements)
      for (auto [load, tile] : llvm::zip(loads, tiles)) {
        Value value = element.point.values[load];
        if (getSharedType(load) != getDType(load))
          value = emitter.make<arith::ExtUIOp>(emitter.getI32Type(), value);
        emitter.store(value, tile, getSharedType(load), getPosition(load, element));
      }
  }

  void runBody() {
    for (Element &element : listElements(/*alongRows=*/true)) {
      for (auto [load, tile] : llvm::zip(loads, tiles)) {
        Value value = emitter.load(tile, getSharedType(load), getPosition(load, element));
        if (getSharedType(load) != getDType(load))
          value = emitter.make<arith::TruncIOp>(emitter.getElementType(getDType(load)), value);
        element.point.values[load] = value;
      }
      emitter.run(emitter.getBody(0), element.point);
    }
  }

  CudaEmitter &emitter;
  Axes axes;
  llvm::SmallVector<LoadOp> loads;
  int64_t rows, columns, threads;
  Point corner;
  Values tiles;
};
} // namespace

bool ptx::emitTransposeKernel(CudaEmitter &emitter) {
  mlir::Block &body = emitter.getBody(0);
  Axes axes = orderForCoalescing(emitter, body, Axes::getParallel(emitter.kernel));
  for (size_t axis = 0; axis + 1 < axes.variables.size(); ++axis) {
    SymInt last = axes.variables.back();
    auto loads = llvm::filter_to_vector(body.getOps<LoadOp>(), [&](LoadOp load) {
      auto isContiguous = [&](SymInt variable) {
        return emitter.getStride(load.getPosition(), variable, /*width=*/4) == SymInt(1);
      };
      return load.getIndices().empty() && load.getPosition().dependsOn(last) &&
             !isContiguous(last) && isContiguous(axes.variables[axis]);
    });
    // A warp covers the whole of a small matrix anyway.
    if (loads.empty() || max(axes.extents[axis], axes.extents.back()).getRange().max < warpSize ||
        min(axes.extents[axis], axes.extents.back()).getRange().max < 2)
      continue;
    axes.moveLast(axis);
    axes.moveLast(axes.variables.size() - 2);
    Transpose(emitter, axes, loads).emit();
    return true;
  }
  return false;
}
