/// Evaluates `torch.operator "onnx.*"` with the definitions in lib/Ops/Onnx.
#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

/// Whether the op is a node of an ONNX graph.
bool isOnnxNode(Operation *op);
/// Such as `onnx.Gemm` or `onnx.com.microsoft.Attention`.
std::string getOnnxName(Operation *node);
bool isOnnxDefined(Operation *node);
/// The name that the model gives the node, or else nothing.
llvm::StringRef getNodeName(Operation *node);

/// ONNX gives no bounds for sizes, and those that may be 0 make all that follows from them
/// complicated. A node throws this if it fails whenever these sizes of inputs are 0, so that the
/// trace starts again with 1 for their least value.
struct PositiveSizesFound {
  Shape symbols;
};

/// Finds the rule of one of TorchScript's ops.
using ScriptRuleFinder = std::function<const Rule &(llvm::StringRef name)>;
Values evaluateOnnxNode(Interpreter &interpreter, Operation *node,
                        const ScriptRuleFinder &findRule);

/// For an input of an ONNX graph whose element type no DType stands for, the dtype that it is
/// passed in; see `ops::onnx::HeldType`.
std::optional<DType> findCarrier(mlir::BlockArgument input, mlir::Type elementType);
/// What the graph gets for such an input.
Tensor holdInput(CoreGraph &graph, const Tensor &carriers, mlir::Type elementType);

} // namespace rushlight::trace
