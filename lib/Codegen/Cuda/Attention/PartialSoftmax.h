#pragma once

#include "AttentionProblem.h"

namespace rushlight::codegen::ptx {

/// What some of a row's keys add up to: their greatest score, the total of their weights, and the
/// sums of their weighted values for a vector of columns.
struct PartialSoftmax {
  mlir::Value max, total, sums;
};

/// The arithmetic of an online softmax. Keys whose weights are 0 change no bit of a result.
class SoftmaxArithmetic {
public:
  SoftmaxArithmetic(CudaEmitter &emitter, const AttentionProblem &problem);

  /// What to take from each score, if `max` is the greatest.
  mlir::Value getShift(mlir::Value max);
  /// e^(score - shift), or 0 where that would be subnormal.
  mlir::Value exponentiate(mlir::Value score, mlir::Value shift);
  /// The same, divided by a power of two that covers the count of keys. A sum of weighted values
  /// then overflows no sooner than their mean would.
  mlir::Value weigh(mlir::Value score, mlir::Value shift);

  PartialSoftmax merge(llvm::ArrayRef<PartialSoftmax> parts);

  /// Writes the results of all the keys, and with the first column, the row's own.
  void finish(const Point &heads, SymInt row, SymInt column, int64_t width,
              const PartialSoftmax &whole);

private:
  CudaEmitter &emitter;
  const AttentionProblem &problem;
  /// The exponent of that power of two.
  int halvings;
};

} // namespace rushlight::codegen::ptx
