#pragma once

#include "rushlight/Support/DType.h"

#include <mlir/Bytecode/BytecodeOpInterface.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/IR/BuiltinOps.h>
#include <mlir/IR/Dialect.h>
#include <mlir/IR/OpImplementation.h>
#include <mlir/Interfaces/InferTypeOpInterface.h>

#include "rushlight/Torch/TorchDialect.h.inc"

#define GET_TYPEDEF_CLASSES
#include "rushlight/Torch/TorchTypes.h.inc"

namespace rushlight::torch {

/// Whether `type` is the NamedType `!torch.<kind>`, whatever it contains.
bool hasKind(mlir::Type type, llvm::StringRef kind);

/// The DType for the element type of a Torch or builtin tensor. Signless integers count as signed.
std::optional<DType> getDType(mlir::Type elementType);

/// The element type as Torch tensors spell it: `si64`, `ui8`, `i1`, `complex<f32>`.
mlir::Type getElementType(mlir::MLIRContext *context, DType dtype);

/// Turns `!torch.tensor` into `!torch.vtensor` and back. Other types are returned as they are.
mlir::Type toggleValueSemantics(mlir::Type type);

} // namespace rushlight::torch

#define GET_OP_CLASSES
#include "rushlight/Torch/TorchOps.h.inc"

namespace rushlight::torch {

/// The outermost object of a TorchScript program, or null if the program has no object graph.
NnModuleOp findRootObject(mlir::ModuleOp module);

} // namespace rushlight::torch
