/// Carries the kind of an error through MLIR's diagnostic engine, as a diagnostic's metadata.
#pragma once

#include "rushlight/Support/Error.h"

#include "mlir/IR/Diagnostics.h"

namespace rushlight {

inline mlir::InFlightDiagnostic emitError(mlir::Location location, ErrorKind kind,
                                          const llvm::Twine &message) {
  mlir::InFlightDiagnostic diagnostic = mlir::emitError(location, message);
  diagnostic.getUnderlyingDiagnostic()->getMetadata().emplace_back(unsigned(kind));
  return diagnostic;
}

/// Reports what a pass has caught at its edge.
inline void emitCaught(mlir::Location location, const std::exception &caught) {
  const auto *error = dynamic_cast<const Error *>(&caught);
  emitError(location, error ? error->kind : ErrorKind::Other, caught.what());
}

/// `Other` for a diagnostic of MLIR's own.
inline ErrorKind getErrorKind(mlir::Diagnostic &diagnostic) {
  llvm::ArrayRef<mlir::DiagnosticArgument> metadata = diagnostic.getMetadata();
  return metadata.empty() ? ErrorKind::Other : ErrorKind(metadata.front().getAsUnsigned());
}

} // namespace rushlight
