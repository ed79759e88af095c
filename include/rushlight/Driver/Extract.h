#pragma once

#include "rushlight/Driver/Compile.h"

namespace rushlight {

struct ExtractedProgram {
  std::string text;
  /// What its user should know.
  std::vector<std::string> notes;
};

/// The small program that returns the values of `options.returns`. Throws Error.
ExtractedProgram extractProgram(const ProgramFile &program, const CompileOptions &options);

} // namespace rushlight
