#pragma once

#include "rushlight/Driver/Instruments.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"

namespace rushlight {

/// Follows the ops of a source into the launches that compute them.
class LaunchDescriber {
public:
  /// Marks the location of each op in a module that has just been read.
  explicit LaunchDescriber(mlir::ModuleOp source);

  /// Takes a function whose memory is planned. The order is that of `Routine::launches`.
  std::vector<LaunchDescription> describe(mlir::func::FuncOp function) const;

private:
  std::vector<SourceOp> findSourceOps(mlir::Location location) const;
  SourceOp findMainOp(mlir::Location location) const;

  std::vector<SourceOp> sourceOps;
};

} // namespace rushlight
