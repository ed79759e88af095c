#pragma once

#include "rushlight/Driver/Compile.h"
#include "rushlight/Driver/CompilerThreads.h"
#include "rushlight/Driver/Pipeline.h"
#include "rushlight/Support/Diagnostic.h"
#include "rushlight/Support/FloatMode.h"
#include "rushlight/Support/Forks.h"
#include "rushlight/Torch/Reader.h"

namespace rushlight {

/// `mergeOptions`, with the types of weights that the file was built for.
CompileOptions completeOptions(const BuildOptions &saved, const CompileOptions &wanted);

TraceOptions getTraceOptions(const CompileOptions &options);

/// The MLIR context of one program. Its steps throw DiagnosticError.
class Compilation {
public:
  explicit Compilation(const CompileOptions &options);

  mlir::OwningOpRef<mlir::ModuleOp> read(const Source &source, torch::ReadOptions readOptions);
  void advance(mlir::ModuleOp module, const PipelineOptions &pipeline, Phase from, Phase to);
  /// Throws if a step has failed, or the compilation is cancelled.
  void proceedIf(bool hasSucceeded);

  /// `ids` for an argument that the text calls `%ids`; empty if it has no name.
  std::string readName(mlir::BlockArgument argument);

private:
  void handle(mlir::Diagnostic &diagnostic);

  const CompileOptions &options;
  ForkDelay forkDelay;
  /// Constants are folded on this thread and on those that it starts, and outlast it in the code.
  DefaultFloatMode floatMode;
  CompilerThreads threads;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  llvm::SourceMgr sources;
  /// Those of the current step, and the kind of the first, unless one shows a bug in Rushlight.
  std::vector<Diagnostic> errors;
  ErrorKind errorKind = ErrorKind::Other;
  mlir::ScopedDiagnosticHandler handler;
};

} // namespace rushlight
