/// Intel's AMX: eight registers of up to 16 rows by 64 bytes, which multiply bf16 into f32 sums.
#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

class MatrixUnit {
public:
  /// A tile has two by two registers of sums. Its rows, columns and steps of depth all number this.
  static constexpr int64_t side = 32;
  static constexpr int64_t registerRows = side / 2;

  /// result[rows, side] = left[rows, depth] * panel, plus the old result if `accumulates`.
  struct Tile {
    SymInt rows, steps;
    /// As `copyLeft` and `copyInPairs` leave them.
    mlir::Value left, panel;
    mlir::Value result;
    SymBool accumulates;
  };

  /// `rows` is the extent of the whole matmul's m axis.
  MatrixUnit(KernelEmitter &emitter, SymInt rows);

  int64_t tileRows;

  /// The registers are usable in `body`. Afterwards the system need not save them.
  void hold(llvm::function_ref<void()> body);
  /// `fetch` is emitted once in each step of `side` elements of the depth.
  void multiply(const Tile &tile, llvm::function_ref<void(SymInt)> fetch);

  /// The bf16 value that `body` yields, as it is or widened; else null.
  static mlir::Value findOperand(mlir::Block &body);
  /// Copies the rows of a tile as one block of [tileRows, side] for each step.
  void copyLeft(mlir::Block &body, const Point &point, const Span &rows, const Span &depth,
                mlir::Value destination);
  /// Copies a panel as [depth / 2, side, 2]. Both copies fill their last step with zeros.
  static void copyInPairs(KernelEmitter &emitter, mlir::Block &body, const Point &point,
                          const Span &depth, const Span &columns, mlir::Value destination);

private:
  void multiplyRegisters(const Tile &tile, int64_t rowRegisters,
                         llvm::function_ref<void(SymInt)> fetch);
  void call(llvm::StringRef intrinsic, llvm::ArrayRef<int64_t> registers = {},
            mlir::ValueRange others = {});

  KernelEmitter &emitter;
};

} // namespace rushlight::codegen
