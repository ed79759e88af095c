#pragma once

#include "Cpu/MatrixCopy.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rushlight::codegen {

/// The columns of a panel: as many whole vectors as leave registers for six rows, or fewer if the
/// matrix is narrow. It does not depend on the rows, so every use of a weight shares one packing.
int64_t choosePanelWidth(const Target &target, DType dtype, SymInt columns);

/// The innermost loop of a matmul: a tile of the result, held in registers while a few rows of the
/// left operand meet one panel of the right.
class MicroKernel {
public:
  /// result[rows, panel's width] = left[rows, depth] * panel, plus the old result if `accumulates`.
  struct Tile {
    /// `tileRows`, or what is left at the end of the axis. `result` has room for `tileRows`.
    SymInt rows;
    Span depth;
    Matrix left;
    mlir::Value panel;
    Matrix result;
    SymBool accumulates;
    /// Memory to bring into the second-level cache meanwhile, at this pace.
    mlir::Value upcoming;
    SymInt upcomingBytesPerStep;
    /// Further cache lines to bring there, as a list of addresses.
    mlir::Value wantedLines;
    SymInt wantedLineCount{};
    /// Where each of `tileRows` rows starts in `left`, if they are not evenly spaced.
    Shape rowStarts{};
    /// A row may be several runs of `depth`, as a convolution's window is.
    int64_t runs = 1;
    SymInt runStride{};
    /// The distance between the steps of a panel that is read where it lies; else 0.
    int64_t panelStride = 0;
    /// A copy of the panel in the compute type, and when it may be read.
    mlir::Value widePanel{};
    SymBool hasWidePanel = false;
  };

  /// `rows` is the extent of the whole matmul's m axis. Panels are stored as `panelType`, and
  /// widened in registers unless a tile has a wide copy.
  MicroKernel(KernelEmitter &emitter, DType panelType, int64_t panelWidth, SymInt rows);

  int64_t tileRows;

  void multiply(const Tile &tile);

private:
  void emitCall(int64_t rows, const Tile &tile, bool isWide);
  mlir::func::FuncOp emitFunction(int64_t rows, const Tile &tile, DType readType);

  KernelEmitter &emitter;
  DType panelType;
  int64_t panelWidth, lanes;
  /// Whether each number of rows that occurs has a function of its own.
  bool isExact;
  /// The numbers of rows that there is a function for, in ascending order.
  llvm::SmallVector<int64_t> variants;
};

} // namespace rushlight::codegen
