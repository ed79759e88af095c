/// The outputs of a program other than machine code. These read its source, take from a `.rush`
/// file what the options leave out, and throw Error as `compileProgram` does.
#pragma once

#include "rushlight/Driver/Compile.h"
#include "rushlight/Export/Options.h"

namespace rushlight {

/// Is told which weights an export needs. Gives a source of them if they go into its text.
using WeightHandler = std::function<WeightSource(const std::vector<WeightSpec> &)>;

/// The text of the program in the backend contract, or in Linalg.
std::string exportProgram(const ProgramFile &program, const CompileOptions &options,
                          const exporter::ExportOptions &exportOptions,
                          const WeightHandler &handleWeights = {});

/// The program's kernels as one module of LLVM IR, or its assembly.
std::string listKernels(const ProgramFile &program, const CompileOptions &options, bool asAssembly);

/// Replaces the data in the program's source with keys, and returns the data.
std::vector<EmbeddedWeight> externalizeLiterals(ProgramFile &program,
                                                const CompileOptions &options);

} // namespace rushlight
