/// The template for Winograd's method. A work item is a block of patches and one panel of filters.
/// The block's inputs are transformed into scratch memory, each of their products is a matmul with
/// the panel, and the results are transformed on their way to the epilogue.
#include "Common/Arithmetic.h"
#include "Cpu/Matmul/FmaTile.h"
#include "Cpu/Schedules.h"
#include "Winograd.h"
#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

static constexpr DType dtype = DType::F32;
static constexpr int64_t elementBytes = sizeof(float);

namespace {
class WinogradKernel {
public:
  WinogradKernel(KernelEmitter &emitter, const ConvolutionProblem &problem)
      : emitter(emitter), problem(problem),
        layout{problem.packedSizes[2] == WinogradLayout::axisProducts ? 1 : 2,
               *problem.packedSizes.back().getConstant()},
        outerAxes(llvm::ArrayRef(problem.axes).drop_back(layout.axes)),
        transformedAxes(llvm::ArrayRef(problem.axes).take_back(layout.axes)),
        whole{countLanes(emitter.target, dtype)}, products(layout.countProducts()),
        depth(*problem.packedSizes[3].getConstant()), panels(*problem.packedSizes[1].getConstant()),
        grid(getGrid()), patches(product(grid)),
        shape(chooseFmaTileShape(emitter.target, dtype, patches, layout.width)),
        // A lower tile for the last of a symbolic count would cost more to compile than it saves.
        kernel(emitter, shape, MultiplyInstruction::getPlain(emitter.target, dtype, dtype),
               patches.isConstant() ? patches : shape.rows) {
    SymInt tiles = ceilDiv(patches, shape.rows);
    int64_t mostTiles = chooseMostTiles();
    blocks = ceilDiv(tiles, mostTiles);
    blockTiles = min(ceilDiv(tiles, max(blocks, 1)), mostTiles);
    int64_t rows = std::max<int64_t>(blockTiles.getRange().max, 1) * shape.rows;
    inputs = reserve(rows, kernel.getLeftStride(llvm::alignTo(depth, whole.width)));
    sums = reserve(rows, layout.width);
    directPanel = emitter.reserveScratch(depth * layout.width * elementBytes);
    directFlag = emitter.reserveScratch(sizeof(int64_t));
  }

  Workload emit() {
    std::string description = format("winograd products={} tile={}x{} block={}", products,
                                     shape.rows, shape.columns, inputs.rows);
    return emitScheduleCases(emitter, ScheduleCase{true, description, [&] {
                                                     emitItems();
                                                     return estimateWorkload();
                                                   }});
  }

private:
  /// A matrix in scratch memory for each product, with a row for each patch of a block.
  struct Stack {
    Matrix first;
    int64_t rows = 0, matrixStride = 0;

    SymInt getPosition(SymInt matrix, SymInt row, SymInt column = 0) const {
      return matrix * matrixStride + row * first.rowStride + column;
    }
  };

  struct Block {
    SymInt group, first, count;
  };

  /// How many patches lie along the batch and each spatial axis.
  Shape getGrid() const {
    Shape counts = {problem.batch};
    for (const ConvolutionAxis &axis : outerAxes)
      counts.push_back(axis.windows);
    for (const ConvolutionAxis &axis : transformedAxes)
      counts.push_back(countPatches(axis.windows, axis.dilation));
    return counts;
  }

  /// Each block reads all the weights. If those stay in the cache, a small block does too.
  /// Otherwise it must have enough tiles to fetch the next panel in the time that one takes.
  int64_t chooseMostTiles() const {
    constexpr int64_t fewTiles = 4, manyTiles = 17;
    int64_t cache = emitter.target.cacheBytes, patchBytes = products * depth * elementBytes;
    if (patchBytes * panels * layout.width <= cache / 2)
      return fewTiles;
    return std::clamp(4 * cache / (patchBytes * shape.rows), fewTiles, manyTiles);
  }

  Stack reserve(int64_t rows, int64_t rowStride) {
    // An odd number of vectors keeps the matrices in different sets of the cache.
    int64_t matrixStride = (rows * rowStride / whole.width | 1) * whole.width;
    return {{emitter.reserveScratch(products * matrixStride * elementBytes), dtype, rowStride},
            rows,
            matrixStride};
  }

