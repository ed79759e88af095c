/// The innermost loop of a matmul, which BLIS calls the micro-kernel: a few rows of the left
/// operand meet one panel of the right, and their sums stay in registers.
#pragma once

#include "Cpu/MatrixCopy.h"
#include "MultiplyInstruction.h"

namespace rushlight::codegen {

struct TileShape {
  int64_t rows, columns;
};

/// Where a tile finds its rows of the left operand.
struct TileRows {
  Matrix matrix;
  /// Where each row starts in `matrix`, if the rows are not evenly spaced.
  Shape starts{};
  /// A row may be several runs of the tile's depth, as a convolution's window is.
  int64_t runs = 1;
  /// Where run `getRunSymbol()` starts in a row.
  SymInt runStart{};
  /// The distance between neighbours along the depth.
  SymInt depthStride = 1;
};

/// What a tile brings into the second-level cache between its multiplications.
struct TilePrefetch {
  /// The tile's share of the next panel, if any, and how much of that each step fetches.
  mlir::Value nextPanel;
  SymInt bytesPerStep;
  /// The addresses of further cache lines, as `PrefetchList` stores them.
  mlir::Value list;
  SymInt listLength;
};

/// Takes one vector of a tile's finished sums, which starts at `row` and `column` of the tile.
using TileEpilogue = llvm::function_ref<void(int64_t row, int64_t column, mlir::Value sums)>;

/// sums[rows, columns] = left[rows, depth] * panel[depth, columns], plus the old sums if
/// `accumulates`.
struct Tile {
  /// The rows of the kernel's shape, or fewer at the end of the axis. `sums` has room for all.
  SymInt rows;
  Span depth;
  TileRows left;
  Matrix panel;
  Matrix sums;
  SymBool accumulates;
  TilePrefetch prefetch{};
  /// A copy of the panel in the accumulator's type, which may be read if `isWidened`.
  mlir::Value widenedPanel{};
  SymBool isWidened = false;
  /// If there is one, and the kernel `takesEpilogue`, the sums go to it straight from their
  /// registers, and are not stored. It may use any value of the kernel.
  TileEpilogue epilogue{};
};

/// One kind of multiply instruction: how it wants its operands laid out, and how it computes a
/// tile.
///
/// Every kernel reads the copies that it makes itself, and prefetches the next panel. The other
/// features of `Tile` are used only where `MatmulSchedule` chooses them, which it does for the
/// kernels that have them.
class TileKernel {
public:
  virtual ~TileKernel() = default;

  const TileShape shape;
  const TileTypes types;
  /// How many elements of the depth one step takes. Copies and packed panels are padded with zeros
  /// to whole steps.
  const int64_t stepDepth;

  /// How many elements a copy of the left operand takes for each of its rows.
  virtual int64_t getLeftStride(int64_t blockDepth) const = 0;
  /// These lay out what `body` yields over a rectangle, as `multiply` reads it.
  virtual void copyLeft(mlir::Block &body, const Point &point, const Span &rows, const Span &depth,
                        const Matrix &destination) = 0;
  virtual void copyPanel(mlir::Block &body, const Point &point, const Span &depth,
                         const Span &columns, const Matrix &destination) = 0;

  /// The `bytesPerStep` at which `tiles` tiles together fetch a whole panel.
  virtual SymInt choosePrefetchRate(SymInt tiles) = 0;

  /// Emits `body`, which holds all the calls of `multiply`, with the registers set up for them.
  virtual void withRegisters(llvm::function_ref<void()> body) { body(); }
  virtual SymBool takesEpilogue(const Tile &) const { return false; }
  virtual void multiply(const Tile &tile) = 0;

protected:
  TileKernel(TileShape shape, TileTypes types, int64_t stepDepth)
      : shape(shape), types(types), stepDepth(stepDepth) {}
};

} // namespace rushlight::codegen
