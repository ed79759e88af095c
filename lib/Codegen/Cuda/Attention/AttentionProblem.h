#pragma once

#include "Common/SoftmaxSteps.h"
#include "Cuda/Matmul/BodyMatrix.h"

namespace rushlight::codegen::ptx {

/// An attention kernel as matrices, of which there is one set for each set of keys. The *rows* are
/// the queries of all the heads that share those keys, query by query.
struct AttentionProblem : AttentionAxes {
  explicit AttentionProblem(CudaEmitter &emitter);

  SymInt keySets, rows;
  /// [rows, depth], [keys, depth], [keys, columns] and [rows, columns].
  BodyMatrix queryMatrix, keyMatrix, valueMatrix, resultMatrix;
  /// How the operands of each product are held: as halves for the tensor cores, or else as f32.
  DType keyType = DType::F32, valueType = DType::F32;
  /// Nothing unless one pass over the keys will do.
  std::optional<OnlineSoftmax> softmax;

  /// The point of a row, which is masked if it lies past the end.
  Point locateRow(CudaEmitter &emitter, const Point &keySet, SymInt row) const;
};

} // namespace rushlight::codegen::ptx
