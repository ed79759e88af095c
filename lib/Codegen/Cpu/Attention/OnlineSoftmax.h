/// A softmax that goes through the keys in blocks, with a running maximum, and divides by its total
/// only when the values have been summed. Each lane of a vector is a query.
#pragma once

#include "AttentionProblem.h"

namespace rushlight::codegen {

/// The parts of a kernel's loop over a row.
struct OnlineSoftmax {
  /// Nothing unless the probabilities are f32 exponentials times a factor for the row, and nothing
  /// is stored for each key.
  static std::optional<OnlineSoftmax> find(KernelEmitter &emitter, const AttentionProblem &problem);

  mlir::Value product, score, max, exponential, total, probability;
  /// What the score needs that is the same for all keys.
  Values invariants;
  /// What it needs that lies in memory along the keys, and differs by query, as most masks do.
  Values masks;
};

/// The running maximum and the running total of one vector of queries.
struct SoftmaxState {
  mlir::Value max, total;
};

/// The arithmetic of an online softmax.
///
/// Its weights are the exponentials over a power of two that exceeds the number of keys, so a sum
/// of weighted values overflows no sooner than one with probabilities would. If the maximum is not
/// finite they are all 0, and the total is NaN in the end.
class SoftmaxWeights {
public:
  SoftmaxWeights(CodeBuilder &builder, const AttentionProblem &problem);

  SoftmaxState getInitialState();
  mlir::Value getWeight(mlir::Value score, mlir::Value max);
  /// What earlier sums must be multiplied by when the maximum rises.
  mlir::Value getCorrection(mlir::Value oldMax, mlir::Value newMax);

  /// Runs the effects of a row at `point`, and gives the factor that turns its weights into
  /// probabilities.
  mlir::Value finish(KernelEmitter &emitter, const OnlineSoftmax &softmax, Point point,
                     const SoftmaxState &state);

private:
  /// e^x / 2^halvings, for x up to 0. It is 0 for NaN, and where it would be subnormal.
  mlir::Value emitExp(mlir::Value x, mlir::Value halvings);
  mlir::Value number(double value);

  CodeBuilder &builder;
  const AttentionProblem &problem;
  /// That power of two and its exponent, as vectors of f32.
  mlir::Value divisor, divisorExponent;
};

} // namespace rushlight::codegen
