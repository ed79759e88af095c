#pragma once

#include "rushlight/Core/ErrorKinds.h"

namespace rushlight::trace {

/// For something that the program may do and the trace cannot. Any other error in a branch that is
/// decided at run time is the program's own, and is raised only if that branch is taken.
template <typename... Values>
[[noreturn]] void failAtLimit(fmt::format_string<const Values &...> pattern,
                              const Values &...values) {
  fail(ErrorKind::Unsupported, pattern, values...);
}

/// An error with its place. It is thrown to the pass, which emits it.
struct Failure {
  struct Note {
    mlir::Location location;
    std::string message;
  };

  mlir::Location location;
  std::string message;
  std::vector<Note> notes;
  ErrorKind kind = ErrorKind::Other;
  /// Whether the trace stopped at an op that has no rule.
  bool isUnsupportedOp = false;

  /// Whether the program is to blame, and not a limit or a bug of Rushlight.
  bool isProgramsOwn() const {
    return kind != ErrorKind::Unsupported && kind != ErrorKind::Internal;
  }

  void emit() const {
    mlir::InFlightDiagnostic error = emitError(location, kind, message);
    for (const Note &note : notes)
      error.attachNote(note.location) << note.message;
  }
};

} // namespace rushlight::trace
