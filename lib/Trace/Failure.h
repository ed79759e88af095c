#pragma once

#include "rushlight/Support/Error.h"

#include <mlir/IR/Diagnostics.h>

namespace rushlight::trace {

/// Something that the program may do and the trace cannot. Any other error in a branch that is
/// decided at run time is the program's own, and is raised only if that branch is taken.
class LimitError : public Error {
public:
  using Error::Error;
};

template <typename... Values>
[[noreturn]] void failAtLimit(fmt::format_string<const Values &...> pattern,
                              const Values &...values) {
  throw LimitError(format(pattern, values...));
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
  /// Whether the trace stopped at an op that has no rule.
  bool isUnsupportedOp = false;
  /// Whether it comes from a LimitError.
  bool isLimit = false;

  void emit() const {
    mlir::InFlightDiagnostic error = mlir::emitError(location, message);
    for (const Note &note : notes)
      error.attachNote(note.location) << note.message;
  }
};

} // namespace rushlight::trace
