/// A softmax that goes through the keys in blocks. It keeps the greatest score so far, the total of
/// the weights, and the weighted mean of the values.
#pragma once

#include "AttentionProblem.h"
#include "Common/SoftmaxSteps.h"

namespace rushlight::codegen {

/// The running maximum and the running total, as vectors.
struct SoftmaxState {
  mlir::Value max, total;
};

/// The next state. The next mean is the old one times `oldFactor`, plus what is new times
/// `newFactor`.
struct SoftmaxBlend {
  SoftmaxState state;
  mlir::Value oldFactor, newFactor;

  mlir::Value apply(CodeBuilder &builder, mlir::Value old, mlir::Value added) const;
};

/// Replaces each vector of a row in memory with what `update` makes of it and of its position.
void updateRow(KernelEmitter &emitter, const Matrix &row, SymInt length, int64_t lanes,
               llvm::function_ref<mlir::Value(mlir::Value, SymInt)> update);

/// The arithmetic of an online softmax. Keys whose weights are 0 change no bit of a state or a
/// mean, so it does not matter how many there are, nor whether they are left out.
///
/// If the maximum is not finite the weights are all 0, and the total is NaN in the end.
class SoftmaxWeights {
public:
  /// The weights are exponentials, down to the subnormal ones. With `summedKeys` they are cheaper,
  /// and are divided by a power of two that covers so many keys. A sum of that many weighted values
  /// then overflows no sooner than a mean would.
  SoftmaxWeights(KernelEmitter &emitter, const AttentionProblem &problem,
                 const OnlineSoftmax &softmax, std::optional<int64_t> summedKeys = {});

  SoftmaxState getInitialState();
  SoftmaxState getStateOfEqualScores(mlir::Value score, SymInt count);
  mlir::Value getWeight(mlir::Value score, mlir::Value max);
  /// What is new is a block's sum of weighted values. Its maximum must include the old one.
  SoftmaxBlend addBlock(const SoftmaxState &old, const SoftmaxState &block);
  /// What is new is the mean of other keys.
  SoftmaxBlend merge(const SoftmaxState &old, const SoftmaxState &other);

  /// Runs the effects of the rows at `point`, and gives the factor that turns their means into
  /// results.
  mlir::Value finish(Point point, const SoftmaxState &state);

private:
  /// e^x / 2^shiftDown, for x up to 0. It is 0 for NaN, and if cheap, where it would be subnormal.
  mlir::Value emitExp(mlir::Value x, int64_t shiftDown);
  /// What the total would be under a greater maximum.
  mlir::Value rescale(const SoftmaxState &state, mlir::Value max);
  mlir::Value divideByTotal(mlir::Value value, mlir::Value total);
  mlir::Value number(double value);

  KernelEmitter &emitter;
  const AttentionProblem &problem;
  const OnlineSoftmax &softmax;
  bool isCheap;
  /// The exponent of that power of two.
  int halvings;
};

} // namespace rushlight::codegen
