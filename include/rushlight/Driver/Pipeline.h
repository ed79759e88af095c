#pragma once

#include "rushlight/Codegen/Backend.h"
#include "rushlight/Support/Placement.h"
#include "rushlight/Trace/Trace.h"

#include "mlir/Pass/PassManager.h"

namespace rushlight {

struct BuildOptions;

/// The stages of a program, each named for what it is made of by then.
enum class Phase { Torch, Core, Optimized, Kernels, Plan, Loops, LLVM };

struct PipelineOptions {
  TraceOptions trace;
  std::shared_ptr<const codegen::Backend> backend;
  /// False turns off fusion and rewriting.
  bool optimize = true;
  /// Whether matmuls with quantised weights may round their other operand to int8.
  bool roundsActivations = false;
  Placement placement;
};

/// Throws Error if the options name no device that is known.
std::shared_ptr<const codegen::Backend> chooseBackend(const BuildOptions &options);

/// Adds the passes that take a module from one phase to a later one.
void buildPipeline(mlir::OpPassManager &passes, const PipelineOptions &options, Phase from,
                   Phase to);

/// Makes each pass, and `--rushlight-pipeline`, a flag of rushlight-opt.
void registerPasses();

/// The dialects of every phase.
void registerDialects(mlir::DialectRegistry &registry);

} // namespace rushlight
