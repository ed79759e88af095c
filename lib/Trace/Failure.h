#pragma once

#include <mlir/IR/Diagnostics.h>

namespace rushlight::trace {

/// An error with its place. It is thrown to the pass, which emits it.
struct Failure {
  struct Note {
    mlir::Location location;
    std::string message;
  };

  mlir::Location location;
  std::string message;
  std::vector<Note> notes;
  /// Whether the trace stopped at an op that has no rule.
  bool isUnsupportedOp = false;

  void emit() const {
    mlir::InFlightDiagnostic error = mlir::emitError(location, message);
    for (const Note &note : notes)
      error.attachNote(note.location) << note.message;
  }
};

} // namespace rushlight::trace
