#pragma once

#include "rushlight/Core/Control.h"

#include <deque>

namespace rushlight::trace {

/// The entry function, or a branch or a loop's body within it, as it is being traced.
struct Body {
  mlir::func::FuncOp function;
  /// Null for the entry function.
  Body *parent = nullptr;
  /// The symbols that it has read from tensors.
  llvm::DenseMap<mlir::Value, SymInt> reads{};

  mlir::Block &getBlock() { return function.front(); }
};

using Functions = std::vector<mlir::OwningOpRef<mlir::func::FuncOp>>;

/// The bodies of one trace, including those that were abandoned when a loop was traced again. Until
/// `finish`, an op may use the values of any of them.
class Bodies {
public:
  explicit Bodies(mlir::func::FuncOp entry) : bodies({Body{entry}}) {}
  ~Bodies();
  Bodies(const Bodies &) = delete;
  Bodies &operator=(const Bodies &) = delete;

  Body &getEntry() { return bodies.front(); }
  Body &add(Body &parent, mlir::Location location);

  /// Notes that a branch or a loop calls these bodies.
  void attach(mlir::Operation *op, llvm::ArrayRef<Body *> called) { calls[op].assign(called); }

  /// Makes each body self-contained: a value that it uses from another function becomes an
  /// argument, or is computed again. Returns the bodies that are called.
  Functions finish();

private:
  void rematerialize(Body &body);
  mlir::Value copyInto(Body &body, mlir::Value value, mlir::Operation *user,
                       mlir::IRMapping &copies);
  bool isConstant(mlir::Value value, int depth = 0);
  void passCapturedValues(Body &body, Functions &functions);

  std::deque<Body> bodies;
  llvm::DenseMap<mlir::Operation *, llvm::SmallVector<Body *, 2>> calls;
  llvm::DenseMap<mlir::Value, bool> constants;
};

} // namespace rushlight::trace