  Workload estimateWorkload() const {
    constexpr int64_t cyclesPerTransformedVector = 4;
    int64_t vectors = layout.width / whole.width;
    SymInt patchCycles = products * vectors * (depth / 2 + cyclesPerTransformedVector);
    return {.items = problem.groups * blocks * panels,
            .cycles = problem.groups * panels * patches * patchCycles,
            .setupCycles = blockTiles * (shape.rows * products * depth / whole.width)};
  }

  void emitItems() {
    SymInt firstBlock = emitter.let(floorDiv(emitter.begin, panels));
    SymInt size = emitter.let(blockTiles, inputs.rows / shape.rows) * shape.rows;
    emitter.loop(ceilDiv(emitter.end, panels) - firstBlock, [&](SymInt offset) {
      SymInt number = firstBlock + offset;
      Shape place = getCoordinates(emitter, number, {problem.groups, blocks});
      SymInt first = place[1] * size;
      Block block{place[0], first, emitter.let(max(min(patches - first, size), 0), inputs.rows)};
      emitter.when(!emitter.keepBlock(number), [&] { prepareInputs(block); });
      SymBool isDirect = SymBool::fromBit(emitter.name(emitter.load(directFlag, DType::I64, 0), 1));
      SymInt firstPanel = emitter.let(max(emitter.begin - number * panels, 0));
      emitter.loop(min(emitter.end - number * panels, panels) - firstPanel, [&](SymInt step) {
        SymInt panel = emitter.let(firstPanel + step, panels - 1);
        multiply(block, panel, isDirect);
        finishPatches(block, panel);
      });
    });
  }

  /// The indices of the first window of a patch. One past the end stands for the last.
  Shape locatePatch(SymInt number) {
    Shape windows = getCoordinates(emitter, emitter.let(min(number, patches - 1)), grid);
    for (auto [window, axis] : llvm::zip(llvm::reverse(windows), llvm::reverse(transformedAxes)))
      window = window + floorDiv(window, axis.dilation) * axis.dilation;
    return windows;
  }

  /// Moves `indices` to place `number` of a line or square with `side` places along each axis.
  Shape moveWithinPatch(Shape indices, SymInt number, int64_t side) const {
    for (auto [index, axis] : llvm::zip(llvm::reverse(indices), llvm::reverse(transformedAxes))) {
      index = index + floorMod(number, side) * axis.dilation;
      number = floorDiv(number, side);
    }
    return indices;
  }

  Value apply(MapKind kind, Value lhs, Value rhs) {
    return emitMap(emitter, kind, dtype, {lhs, rhs});
  }
  Value getZero() { return emitter.splat(emitter.constant(emitter.getF32Type(), 0), whole.width); }

  SymInt getPanelPosition(const Block &block, SymInt panel) const {
    return (block.group * panels + panel) * products * depth * layout.width;
  }

  /// Stores the block's inputs: transformed, or as they are if it must be convolved directly.
  void prepareInputs(const Block &block) {
    Value greatest = storeInputs(block, /*transforms=*/true);
    greatest = emitter.loop(panels, {greatest}, [&](SymInt panel, const Values &carried) {
      Value first = emitter.load(problem.packed, dtype, getPanelPosition(block, panel));
      return Values{addMagnitudes(emitter, carried[0], {emitter.splat(first, whole.width)})};
    })[0];
    Value isDirect = isExtreme(emitter, greatest);
    emitter.store(emitCast(emitter, isDirect, DType::Bool, DType::I64), directFlag, DType::I64, 0);
    emitter.when(isDirect, [&] { storeInputs(block, /*transforms=*/false); });
  }

  /// Returns the greatest magnitudes among them.
  Value storeInputs(const Block &block, bool transforms) {
    Shape outerTaps;
    for (const ConvolutionAxis &axis : outerAxes)
      outerTaps.push_back(axis.taps);
    SymInt rows =
        patches.isConstant() ? block.count : ceilDiv(block.count, shape.rows) * shape.rows;
    Values none = {emitter.splat(emitter.integer(emitter.getI32Type(), 0), whole.width)};
    return emitter.loop(rows, none, [&](SymInt row, const Values &ofRows) {
      Shape windows = locatePatch(block.first + row);
      return emitter.loop(product(outerTaps), ofRows, [&](SymInt outerTap, const Values &ofTaps) {
        Shape corner = {windows[0]}, taps = getCoordinates(emitter, outerTap, outerTaps);
        taps.resize(problem.axes.size(), 0);
        for (auto [axis, window, tap] : llvm::zip(problem.axes, llvm::drop_begin(windows), taps))
          corner.push_back(axis.getPixel(window, tap));
        return emitter.vectorLoop(
            problem.channels, whole.width, ofTaps,
            [&](SymInt first, Lanes lanes, const Values &greatest) {
              SymInt channel = block.group * problem.channels + first;
              SymInt position =
                  inputs.getPosition(0, row, outerTap * problem.channels + first + lanes.getLane());
              if (!transforms) {
                storePixels(corner, channel, lanes, position);
                return greatest;
              }
              Values pixels;
              for (int64_t number = 0; number < products; ++number)
                pixels.push_back(readPixel(
                    moveWithinPatch(corner, number, WinogradLayout::axisProducts), channel, lanes));
              storeTransformed(pixels, lanes, position);
              return Values{addMagnitudes(emitter, greatest[0], pixels)};
            });
      });
    })[0];
  }

