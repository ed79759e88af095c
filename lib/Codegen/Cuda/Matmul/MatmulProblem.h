#pragma once

#include "BodyMatrix.h"

namespace rushlight::codegen::ptx {

/// In the layout of a matmul whose quantised operand lies in panels, with int8 activations.
constexpr llvm::StringLiteral mayRoundKey = "may_round";

/// result[rows, columns] = left[rows, depth] * transpose(right[columns, depth]), for each of a
/// batch. A convolution is one too.
struct MatmulProblem {
  MatrixAxis batch;
  /// The body of the result is the epilogue.
  BodyMatrix left, right, result;
  DType sumType;
  bool allowsTf32;
  /// Whether the epilogue's accesses run down the columns of the result.
  bool isResultTransposed = result.isReadDownColumns();
  /// Whether the left operand may be rounded to int8, and so to TF32, which is finer.
  bool mayRoundLeft = false;

  SymInt getRows() const { return left.rows.getSize(); }
  SymInt getColumns() const { return right.rows.getSize(); }
  SymInt getDepth() const { return left.columns.getSize(); }

  /// The result or its transpose, whichever has the epilogue's accesses along its rows.
  BodyMatrix getStoredResult() const { return isResultTransposed ? result.transpose() : result; }
  /// The same product, with the operands exchanged.
  MatmulProblem transpose() const {
    return {batch, right, left, result.transpose(), sumType, allowsTf32, !isResultTransposed};
  }
};

/// Whether the templates can sum in this type.
inline bool isTunedSumType(DType dtype) {
  return llvm::is_contained({DType::F32, DType::F64, DType::I32, DType::I64}, dtype);
}

/// Adds the steps that compute any such problem.
void emitMatmulSteps(CudaEmitter &emitter, MatmulProblem problem);

} // namespace rushlight::codegen::ptx
