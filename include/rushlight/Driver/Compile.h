#pragma once

#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Support/Printable.h"

#include <atomic>
#include <cstdio>

namespace rushlight {

struct Instruments;

/// Writes whole lines to standard error.
inline void printRemark(const std::string &lines) {
  std::fputs(makeLinesPrintable(lines).c_str(), stderr);
}

struct CompileOptions : BuildOptions {
  /// The type of a weight that the program declares none for, if a weight file has it.
  std::function<std::optional<HostType>(const std::string &key)> findWeightType;
  /// Whether naming no function means all public ones, and not only the default. Of a TorchScript
  /// module it is still `forward`.
  bool takesAllPublicFunctions = false;
  /// Whether it is an error that this machine cannot run the code.
  bool runsHere = true;
  bool usesCache = true;
  /// How many threads may compile, or 0 for `getDefaultThreadCount()`.
  int threads = 0;
  /// Another thread may set it to make the compiler give up after its current phase.
  const std::atomic<bool> *isCancelled = nullptr;
  Instruments *instruments = nullptr;
  /// Is told what the user should know about how the file was read.
  std::function<void(const std::string &lines)> remark = printRemark;
};

/// Sets `program.compiled`, and in `program.options` the functions that it holds. The code of a
/// `.rush` file is kept unless the options ask for other code; what they leave out is taken from
/// the file. Throws Error, which for a fault in the program is a DiagnosticError.
void compileProgram(ProgramFile &program, const CompileOptions &options);

/// Whether an op, such as `aten.add.Tensor`, has a definition.
bool isOpDefined(const std::string &name);

} // namespace rushlight
