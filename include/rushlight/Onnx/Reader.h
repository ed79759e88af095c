#pragma once

#include "rushlight/Formats/ProgramFile.h"

#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/OwningOpRef.h>

namespace rushlight::onnx {

/// Writes an ONNX model in the Torch dialect, as torch-mlir's importer does.
/// In:    A source that `openModel` has left. Sizes of one name become one symbol, unless they
///        differ in `inputTypes`.
/// Out:   One function with a `torch.operator "onnx.*"` for each node, in an order that runs, and
///        with local functions inlined. Nodes and inputs are located at `"their name"("file":0:0)`.
///        An op has `torch.onnx_meta.domain` unless that is the default, and
///        `torch.onnx_meta.version` if its local function imports another opset than the model.
///        `torch.onnx_meta.graphs` names its regions.
///        With `keepResultNames`, `torch::getResultName` gives `%` and a value's name in the model.
/// Fails: With an MLIR diagnostic and a null result.
mlir::OwningOpRef<mlir::ModuleOp> readModel(const Source &source, mlir::MLIRContext &context,
                                            bool keepResultNames = false,
                                            const std::map<int, HostType> &inputTypes = {});

/// Gives the module's constants their data, where `weights` has it, so that its text stands alone.
/// Throws Error.
void embedWeights(mlir::ModuleOp module, const std::vector<EmbeddedWeight> &weights);

/// Empty unless `readModel` has made the argument.
llvm::StringRef getInputName(mlir::BlockArgument argument);

} // namespace rushlight::onnx
