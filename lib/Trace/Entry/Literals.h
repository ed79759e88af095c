#pragma once

#include "CoreGraph.h"
#include "Values.h"

#include "rushlight/Runtime/HostTensor.h"

namespace rushlight::trace {

class Interpreter;

/// Whether the op declares bytes, and no Torch type says which sign they have.
bool isSignless(mlir::Operation *op, mlir::Type elementType);

/// Turns the data that is in a program into primitives.
class Literals {
public:
  /// A new tensor with the elements of `data`.
  Tensor materialize(CoreGraph &graph, mlir::ElementsAttr data, const HostType &type);

private:
  mlir::ElementsAttr getBytes(mlir::ElementsAttr data, llvm::ArrayRef<char> raw);

  llvm::DenseMap<mlir::Attribute, mlir::ElementsAttr> converted;
};

/// The DType of an element or a builtin scalar; `index` is i64. Throws Error if there is none.
DType convertDType(mlir::Type type);

/// The tensor that a literal, constant or global stands for: a weight if the reader gave the op a
/// key, else `data`.
Tensor evaluateLiteral(Interpreter &interpreter, Operation *op, mlir::Attribute data,
                       mlir::Type type);

/// The name of the device in an IREE affinity; null for a null attribute.
mlir::StringAttr getDeviceName(mlir::Attribute affinity);

/// The attribute that places an argument or a global on a device.
constexpr llvm::StringLiteral affinityAttrName = "iree.abi.affinity";

} // namespace rushlight::trace
