#include "AmxTile.h"

#include "Cpu/Passes.h"
#include "NarrowOperands.h"
#include "rushlight/Support/Format.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
using mlir::Value;

/// The registers: four of sums, then two for each operand.
static constexpr int64_t firstLeft = 4, firstRight = 6, registerCount = 8;
static constexpr int64_t rowBytes = 64;

TileShape AmxTile::chooseShape(SymInt rows) {
  int64_t most = rows.getRange().max;
  return {most > registerRows ? side : std::max<int64_t>(most, 1), side};
}

bool AmxTile::multiplies(const TileTypes &types) {
  if (types.accumulator == DType::I32)
    return getByteSize(types.left) == 1 && getByteSize(types.panel) == 1;
  return types.left == DType::BF16 && types.panel == DType::BF16;
}

PanelLayout AmxTile::getLayout(DType panelType) {
  int64_t bytes = getByteSize(panelType);
  return {.width = side, .group = 4 / bytes, .step = rowBytes / bytes};
}

static std::string getProductName(const TileTypes &types) {
  auto getSign = [](DType bytes) { return bytes == DType::U8 ? 'u' : 's'; };
  return types.left == DType::BF16 ? "tdpbf16ps"
                                   : format("tdpb{}{}d", getSign(types.left), getSign(types.panel));
}

AmxTile::AmxTile(KernelEmitter &emitter, TileShape shape, const TileTypes &types)
    : TileKernel(shape, types, getLayout(types.panel).step), emitter(emitter) {}

void AmxTile::copyLeft(mlir::Block &body, const Point &point, const Span &rows, const Span &depth,
                       const Matrix &destination) {
  emitter.loop(ceilDiv(depth.count, stepDepth), [&](SymInt step) {
    SymInt first = step * stepDepth;
    SymInt count = depth.multiple % stepDepth == 0
                       ? stepDepth
                       : emitter.let(min(depth.count - first, stepDepth), stepDepth);
    Matrix block =
        getSubmatrix(emitter, {destination.pointer, types.left, stepDepth}, step * shape.rows);
    copyNarrowRows(
        emitter, body, point, rows,
        {depth.variable, depth.first + first, count, std::gcd(depth.multiple, stepDepth)}, block,
        stepDepth, /*mostLanes=*/stepDepth);
  });
}

void AmxTile::copyPanel(mlir::Block &body, const Point &point, const Span &depth,
                        const Span &columns, const Matrix &destination) {
  copyInGroups(emitter, body, point, depth, columns, destination.pointer, getLayout(types.panel));
}

void AmxTile::call(llvm::StringRef intrinsic, llvm::ArrayRef<int64_t> registers,
                   mlir::ValueRange others) {
  Values operands;
  for (int64_t number : registers)
    operands.push_back(emitter.integer(emitter.getI8Type(), number));
  llvm::append_range(operands, others);
  mlir::LLVM::CallIntrinsicOp::create(emitter, emitter.getStringAttr("llvm.x86." + intrinsic),
                                      operands);
}

void AmxTile::withRegisters(llvm::function_ref<void()> body) {
  // LDTILECFG reads the palette, and the width in bytes and the rows of each register.
  constexpr int64_t widthsAt = 16, heightsAt = 48;
  std::array<int8_t, rowBytes> shapes = {1};
  for (int64_t number = 0; number < registerCount; ++number) {
    shapes[widthsAt + 2 * number] = rowBytes;
    shapes[heightsAt + number] = std::min(number < firstRight ? shape.rows : side, registerRows);
  }
  Value memory = emitter.reserveScratch(rowBytes);
  Lanes all{rowBytes};
  emitter.store(
      emitter.make<arith::ConstantOp>(mlir::DenseElementsAttr::get(
          mlir::VectorType::get(rowBytes, emitter.getI8Type()), llvm::ArrayRef<int8_t>(shapes))),
      memory, DType::U8, all.getLane(), all);
  call("ldtilecfg", {}, memory);
  body();
  call("tilerelease");
  emitter.module->setAttr(matrixUnitAttrName, emitter.getUnitAttr());
}

SymInt AmxTile::choosePrefetchRate(SymInt tiles) {
  // A step of a panel has `side` cache lines.
  return emitter.let(ceilDiv(side, tiles), side) * cacheLineBytes;
}

void AmxTile::prefetch(const TilePrefetch &prefetch, SymInt step) {
  emitter.loop(floorDiv(prefetch.bytesPerStep, cacheLineBytes), [&](SymInt line) {
    SymInt offset = step * prefetch.bytesPerStep + line * cacheLineBytes;
    emitter.prefetch(emitter.getAddress(prefetch.nextPanel, DType::U8, offset), 2);
  });
}

void AmxTile::multiply(const Tile &tile) {
  SymInt steps = emitter.let(ceilDiv(tile.depth.count, stepDepth));
  emitter.when(
      tile.rows > registerRows, [&] { multiplyRegisters(tile, steps, /*rowRegisters=*/2); },
      [&] { multiplyRegisters(tile, steps, /*rowRegisters=*/1); });
}

void AmxTile::multiplyRegisters(const Tile &tile, SymInt steps, int64_t rowRegisters) {
  auto move = [&](llvm::StringRef intrinsic, int64_t number, Value pointer, SymInt offset,
                  int64_t stride) {
    call(intrinsic, number,
         {emitter.getAddress(pointer, DType::U8, offset), emitter.evaluate(stride)});
  };
  // The sums and the panel both have two registers side by side.
  auto moveSums = [&](llvm::StringRef intrinsic) {
    for (int64_t sum = 0; sum < 2 * rowRegisters; ++sum)
      move(intrinsic, sum, tile.sums.pointer, (sum / 2 * side + sum % 2) * rowBytes, 2 * rowBytes);
  };
  emitter.when(
      tile.accumulates, [&] { moveSums("tileloadd64"); },
      [&] {
        for (int64_t sum = 0; sum < 2 * rowRegisters; ++sum)
          call("tilezero", sum);
      });
  emitter.loop(steps, [&](SymInt step) {
    for (int64_t row = 0; row < rowRegisters; ++row) {
      move("tileloadd64", firstLeft + row, tile.left.matrix.pointer,
           (step * shape.rows + row * registerRows) * rowBytes, rowBytes);
      for (int64_t column = 0; column < 2; ++column) {
        if (row == 0)
          move("tileloadd64", firstRight + column, tile.panel.pointer,
               (step * side + column) * rowBytes, 2 * rowBytes);
        call(getProductName(types), {2 * row + column, firstLeft + row, firstRight + column});
      }
    }
    prefetch(tile.prefetch, step);
  });
  moveSums("tilestored64");
}
