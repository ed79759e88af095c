#pragma once

#include "rushlight/Runtime/HostTensor.h"

#include "mlir/IR/DialectResourceBlobManager.h"

namespace rushlight::exporter {

/// Makes `dense_resource` attributes with the very names that are asked for. The context's own
/// table would rename one that the source has used.
class Resources {
public:
  explicit Resources(mlir::MLIRContext *context);

  /// A name with no data.
  mlir::DenseResourceElementsAttr refer(mlir::ShapedType type, llvm::StringRef name);
  /// Shares the tensor's memory. A name that this object has given data before gets a suffix.
  mlir::DenseResourceElementsAttr hold(mlir::ShapedType type, llvm::StringRef name,
                                       const HostTensor &tensor);

private:
  mlir::BuiltinDialect *dialect;
  std::shared_ptr<mlir::DialectResourceBlobManager> table;
};

} // namespace rushlight::exporter
