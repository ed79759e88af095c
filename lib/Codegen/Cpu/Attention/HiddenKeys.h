/// Lets attention leave out the keys at the end of a row that its mask hides, such as those in the
/// future of a causal one. The mask may be any data: it is looked at when the kernel runs.
#pragma once

#include "Cpu/MatrixCopy.h"

namespace rushlight::codegen {

class HiddenKeys {
public:
  /// Nothing unless the kernel has a softmax of masked products, which gives a hidden key a
  /// probability of exactly 0.
  static std::optional<HiddenKeys> find(core::KernelOp kernel, SymInt keyVariable);

  /// How many leading stretches of `length` keys the row at `point` needs, as an i64.
  mlir::Value countNeeded(KernelEmitter &emitter, const Point &point, const Span &keys,
                          int64_t length, int64_t width) const;

  /// For a vector of queries and one key, the lanes in which its probability may not be 0, given
  /// the greatest score so far.
  mlir::Value isVisible(KernelEmitter &emitter, Point point, mlir::Value max) const;

  /// How many of `count` things there are, up to the last for which `holds` gives true.
  static SymInt countUpToLast(KernelEmitter &emitter, SymInt count,
                              llvm::function_ref<mlir::Value(SymInt)> holds);

  /// Whether all is finite and of moderate size, as an i1. An operand that is not could show in
  /// the result even where it is hidden.
  static mlir::Value isModerate(KernelEmitter &emitter, const Matrix &matrix, SymInt rows,
                                const Span &columns, int64_t width);

private:
  mlir::Value product;
  /// What the softmax is taken of.
  mlir::Value score;
};

} // namespace rushlight::codegen