  Value readPixel(const Shape &pixel, SymInt channel, const Lanes &lanes) {
    SymBool isInside = true;
    for (auto [index, axis] : llvm::zip(llvm::drop_begin(pixel), problem.axes))
      isInside = isInside && index >= 0 && index < axis.pixels;
    return updateIf(emitter, isInside, {getZero()}, [&] {
      Point point = problem.image.at(pixel, channel, lanes);
      Value value = emitter.splat(emitter.run(*problem.image.body, point), whole.width);
      return Values{value};
    })[0];
  }

  void storeTransformed(const Values &pixels, const Lanes &lanes, SymInt position) {
    using enum MapKind;
    Values factors = transformAxes(pixels, WinogradLayout::axisProducts, [&](const Values &d) {
      return Values{apply(Sub, d[0], d[2]), apply(Add, d[1], d[2]), apply(Sub, d[2], d[1]),
                    apply(Sub, d[3], d[1])};
    });
    for (auto [number, factor] : llvm::enumerate(factors))
      emitter.store(factor, inputs.first.pointer, dtype, position + number * inputs.matrixStride,
                    lanes);
  }

  /// This is rare, so it is a loop, which takes less time to compile.
  void storePixels(const Shape &corner, SymInt channel, const Lanes &lanes, SymInt position) {
    emitter.loop(products, [&](SymInt number) {
      emitter.store(
          readPixel(moveWithinPatch(corner, number, WinogradLayout::axisProducts), channel, lanes),
          inputs.first.pointer, dtype, position + number * inputs.matrixStride, lanes);
    });
  }

  /// Makes the sums of the block and one panel. Each pass multiplies one matrix of inputs. In a
  /// direct convolution, the inputs under a tap of one result are added to a corner of the
  /// products, which counts for that result and for no other.
  void multiply(const Block &block, SymInt panel, SymBool isDirect) {
    int64_t results = layout.countResults(), panelSize = depth * layout.width;
    emitter.when(isDirect, [&] {
      emitter.vectorLoop(products * sums.matrixStride, whole.width, [&](SymInt first, Lanes) {
        emitter.store(getZero(), sums.first.pointer, dtype, first + whole.getLane(), whole);
      });
    });
    Value isDirectBit =
        emitCast(emitter, emitter.evaluate(isDirect.asInt()), DType::I64, DType::Bool);
    SymInt tiles = emitter.let(ceilDiv(block.count, shape.rows), inputs.rows / shape.rows);
    SymInt prefetchRate = kernel.choosePrefetchRate(tiles);
    emitter.loop(where(isDirect, layout.countTaps() * results, products), [&](SymInt pass) {
      SymInt tap = floorDiv(pass, results), result = floorMod(pass, results);
      emitter.when(isDirect && eq(result, 0), [&] { copyDirectPanel(block, panel, tap); });
      constexpr int64_t side = WinogradLayout::axisProducts, taps = WinogradLayout::axisTaps;
      SymInt place = floorDiv(result, 2) * side + floorMod(result, 2);
      SymInt input = emitter.let(
          where(isDirect, place + floorDiv(tap, taps) * side + floorMod(tap, taps), pass));
      SymInt sum = emitter.let(where(isDirect, place * (side - 1), pass));
      SymInt own = getPanelPosition(block, panel) + pass * panelSize;
      // After the last panel, the next block starts with the first.
      SymInt next = emitter.let(where(eq(panel, panels - 1) && eq(pass, products - 1),
                                      getPanelPosition(block, 0), own + panelSize));
      Value weights =
          emitter.select(isDirectBit, directPanel, emitter.getAddress(problem.packed, dtype, own));
      emitter.loop(tiles, [&](SymInt number) {
        SymInt row = number * shape.rows;
        auto getRows = [&](const Stack &stack, SymInt matrix) {
          return getSubmatrix(emitter, stack.first, row, matrix * stack.matrixStride);
        };
        Tile tile{.rows = patches.isConstant() ? min(block.count - row, shape.rows) : shape.rows,
                  .depth = {0, 0, depth, depth},
                  .left = {getRows(inputs, input)},
                  .panel = {weights, dtype, layout.width},
                  .sums = getRows(sums, sum),
                  .accumulates = isDirect};
        tile.prefetch.nextPanel = emitter.getAddress(
            problem.packed, DType::U8, next * elementBytes + number * depth * prefetchRate);
        tile.prefetch.bytesPerStep = prefetchRate;
        kernel.multiply(tile);
      });
    });
  }

