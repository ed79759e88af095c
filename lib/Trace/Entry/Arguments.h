/// The types that a program declares, and the arguments that they give an entry function.
#pragma once

#include "Interpreter.h"

namespace rushlight::trace {

struct Argument {
  /// What the source function receives.
  Value value;
  /// The argument of the traced function; null for `self`.
  mlir::BlockArgument traced;
  mlir::NamedAttrList attributes;
};

/// Adds an argument to `block` for each input of `function`. The symbols in `positiveSizes` get 1
/// for their least value. Throws Error.
std::vector<Argument> declareArguments(Interpreter &interpreter, FuncOp function,
                                       mlir::Block &block, const Shape &positiveSizes);

/// The argument that a value is a copy or a cast of, or null.
mlir::BlockArgument findArgument(mlir::Value value);

/// The sizes that `torch.bind_symbolic_shape` gives the arguments of a function, by number.
std::map<unsigned, std::vector<std::optional<SymInt>>> findBoundSizes(FuncOp function);

/// The object that an entry function of this class is called on.
Value getSelf(Interpreter &interpreter, mlir::Type type);

/// `T` for `!torch.optional<T>`; any other type as it is.
mlir::Type stripOptional(mlir::Type type);

/// Nothing unless `type` is a Torch tensor whose dtype and sizes are all known.
std::optional<HostType> getStaticType(mlir::Type type);

/// The static type that an untyped tensor is cast to, as every one is in a traced program.
std::optional<HostType> findStaticCast(mlir::Value value);

} // namespace rushlight::trace
