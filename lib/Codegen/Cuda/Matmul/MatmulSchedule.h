/// Every decision on how a matmul runs. All follow by formula from the problem and the GPU.
#pragma once

#include "MatmulProblem.h"
#include "TensorCore.h"

#include <variant>

namespace rushlight::codegen::ptx {

/// For few rows: each thread reads its part of the right operand straight into registers.
struct StreamSchedule {
  /// What a thread multiplies at a time. Further rows go to further blocks.
  int64_t rows, columns, run;
  /// Where the depth of the right operand lies, which has a row for each column of the result.
  /// Vectors, and neighbouring threads, run along the memory.
  Depth direction;
  /// A block's threads share out its columns and the depth.
  int64_t columnThreads, depthThreads;

  int64_t getThreads() const { return columnThreads * depthThreads; }
};

/// For many rows: a block multiplies tiles in shared memory, while the next ones arrive.
struct TileSchedule {
  struct Operand {
    DType dtype;
    Depth direction;
    /// In elements, or 0 if it is computed.
    int64_t copyWidth;
  };

  Operand left, right;
  bool usesTensorCores;
  /// Whether an f32 of the right operand, which may not be rounded, is multiplied as two TF32s.
  bool splitsRight;
  /// Of a block's tile, and of each warp's part.
  int64_t rows, columns, depth, warpRows, warpColumns;
  /// How many steps of the depth shared memory holds.
  int64_t stages;
  /// Whether neighbouring blocks share their columns, and so the larger operand is read once.
  bool sharesColumns;

  int64_t getThreads() const { return rows / warpRows * (columns / warpColumns) * warpSize; }
};

struct MatmulSchedule {
  /// In terms of the kernel's integers. That of one schedule of a problem holds.
  SymBool condition;
  /// The most rows for which it does, if that is why it was chosen.
  std::optional<int64_t> maxRows;
  std::variant<StreamSchedule, TileSchedule> method;
  /// So many blocks share the depth of each result.
  SymInt parts;
};

/// Whether the problem has so few columns that it is better computed transposed.
bool hasFewColumns(const MatmulProblem &problem);
llvm::SmallVector<MatmulSchedule, 3> chooseSchedules(CudaEmitter &emitter,
                                                     const MatmulProblem &problem);
/// One line, as in `mma-tiles block=128x128x64 warp=32x64 stages=3 left=f16,copied16 ...`.
std::string toString(const MatmulSchedule &schedule);

/// An operand as its tile holds it.
inline BodyMatrix orient(const BodyMatrix &operand, Depth direction) {
  return direction == Depth::AlongRows ? operand : operand.transpose();
}

} // namespace rushlight::codegen::ptx