  Span getFilters(SymInt panel) {
    return getBlock(emitter, 0, problem.filters, panel, layout.width);
  }

  /// Copies the weights of one tap of the transformed axes, as they were given.
  void copyDirectPanel(const Block &block, SymInt panel, SymInt tap) {
    Span filters = getFilters(panel);
    emitter.loop(depth * (layout.width / whole.width), [&](SymInt number) {
      Shape place =
          getCoordinates(emitter, number,
                         {depth / problem.channels, problem.channels, layout.width / whole.width});
      SymInt step = (place[0] * layout.countTaps() + tap) * problem.channels + place[1];
      Shape indices =
          getCoordinates(emitter, step, llvm::ArrayRef(problem.weight.sizes).drop_front());
      // Past the edge, the last filter is read again.
      SymInt filter = min(place[2] * whole.width + whole.getLane(), filters.count - 1);
      indices.insert(indices.begin(), block.group * problem.filters + filters.first + filter);
      Point point = problem.weight.at(indices, whole);
      emitter.store(emitter.run(*problem.weight.body, point), directPanel, dtype,
                    number * whole.width + whole.getLane(), whole);
    });
  }

  void finishPatches(const Block &block, SymInt panel) {
    Span filters = getFilters(panel);
    emitter.loop(block.count, [&](SymInt row) {
      Shape first = locatePatch(block.first + row);
      forEachVector(emitter, filters, whole.width, [&](SymInt column, Lanes lanes) {
        SymInt filter = block.group * problem.filters + filters.first + column;
        for (auto [number, value] : llvm::enumerate(transformSums(row, column))) {
          Shape window = moveWithinPatch(first, number, WinogradLayout::axisResults);
          SymBool isInside = true;
          for (auto [index, axis] :
               llvm::zip(llvm::reverse(window), llvm::reverse(transformedAxes)))
            isInside = isInside && index < axis.windows;
          Point point = problem.output.at(window, filter, lanes);
          emitter.when(isInside,
                       [&, sum = value] { emitEpilogue(emitter, problem, point, sum, dtype); });
        }
      });
    });
  }

  Values transformSums(SymInt row, SymInt column) {
    using enum MapKind;
    Values all;
    for (int64_t number = 0; number < products; ++number)
      all.push_back(emitter.load(sums.first.pointer, dtype,
                                 sums.getPosition(number, row, column + whole.getLane()), whole));
    return transformAxes(all, WinogradLayout::axisProducts, [&](const Values &m) {
      return Values{apply(Add, apply(Add, m[0], m[1]), m[2]),
                    apply(Add, apply(Sub, m[1], m[2]), m[3])};
    });
  }

  KernelEmitter &emitter;
  const ConvolutionProblem &problem;
  WinogradLayout layout;
  llvm::ArrayRef<ConvolutionAxis> outerAxes, transformedAxes;
  Lanes whole;
  int64_t products, depth, panels;
  Shape grid;
  SymInt patches;
  TileShape shape;
  FmaTile kernel;
  /// The blocks of each group, and the tiles in a whole one.
  SymInt blocks, blockTiles;
  Stack inputs, sums;
  /// One tap's weights for a direct convolution, and whether the kept block needs that.
  Value directPanel, directFlag;
};
} // namespace

Workload codegen::emitWinograd(KernelEmitter &emitter, const ConvolutionProblem &problem) {
  return WinogradKernel(emitter, problem).emit();
}
