/// Results go to standard output, and all else to standard error.
#pragma once

#include "rushlight/Support/Error.h"

namespace rushlight::tool {

enum ExitStatus { Success = 0, Fault = 1, WrongUsage = 2 };

/// Throws Error if standard output is full or closed.
void printResult(std::string_view text);
/// Under mpirun only rank 0 prints a note, unless it `isOwn`: one that others may not have.
void printNote(std::string_view message, bool isOwn = false);
void setConsoleRank(int rank);

/// What goes before the message of an error. It is empty for diagnostics, which label themselves.
std::string_view getLabel(const std::exception &error);

} // namespace rushlight::tool
