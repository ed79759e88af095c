#include "CrossedProducts.h"

#include "Common/Arithmetic.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"

using namespace rushlight;
using namespace rushlight::codegen;
using mlir::Value;

bool CrossedProducts::suits(const Target &target, const MultiplyInstruction &instruction) {
  // These have one unit that multiplies vectors of integers, and three that add them.
  return instruction.kind == MultiplyInstruction::Kind::ShortDot &&
         (target.cpu == "znver1" || target.cpu == "znver2");
}

CrossedProducts::CrossedProducts(KernelEmitter &emitter, const MultiplyInstruction &instruction)
    : emitter(emitter), instruction(instruction), sums{instruction.lanes},
      shorts{2 * instruction.lanes} {}

static Value viewAs(KernelEmitter &emitter, Value vector, DType dtype) {
  auto type = mlir::VectorType::get(emitter.target.vectorBytes / getByteSize(dtype),
                                    emitter.getElementType(dtype));
  return vector.getType() == type ? vector : emitter.make<mlir::LLVM::BitcastOp>(type, vector);
}

static Value getZeros(KernelEmitter &emitter, const Lanes &lanes) {
  return emitter.splat(emitIdentity(emitter, Combiner::Sum, DType::I32), lanes.width);
}

static Value getRowTerm(KernelEmitter &emitter, const Matrix &copy, SymInt row) {
  return emitter.getAddress(copy.pointer, copy.dtype, (row + 1) * copy.rowStride - 2);
}

Value CrossedProducts::add(Value lhs, Value rhs, DType dtype) const {
  return emitter.make<mlir::arith::AddIOp>(viewAs(emitter, lhs, dtype),
                                           viewAs(emitter, rhs, dtype));
}

void CrossedProducts::noteRowTerms(const Matrix &copy, SymInt rows, SymInt depth) const {
  emitter.loop(rows, [&](SymInt row) {
    auto addVector = [&](SymInt vector, const Values &total) -> Values {
      SymInt position = row * copy.rowStride + vector * shorts.width + shorts.getLane();
      Value steps =
          viewAs(emitter, emitter.load(copy.pointer, copy.dtype, position, shorts), DType::I64);
      // Each first step meets its second, and each second meets zeros.
      Value seconds =
          emitter.make<mlir::arith::ShRUIOp>(steps, emitter.integer(steps.getType(), 32));
      return {instruction.multiply(emitter, steps, seconds, total[0])};
    };
    Value total =
        emitter.loop(floorDiv(depth, shorts.width), {getZeros(emitter, sums)}, addVector)[0];
    emitter.store(emitMap(emitter, MapKind::Neg, DType::I32,
                          {emitCombineLanes(emitter, Combiner::Sum, DType::I32, total)}),
                  getRowTerm(emitter, copy, row), DType::I32, 0);
  });
}

Matrix CrossedProducts::getElements(Value widened, int64_t columns) const {
  return {emitter.getAddress(widened, DType::I32, columns), DType::I16, columns};
}

void CrossedProducts::widenPanel(const Matrix &panel, SymInt depth, Value widened) const {
  int64_t columns = *panel.rowStride.getConstant(), vectors = columns / sums.width;
  Matrix elements = getElements(widened, columns);
  auto widenTwoSteps = [&](SymInt pair, Values totals) {
    for (int64_t vector = 0; vector < vectors; ++vector) {
      Values steps;
      for (SymInt step : {2 * pair, 2 * pair + 1}) {
        SymInt position = 2 * step * columns + vector * shorts.width;
        steps.push_back(instruction.loadPanel(emitter, panel.pointer, position));
        emitter.store(steps.back(), elements.pointer, elements.dtype, position + shorts.getLane(),
                      shorts);
      }
      totals[vector] = instruction.multiply(emitter, steps[0], steps[1], totals[vector]);
    }
    return totals;
  };
  Values totals =
      emitter.loop(floorDiv(depth, 4), Values(vectors, getZeros(emitter, sums)), widenTwoSteps);
  for (int64_t vector = 0; vector < vectors; ++vector)
    emitter.store(emitMap(emitter, MapKind::Neg, DType::I32, {totals[vector]}), widened, DType::I32,
                  vector * sums.width + sums.getLane(), sums);
}

Values CrossedProducts::startSums(const Tile &tile, TileShape shape) const {
  Values started;
  for (int64_t row = 0; row < shape.rows; ++row) {
    Value ofRow = emitter.splat(
        emitter.load(getRowTerm(emitter, tile.left.matrix, row), DType::I32, 0), sums.width);
    for (int64_t column = 0; column < shape.columns; column += sums.width)
      started.push_back(
          add(ofRow, emitter.load(tile.widenedPanel, DType::I32, column + sums.getLane(), sums),
              DType::I32));
  }
  return started;
}

Values CrossedProducts::addTwoSteps(const Tile &tile, TileShape shape, SymInt step,
                                    Values totals) const {
  int64_t vectors = shape.columns / sums.width;
  Values right;
  for (int64_t vector = 0; vector < 2 * vectors; ++vector)
    right.push_back(
        emitter.load(tile.panel.pointer, DType::I16,
                     2 * step * shape.columns + vector * shorts.width + shorts.getLane(), shorts));
  for (int64_t row = 0; row < shape.rows; ++row) {
    SymInt position = row * tile.left.matrix.rowStride + 2 * step;
    Value first = instruction.loadLeft(emitter, tile.left.matrix.pointer, position),
          second = instruction.loadLeft(emitter, tile.left.matrix.pointer, position + 2);
    for (int64_t vector = 0; vector < vectors; ++vector) {
      Value &total = totals[row * vectors + vector];
      total = instruction.multiply(emitter, add(first, right[vectors + vector], DType::I16),
                                   add(second, right[vector], DType::I16), total);
    }
  }
  return totals;
}
