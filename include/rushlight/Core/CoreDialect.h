#pragma once

#include "rushlight/Support/BlockFormats.h"
#include "rushlight/Support/Primitives.h"
#include "rushlight/Support/SymInt.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace rushlight {
/// Lets an attribute hold one.
inline llvm::hash_code hash_value(const BlockFormat &format) { // NOLINT(*-identifier-naming)
  return llvm::hash_combine(format.bits, format.size, format.hasOffset);
}
} // namespace rushlight

namespace rushlight::core {

/// The templates that a kernel's bodies can fill.
enum class KernelForm {
  /// One body, run at every point. It may accumulate over the inner axes.
  Loop,
  /// Parallel axes [batch..., m, n] and inner axis [k]. Three bodies: the elements of the left and
  /// right operands, and what becomes of each product. With a `layout`, the right operand is
  /// already packed, and its body is one load from the start of its batch.
  Matmul,
  /// Parallel axes [batch..., n] and inner axis [k]. One body, whose elements are written to the
  /// last pointer in the kernel's `layout`.
  Pack,
  /// Two matmuls with a loop over each row between them. Parallel axes [batch..., m, n] and inner
  /// axes [keys, depth]. Five bodies: the first matmul's operands, over (m, depth) and (depth,
  /// keys); the loop, which turns its products into the second's left operand; the second's right
  /// operand, over (keys, n); and what becomes of each of the second's products.
  Attention,
  /// Parallel axes [batch..., n] and inner axis [k]. One body, which yields the keys of a row. The
  /// indices of the least n are written to the last pointer.
  Sort,
  /// Parallel axes [outer, frequencies, inner] and inner axes [points, length]. Two bodies: the
  /// points, and what becomes of each frequency, which is its product. No body depends on the last
  /// axis, which only gives the length of the transform.
  Fourier,
  /// The parallel axes are those of the result, and the inner ones those of each operand in turn. A
  /// body for each operand yields its elements, over its own axes, and a last one says what becomes
  /// of each element of the result. See `ConvolutionKernel`.
  Convolution,
};
llvm::StringRef getName(KernelForm form);

/// The variables of loops with these extents, named `<prefix>0`, `<prefix>1` and so on. That of a
/// loop which runs once is the constant 0.
Shape getVariables(llvm::StringRef prefix, llvm::ArrayRef<SymInt> extents);
/// The symbol for index `number` of a load or store.
SymInt getIndexSymbol(size_t number);
/// For a kernel's symbol `pN`, which stands for integer N of the launch: N.
std::optional<size_t> getIntegerNumber(SymInt symbol);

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
/// On an argument, once devices have become ranks: the one rank that holds it.
constexpr llvm::StringLiteral holderAttrName = "core.holder";
/// On the module, from then on: how many devices it named, and how many ranks, if it has several.
constexpr llvm::StringLiteral deviceCountAttrName = "core.devices";
constexpr llvm::StringLiteral rankCountAttrName = "core.ranks";
/// On an argument or a weight: the SizeAttrs of its `Usage`.
constexpr llvm::StringLiteral indexBoundAttrName = "core.index_bound";
constexpr llvm::StringLiteral fanInAttrName = "core.fan_in";
/// On an argument that the call updates, once copies are inserted.
constexpr llvm::StringLiteral writtenAttrName = "core.written";
/// On the function: "tensor", "scalar" or "none" for each flattened result. Nones are not returned.
constexpr llvm::StringLiteral resultKindsAttrName = "core.results";

/// On the function, once its memory is planned: the SizeAttr of its arena's bytes.
constexpr llvm::StringLiteral arenaAttrName = "core.arena";

/// On a guard in a kernel: the number of its message among the launch's faults.
constexpr llvm::StringLiteral faultAttrName = "core.fault";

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

inline DType getDType(mlir::Value value) { return getTensorType(value).getDType(); }

} // namespace rushlight::core
