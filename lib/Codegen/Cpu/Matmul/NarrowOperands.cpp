#include "NarrowOperands.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
namespace arith = mlir::arith;
using mlir::Value;

Value codegen::findNarrowOperand(mlir::Block &body) {
  Value value = body.back().getOperand(0);
  auto cast = value.getDefiningOp<core::CastOp>();
  if (!cast)
    return value;
  DType from = cast.getInput().getType().getDType(), to = cast.getType().getDType();
  bool widens = to == DType::F32 ? isHalf(from)
                                 : to == DType::I32 && (from == DType::I8 || from == DType::U8);
  return widens ? cast.getInput() : value;
}

static DType getNarrowType(mlir::Block &body) {
  return core::getTensorType(findNarrowOperand(body)).getDType();
}

static Value readOperand(KernelEmitter &emitter, mlir::Block &body, Point point, int64_t width) {
  emitter.run(body, point);
  return emitter.splat(emitter.compute(findNarrowOperand(body), point), width);
}

static Value clearUnused(KernelEmitter &emitter, Value vector, const Lanes &lanes) {
  return lanes.isFull()
             ? vector
             : emitter.select(emitter.getMask(lanes), vector, emitter.integer(vector.getType(), 0));
}

void codegen::copyNarrowRows(KernelEmitter &emitter, mlir::Block &body, const Point &point,
                             const Span &rows, const Span &depth, const Matrix &destination,
                             int64_t stepDepth, int64_t mostLanes) {
  int64_t square = emitter.target.vectorBytes / 4;
  bool transposes = isReadDownColumns(emitter, body, rows.variable, depth.variable, square);
  int64_t width = transposes ? square : emitter.chooseWidth(body, depth.variable, mostLanes, 4);
  auto read = [&](Point &at) {
    return emitCast(emitter, readOperand(emitter, body, at, width), getNarrowType(body),
                    destination.dtype);
  };
  emitMatrixCopy(emitter, read, transposes, point, rows, depth, destination, width);
  if (depth.multiple % stepDepth == 0)
    return;

  // An infinity beyond the depth would make NaN of the panel's zeros.
  Lanes used{stepDepth, emitter.let(floorMod(depth.count, stepDepth), stepDepth - 1)};
  emitter.when(used.count > 0, [&] {
    emitter.loop(rows.count, [&](SymInt row) {
      Lanes all{stepDepth};
      SymInt position = row * destination.rowStride + depth.count - used.count + all.getLane();
      Value copied = emitter.load(destination.pointer, destination.dtype, position, all);
      emitter.store(clearUnused(emitter, copied, used), destination.pointer, destination.dtype,
                    position, all);
    });
  });
}

void codegen::copyInGroups(KernelEmitter &emitter, mlir::Block &body, const Point &point,
                           const Span &depth, const Span &columns, Value destination,
                           const PanelLayout &layout) {
  // A group moves as one integer.
  int64_t size = layout.group, elementBytes = getByteSize(getNarrowType(body));
  int64_t groupBytes = size * elementBytes;
  DType whole = groupBytes == 2 ? DType::I16 : groupBytes == 4 ? DType::I32 : DType::I64;
  int64_t width = emitter.target.vectorBytes / std::max<int64_t>(groupBytes, 4);
  auto groupsType = mlir::VectorType::get(width, emitter.getElementType(whole));
  SymInt group = SymInt::symbol("group");

  auto readDown = [&](Point &at) -> Value {
    SymInt first = at.coordinates.at(group).substitute(at.lanes.getLane(), 0) * size;
    Lanes used{width * size};
    if (depth.multiple % std::max(used.width, layout.step) != 0)
      used.count = emitter.let(max(min(depth.count - first, used.width), 0), used.width);
    Value elements =
        readOperand(emitter, body, at.along(depth.variable, depth.first + first, used), used.width);
    return emitter.make<mlir::LLVM::BitcastOp>(groupsType, clearUnused(emitter, elements, used));
  };
  auto readRow = [&](Point &at, SymInt row) {
    bool isInside = depth.multiple % layout.step == 0;
    SymInt safe = isInside ? row : emitter.let(min(row, depth.count - 1));
    Value elements = emitter.make<arith::ExtUIOp>(
        groupsType, readOperand(emitter, body, at.with(depth.variable, depth.first + safe), width));
    return clearUnused(emitter, elements,
                       {width, isInside ? width : (row < depth.count).asInt() * width});
  };
  auto readAcross = [&](Point &at) {
    SymInt first = at.coordinates.at(group) * size;
    Value groups = readRow(at, first);
    for (int64_t place = 1; place < size; ++place)
      groups = emitter.make<arith::OrIOp>(
          groups,
          emitter.make<arith::ShLIOp>(readRow(at, first + place),
                                      emitter.integer(groupsType, place * elementBytes * 8)));
    return groups;
  };
  bool transposes = isReadDownColumns(emitter, body, depth.variable, columns.variable, width);
  Span groups{group, 0, floorDiv(layout.pad(depth.count), size),
              depth.multiple % layout.step == 0 ? depth.multiple / size : layout.step / size};
  emitMatrixCopy(
      emitter, [&](Point &at) { return transposes ? readDown(at) : readAcross(at); }, transposes,
      point, groups, columns, {destination, whole, layout.width}, width);
}
