#pragma once

#include "TileKernel.h"

namespace rushlight::codegen {

/// The lanes of a vector that computes on `dtype`.
int64_t countLanes(const Target &target, DType dtype);

/// The columns of a panel: as many whole vectors as leave registers for six rows, or fewer if the
/// matrix is narrow. It does not depend on the rows, so every use of a weight shares one packing.
int64_t choosePanelWidth(const Target &target, DType dtype, SymInt columns);

/// The most rows whose sums fit the vector registers, beside one step of a panel.
int64_t countFittingRows(const Target &target, DType dtype, int64_t panelWidth);

/// The tile that cuts `rows` evenly into the fewest tiles.
TileShape chooseFmaTileShape(const Target &target, DType dtype, SymInt rows, int64_t panelWidth);

/// A tile in vector registers. Each step broadcasts one element of each row, or one group for a dot
/// product, and multiplies it into a row of the panel. Operands without groups are row-major, as
/// the left one always is, so they can also be read in place.
class FmaTile : public TileKernel {
public:
  /// `allRows` is the extent of the matmul's m axis. With `crossesProducts`, the whole tiles of a
  /// widened panel are `CrossedProducts`.
  FmaTile(KernelEmitter &emitter, TileShape shape, const MultiplyInstruction &instruction,
          SymInt allRows, bool crossesProducts = false);

  int64_t getLeftStride(int64_t blockDepth) const override;
  void copyLeft(mlir::Block &body, const Point &point, const Span &rows, const Span &depth,
                const Matrix &destination) override;
  void copyPanel(mlir::Block &body, const Point &point, const Span &depth, const Span &columns,
                 const Matrix &destination) override;
  SymInt choosePrefetchRate(SymInt tiles) override;
  SymBool takesEpilogue(const Tile &tile) const override;
  void multiply(const Tile &tile) override;

  /// How many elements of the left operand make a vector. Blocks of the depth are multiples of it.
  static int64_t getDepthUnit(const MultiplyInstruction &instruction);

private:
  /// Calls the lowest function that has enough rows for `tile`.
  void callByHeight(const Tile &tile);
  void call(Tile tile, int64_t height, int64_t unrolledSteps, bool readsWidened);

  KernelEmitter &emitter;
  MultiplyInstruction instruction;
  bool hasStaticRows, crossesProducts;
  /// The numbers of rows that have a function, in ascending order. With static rows these are all
  /// that occur. Otherwise a function may be given fewer rows than it has.
  llvm::SmallVector<int64_t> heights;
};

} // namespace rushlight::codegen
