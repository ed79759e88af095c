/// Errors that point at places in a program.
#pragma once

#include "rushlight/Support/Error.h"

namespace rushlight {

/// One of the compiler's errors.
struct Diagnostic {
  /// Empty and 0 where they are not known.
  std::string file;
  unsigned line = 0;
  /// The cause alone.
  std::string message;
  /// Whole lines for people: the place and the cause, then the line that it is about and any notes.
  std::string text;
};

/// An error whose message needs no label, as it has the form `file:line:column: error: cause`.
class DiagnosticError : public Error {
public:
  DiagnosticError(ErrorKind kind, const std::string &text, std::vector<Diagnostic> diagnostics = {})
      : Error(kind, text), diagnostics(std::move(diagnostics)) {}

  /// Empty unless the error is the compiler's.
  std::vector<Diagnostic> diagnostics;
};

/// Changes the message of an error that is about to be thrown on, and keeps all else that it holds.
inline void reword(Error &error, const std::string &message) { error = Error(error.kind, message); }

} // namespace rushlight
