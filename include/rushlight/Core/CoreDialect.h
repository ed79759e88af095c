#pragma once

#include "rushlight/Support/Primitives.h"
#include "rushlight/Support/SymInt.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace rushlight::core {

/// The templates that a kernel's bodies can fill.
enum class KernelForm {
  /// One body, run at every point. It may accumulate over the inner axes.
  Loop,
  /// Parallel axes [batch..., m, n] and inner axis [k]. Three bodies: the elements of the left and
  /// right operands, and what becomes of each product. With a `panelWidth`, the right operand is
  /// already packed, and its body is one load from the start of its batch.
  Matmul,
  /// Parallel axes [batch..., n] and inner axis [k]. One body, whose elements are written to the
  /// last pointer in panels of `panelWidth`.
  Pack,
  /// Two matmuls with a loop over each row between them. Parallel axes [batch..., m, n] and inner
  /// axes [keys, depth]. Five bodies: the first matmul's operands, over (m, depth) and (depth,
  /// keys); the loop, which turns its products into the second's left operand; the second's right
  /// operand, over (keys, n); and what becomes of each of the second's products.
  Attention,
};
llvm::StringRef getName(KernelForm form);

/// Attributes of a traced function. Its arguments and results are all tensors.
///
/// On an argument that is a Python int, float or bool, which travels as a tensor of rank 0.
constexpr llvm::StringLiteral scalarAttrName = "core.scalar";
/// On an int or bool argument: the SizeAttr of the symbol that stands for its value.
constexpr llvm::StringLiteral valueAttrName = "core.value";
/// On an argument that only keeps the place of a None.
constexpr llvm::StringLiteral noneAttrName = "core.none";
/// On an argument or a weight that is placed on a device: the device's name.
constexpr llvm::StringLiteral deviceAttrName = "core.device";
/// On the function: "tensor", "scalar" or "none" for each flattened result. Nones are not returned.
constexpr llvm::StringLiteral resultKindsAttrName = "core.results";

/// Runs once, when the program is loaded. No Python function can have this name.
constexpr llvm::StringLiteral loadFunctionName = "<load>";

} // namespace rushlight::core

#include "rushlight/Core/CoreDialect.h.inc"
#define GET_TYPEDEF_CLASSES
#include "rushlight/Core/CoreTypes.h.inc"
#define GET_ATTRDEF_CLASSES
#include "rushlight/Core/CoreAttrs.h.inc"
#define GET_OP_CLASSES
#include "rushlight/Core/CoreOps.h.inc"

namespace rushlight::core {

inline TensorType getTensorType(mlir::Value value) {
  return mlir::cast<TensorType>(value.getType());
}

} // namespace rushlight::core
