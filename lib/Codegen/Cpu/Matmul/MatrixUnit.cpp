#include "MatrixUnit.h"

#include "rushlight/Codegen/Passes.h"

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

MatrixUnit::MatrixUnit(KernelEmitter &emitter, SymInt rows)
    : tileRows(rows.getRange().max > registerRows ? side
                                                  : std::max<int64_t>(rows.getRange().max, 1)),
      emitter(emitter) {}

void MatrixUnit::call(llvm::StringRef intrinsic, llvm::ArrayRef<int64_t> registers,
                      mlir::ValueRange others) {
  Values operands;
  for (int64_t number : registers)
    operands.push_back(emitter.integer(emitter.getI8Type(), number));
  llvm::append_range(operands, others);
  mlir::LLVM::CallIntrinsicOp::create(emitter, emitter.getStringAttr("llvm.x86." + intrinsic),
                                      operands);
}

void MatrixUnit::hold(llvm::function_ref<void()> body) {
  // The operand of LDTILECFG: the palette, each register's bytes to a row, and its rows.
  constexpr int64_t widthsAt = 16, heightsAt = 48;
  std::array<int8_t, rowBytes> shapes = {1};
  for (int64_t number = 0; number < registerCount; ++number) {
    shapes[widthsAt + 2 * number] = rowBytes;
    shapes[heightsAt + number] = std::min(number < firstRight ? tileRows : side, registerRows);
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

void MatrixUnit::multiply(const Tile &tile, llvm::function_ref<void(SymInt)> fetch) {
  emitter.when(
      tile.rows > registerRows, [&] { multiplyRegisters(tile, 2, fetch); },
      [&] { multiplyRegisters(tile, 1, fetch); });
}

void MatrixUnit::multiplyRegisters(const Tile &tile, int64_t rowRegisters,
                                   llvm::function_ref<void(SymInt)> fetch) {
  auto move = [&](llvm::StringRef intrinsic, int64_t number, Value pointer, SymInt offset,
                  int64_t stride) {
    call(intrinsic, number,
         {emitter.getAddress(pointer, DType::U8, offset), emitter.evaluate(stride)});
  };
  // The result and the panel both have two registers side by side.
  auto moveSums = [&](llvm::StringRef intrinsic) {
    for (int64_t sum = 0; sum < 2 * rowRegisters; ++sum)
      move(intrinsic, sum, tile.result, (sum / 2 * side + sum % 2) * rowBytes, 2 * rowBytes);
  };
  emitter.when(
      tile.accumulates, [&] { moveSums("tileloadd64"); },
      [&] {
        for (int64_t sum = 0; sum < 2 * rowRegisters; ++sum)
          call("tilezero", sum);
      });
  emitter.loop(tile.steps, [&](SymInt step) {
    for (int64_t row = 0; row < rowRegisters; ++row) {
      move("tileloadd64", firstLeft + row, tile.left,
           (step * tileRows + row * registerRows) * rowBytes, rowBytes);
      for (int64_t column = 0; column < 2; ++column) {
        if (row == 0)
          move("tileloadd64", firstRight + column, tile.panel, (step * side + column) * rowBytes,
               2 * rowBytes);
        call("tdpbf16ps", {2 * row + column, firstLeft + row, firstRight + column});
      }
    }
    fetch(step);
  });
  moveSums("tilestored64");
}

Value MatrixUnit::findOperand(mlir::Block &body) {
  Value value = body.back().getOperand(0);
  auto isBrainFloat = [](Value any) { return core::getTensorType(any).getDType() == DType::BF16; };
  auto cast = value.getDefiningOp<core::CastOp>();
  if (cast && cast.getType().getDType() == DType::F32)
    value = cast.getInput();
  return isBrainFloat(value) ? value : Value();
}

static Value readOperand(KernelEmitter &emitter, mlir::Block &body, Point point, int64_t width) {
  emitter.run(body, point);
  return emitter.splat(emitter.compute(MatrixUnit::findOperand(body), point), width);
}

/// The elements of the depth in one step.
static Lanes getStepLanes(KernelEmitter &emitter, const Span &depth, SymInt first) {
  constexpr int64_t side = MatrixUnit::side;
  return {side,
          depth.multiple % side == 0 ? side : emitter.let(min(depth.count - first, side), side)};
}

static Value clearUnused(KernelEmitter &emitter, Value vector, const Lanes &lanes) {
  return lanes.isFull()
             ? vector
             : emitter.select(emitter.getMask(lanes), vector, emitter.integer(vector.getType(), 0));
}

void MatrixUnit::copyLeft(mlir::Block &body, const Point &point, const Span &rows,
                          const Span &depth, Value destination) {
  bool transposes = isReadDownColumns(emitter, body, rows.variable, depth.variable, registerRows);
  int64_t width = transposes ? registerRows : emitter.chooseWidth(body, depth.variable, side, 4);
  emitter.loop(ceilDiv(depth.count, side), [&](SymInt step) {
    Lanes used = getStepLanes(emitter, depth, step * side), all{side};
    Matrix block = getSubmatrix(emitter, {destination, DType::BF16, side}, step * tileRows);
    emitMatrixCopy(
        emitter, [&](Point &at) { return readOperand(emitter, body, at, width); }, transposes,
        point, rows,
        {depth.variable, depth.first + step * side, used.count, std::gcd(depth.multiple, side)},
        block, width);
    emitter.when(used.count < side, [&] {
      emitter.loop(rows.count, [&](SymInt row) {
        SymInt position = row * side + all.getLane();
        Value copied = emitter.load(block.pointer, block.dtype, position, all);
        emitter.store(clearUnused(emitter, copied, used), block.pointer, block.dtype, position,
                      all);
      });
    });
  });
}

void MatrixUnit::copyInPairs(KernelEmitter &emitter, mlir::Block &body, const Point &point,
                             const Span &depth, const Span &columns, Value destination) {
  // A pair moves as one integer.
  constexpr int64_t width = registerRows;
  auto pairType = mlir::VectorType::get(width, emitter.getI32Type());
  SymInt pair = SymInt::symbol("pair");
  auto readDown = [&](Point &at) -> Value {
    SymInt first = at.coordinates.at(pair).substitute(at.lanes.getLane(), 0) * 2;
    Lanes used = getStepLanes(emitter, depth, first);
    Value elements =
        readOperand(emitter, body, at.along(depth.variable, depth.first + first, used), side);
    return emitter.make<mlir::LLVM::BitcastOp>(pairType, clearUnused(emitter, elements, used));
  };
  auto readAcross = [&](Point &at) -> Value {
    auto readRow = [&](SymInt row) {
      bool isInside = depth.multiple % side == 0;
      SymInt safe = isInside ? row : emitter.let(min(row, depth.count - 1));
      Value elements = emitter.make<arith::ExtUIOp>(
          pairType, readOperand(emitter, body, at.with(depth.variable, depth.first + safe), width));
      return clearUnused(emitter, elements,
                         {width, isInside ? width : (row < depth.count).asInt() * width});
    };
    SymInt first = at.coordinates.at(pair) * 2;
    Value low = readRow(first);
    return emitter.make<arith::OrIOp>(
        low, emitter.make<arith::ShLIOp>(readRow(first + 1), emitter.integer(pairType, 16)));
  };
  bool transposes = isReadDownColumns(emitter, body, depth.variable, columns.variable, width);
  emitMatrixCopy(
      emitter, [&](Point &at) { return transposes ? readDown(at) : readAcross(at); }, transposes,
      point, {pair, 0, ceilDiv(depth.count, side) * width, width}, columns,
      {destination, DType::I32, side}, width);
}
