/// What other readers, and code that rewrites a module, need to keep it as `readProgram` gives it.
#pragma once

#include <mlir/IR/Operation.h>

namespace rushlight::torch {

/// The data of an `onnx.Constant`.
inline constexpr llvm::StringLiteral onnxValueAttrName = "torch.onnx.value";

/// ONNX gives sizes, axes and scales as tensors, whose values the compiler must know. So a constant
/// of up to so many elements is never made a weight.
inline constexpr int64_t maxKnownOnnxElements = 1024;

/// The attribute that `getPayload` reads.
llvm::StringRef getPayloadName(mlir::Operation *op);

/// Records what `getResultName` gives.
void setResultNames(mlir::Operation *op, llvm::ArrayRef<std::string> names);

} // namespace rushlight::torch
