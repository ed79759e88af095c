#pragma once

#include "MatrixCopy.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <map>

namespace rushlight::codegen {

/// The columns of a panel: as many whole vectors as leave registers for six rows, or fewer if the
/// matrix is narrow. It does not depend on the rows, so every use of a weight shares one packing.
int64_t choosePanelWidth(const Target &target, DType dtype, SymInt columns);

/// The innermost loop of a matmul: a tile of the result, held in registers while a few rows of the
/// left operand meet one panel of the right.
class MicroKernel {
public:
  /// Memory to bring into the second-level cache while a tile is computed.
  struct Prefetch {
    mlir::Value address;
    SymInt bytesPerStep;
  };

  /// `rows` is the extent of the whole matmul's m axis. Panels are stored as `panelType`, and
  /// widened in registers. Each step prefetches `prefetchLines` lines.
  MicroKernel(KernelEmitter &emitter, DType panelType, int64_t panelWidth, SymInt rows);

  int64_t tileRows;
  int64_t prefetchLines = 0;

  /// result[rows, panelWidth] = left[rows, depth] * panel, plus the old result if `accumulates`.
  /// `rows` is `tileRows`, or what is left at the end of the axis. The matrices must have room for
  /// `tileRows`.
  void multiply(SymInt rows, SymInt depth, const Matrix &left, mlir::Value panel,
                const Matrix &result, SymBool accumulates, const Prefetch &prefetch = {});

private:
  mlir::func::FuncOp getFunction(int64_t rows);

  KernelEmitter &emitter;
  DType panelType;
  int64_t panelWidth, lanes;
  /// The numbers of rows that there is a function for, in ascending order.
  llvm::SmallVector<int64_t> variants;
  std::map<int64_t, mlir::func::FuncOp> functions;
};

} // namespace rushlight::codegen
