/// Results go to standard output, and all else to standard error.
#pragma once

#include "rushlight/Support/Error.h"

namespace rushlight::tool {

enum ExitStatus { Success = 0, Fault = 1, WrongUsage = 2 };

/// A mistake in the command line, as opposed to one in the program or its data.
class UsageError : public Error {
public:
  using Error::Error;
};

template <typename... Values>
[[noreturn]] void failUsage(fmt::format_string<const Values &...> pattern,
                            const Values &...values) {
  throw UsageError(format(pattern, values...));
}

/// Throws Error if standard output is full or closed.
void printResult(std::string_view text);
/// Under mpirun only rank 0 prints a note, unless it `isOwn`: one that others may not have.
void printNote(std::string_view message, bool isOwn = false);
void setConsoleRank(int rank);

/// Whole lines that are labelled as an error, as the compiler's diagnostics already are.
std::string asDiagnostic(std::string_view message);

} // namespace rushlight::tool
