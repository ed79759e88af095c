/// Lets attention leave out the keys that its mask hides, such as those in the future of a causal
/// one. The mask may be any data: it is looked at when the kernel runs.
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

  /// A key is hidden if its score would lie below this for a product of 0. A query that sees no key
  /// weighs all alike, so only -infinity hides one from it.
  static mlir::Value getBound(KernelEmitter &emitter, SymBool seesSomeKey);
  /// The lanes whose greatest score leaves that in doubt.
  static mlir::Value seesNoKey(KernelEmitter &emitter, mlir::Value max);

  /// For a vector of queries and one key, the lanes from which it is not hidden.
  mlir::Value isVisible(KernelEmitter &emitter, Point point, mlir::Value bound) const;
  /// Whether positions alone hide all of a box.
  SymBool areAllHidden(KernelEmitter &emitter, Point point, llvm::ArrayRef<Span> box,
                       mlir::Value bound) const;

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
