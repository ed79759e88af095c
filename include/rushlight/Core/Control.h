/// Questions about branches and loops, and the symbols that a call defines as it runs.
#pragma once

#include "rushlight/Core/CoreDialect.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace rushlight::core {

/// On an argument of a body, once copies are inserted: its memory is the body's to change or
/// return.
constexpr llvm::StringLiteral ownedAttrName = "core.owned";

/// On an overwrite of a state: the value may differ in size, so it takes the place of the old
/// memory. Each mention of such a state has the sizes of what it holds there.
constexpr llvm::StringLiteral resizesAttrName = "core.resizes";

/// Null is allowed.
inline bool isControl(mlir::Operation *op) { return llvm::isa_and_present<BranchOp, LoopOp>(op); }

/// Whether an op with results must run, in its place, even if they are not used.
inline bool hasEffects(mlir::Operation *op) { return isControl(op) || mlir::isa<ExchangeOp>(op); }

/// Whether a function is the body of a branch or a loop. It comes after its caller in the module.
inline bool isBody(mlir::func::FuncOp function) { return function.isPrivate(); }

/// The functions that a branch or a loop calls; none for another op.
llvm::SmallVector<mlir::func::FuncOp, 2> getBodies(mlir::Operation *op);

/// The values that a body gives to the symbols of its caller.
llvm::ArrayRef<SymInt> getIntegers(mlir::func::FuncOp body);
void setIntegers(mlir::func::FuncOp body, llvm::ArrayRef<SymInt> integers);

/// The symbols that a read, a branch or a loop defines; none for another op.
Shape getDefinedSymbols(mlir::Operation *op);

/// The symbols that ops define are numbered, and named `u0`, `u1` and so on.
SymInt makeDefinedSymbol(size_t number, Range range);
/// Whether `value` depends on such a symbol, numbered `first` or later.
bool usesDefinedSymbol(SymInt value, size_t first = 0);

/// Calls `visit` on each expression in the op's attributes and result types.
void forEachExpression(mlir::Operation *op, llvm::function_ref<void(SymInt)> visit);

} // namespace rushlight::core
