/// Winograd's inner product, which trades half of the multiplications for additions:
///
///   a0 * b0 + a1 * b1 = (a0 + b1) * (a1 + b0) - a0 * a1 - b0 * b1
///
/// Summed along the depth, the last two terms belong to a row and to a column, so many tiles share
/// them. It is exact for bytes that are widened to 16 bits, and is for CPUs that add those much
/// faster than they multiply them. Here 0 and 1 are neighbouring steps of a `ShortDot`.
#pragma once

#include "TileKernel.h"

namespace rushlight::codegen {

class CrossedProducts {
public:
  /// Two steps of the panel stay in registers, which leaves room for the sums of so many rows.
  static constexpr int64_t tileRows = 4;
  /// Fewer tiles do not repay widening a panel.
  static constexpr int64_t minTiles = 4;

  static bool suits(const Target &target, const MultiplyInstruction &instruction);

  /// Every depth is a multiple of `FmaTile::getDepthUnit`.
  CrossedProducts(KernelEmitter &emitter, const MultiplyInstruction &instruction);

  /// Stores the term of each row of a copy at that row's end, which must be spare.
  void noteRowTerms(const Matrix &copy, SymInt rows, SymInt depth) const;
  /// Writes the terms of the panel's columns to `widened`, and after them its elements as i16.
  void widenPanel(const Matrix &panel, SymInt depth, mlir::Value widened) const;
  Matrix getElements(mlir::Value widened, int64_t columns) const;

  /// The sums of a tile, row by row, begin as its negated terms.
  Values startSums(const Tile &tile, TileShape shape) const;
  /// Adds the products of the steps `step` and `step + 1`.
  Values addTwoSteps(const Tile &tile, TileShape shape, SymInt step, Values sums) const;

private:
  mlir::Value add(mlir::Value lhs, mlir::Value rhs, DType dtype) const;

  KernelEmitter &emitter;
  MultiplyInstruction instruction;
  Lanes sums, shorts;
};

} // namespace rushlight::codegen
