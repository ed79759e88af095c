/// Lays operands out as AMX reads them, with zeros up to a whole step of the depth.
#include "AmxTile.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

#include <numeric>

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
using mlir::Value;

Value AmxTile::findOperand(mlir::Block &body) {
  Value value = body.back().getOperand(0);
  auto isBrainFloat = [](Value any) { return core::getTensorType(any).getDType() == DType::BF16; };
  auto cast = value.getDefiningOp<core::CastOp>();
  if (cast && cast.getType().getDType() == DType::F32)
    value = cast.getInput();
  return isBrainFloat(value) ? value : Value();
}

static Value readOperand(KernelEmitter &emitter, mlir::Block &body, Point point, int64_t width) {
  emitter.run(body, point);
  return emitter.splat(emitter.compute(AmxTile::findOperand(body), point), width);
}

/// The lanes that the step from `first` on fills with elements of the depth.
static Lanes getStepLanes(KernelEmitter &emitter, const Span &depth, SymInt first) {
  constexpr int64_t side = AmxTile::side;
  return {side,
          depth.multiple % side == 0 ? side : emitter.let(min(depth.count - first, side), side)};
}

static Value clearUnused(KernelEmitter &emitter, Value vector, const Lanes &lanes) {
  return lanes.isFull()
             ? vector
             : emitter.select(emitter.getMask(lanes), vector, emitter.integer(vector.getType(), 0));
}

void AmxTile::copyLeft(mlir::Block &body, const Point &point, const Span &rows, const Span &depth,
                       const Matrix &destination) {
  bool transposes = isReadDownColumns(emitter, body, rows.variable, depth.variable, registerRows);
  int64_t width = transposes ? registerRows : emitter.chooseWidth(body, depth.variable, side, 4);
  emitter.loop(ceilDiv(depth.count, side), [&](SymInt step) {
    Lanes used = getStepLanes(emitter, depth, step * side), all{side};
    Matrix block =
        getSubmatrix(emitter, {destination.pointer, DType::BF16, side}, step * shape.rows);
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

void AmxTile::copyPanel(mlir::Block &body, const Point &point, const Span &depth,
                        const Span &columns, const Matrix &destination) {
  copyInPairs(emitter, body, point, depth, columns, destination.pointer);
}

void AmxTile::copyInPairs(KernelEmitter &emitter, mlir::Block &body, const Point &point,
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
