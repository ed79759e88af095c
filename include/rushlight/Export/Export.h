/// From a program as it was read to one that other compilers take. docs/exporting.md describes the
/// outputs.
#pragma once

#include "rushlight/Export/Options.h"
#include "rushlight/Formats/ProgramFile.h"
#include "rushlight/Trace/Trace.h"

#include "mlir/IR/BuiltinOps.h"
#include "mlir/Pass/PassManager.h"

namespace rushlight::exporter {

/// In:  A module from `torch::readProgram`.
/// Out: Simplified primitives on one device, among which are the ops that stay whole.
void buildTracePipeline(mlir::OpPassManager &passes, TraceOptions trace,
                        const ExportOptions &options);

/// In:    The output of the trace pipeline.
/// Out:   One public function for each entry, in the dialect that the options name.
/// Fails: At a state or an op that the dialect cannot hold.
void buildLoweringPipeline(mlir::OpPassManager &passes, const ExportOptions &options);

/// Between the two pipelines: the weights that the module needs.
std::vector<WeightSpec> listWeights(mlir::ModuleOp module);
/// Between the two pipelines: turns each weight into a literal that is named by its key.
void embedWeights(mlir::ModuleOp module, const WeightSource &source);

/// In a module from `torch::readProgram`, gives each literal with more than one value a key in
/// place of its data, which this returns.
std::vector<EmbeddedWeight> externalizeLiterals(mlir::ModuleOp module);

/// Gives the ATen ops of a module from `torch::readProgram` the names and operands of today.
std::unique_ptr<mlir::Pass> createModernizePass();

/// Makes torch-mlir's pipelines flags of rushlight-opt.
void registerPipelines();

} // namespace rushlight::exporter
