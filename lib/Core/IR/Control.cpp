#include "rushlight/Core/Control.h"

#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::LogicalResult;
using mlir::Operation;
using mlir::func::FuncOp;

/// On the `return` of a body.
static constexpr llvm::StringLiteral integersAttrName = "core.integers";

llvm::SmallVector<FuncOp, 2> core::getBodies(Operation *op) {
  auto find = [&](mlir::FlatSymbolRefAttr name) {
    return mlir::SymbolTable::lookupNearestSymbolFrom<FuncOp>(op, name);
  };
  if (auto branch = mlir::dyn_cast<BranchOp>(op))
    return {find(branch.getIfTrueAttr()), find(branch.getIfFalseAttr())};
  if (auto loop = mlir::dyn_cast<LoopOp>(op))
    return {find(loop.getBodyAttr())};
  return {};
}

llvm::ArrayRef<SymInt> core::getIntegers(FuncOp body) {
  auto integers = body.front().back().getAttrOfType<SizesAttr>(integersAttrName);
  return integers ? integers.getValue() : llvm::ArrayRef<SymInt>();
}

void core::setIntegers(FuncOp body, llvm::ArrayRef<SymInt> integers) {
  body.front().back().setAttr(integersAttrName, SizesAttr::get(body.getContext(), integers));
}

Shape core::getDefinedSymbols(Operation *op) {
  if (auto read = mlir::dyn_cast<ReadOp>(op))
    return {read.getSymbol()};
  if (auto branch = mlir::dyn_cast<BranchOp>(op))
    return branch.getSymbols();
  if (auto loop = mlir::dyn_cast<LoopOp>(op))
    return loop.getSymbols();
  return {};
}

SymInt core::makeDefinedSymbol(size_t number, Range range) {
  return SymInt::symbol(format("u{}", number), range.min, range.max);
}

bool core::usesDefinedSymbol(SymInt value, size_t first) {
  return llvm::any_of(value.getSymbols(), [&](SymInt symbol) {
    llvm::StringRef name = symbol.getName();
    size_t number = 0;
    return name.consume_front("u") && !name.getAsInteger(10, number) && number >= first;
  });
}

void core::forEachExpression(Operation *op, llvm::function_ref<void(SymInt)> visit) {
  for (mlir::Value result : op->getResults())
    llvm::for_each(getTensorType(result).getSizes(), visit);
  for (mlir::NamedAttribute named : op->getAttrDictionary()) {
    mlir::Attribute attribute = named.getValue();
    if (auto message = mlir::dyn_cast<MessageAttr>(attribute))
      attribute = message.getValues();
    if (auto sizes = mlir::dyn_cast<SizesAttr>(attribute))
      llvm::for_each(sizes.getValue(), visit);
    else if (auto size = mlir::dyn_cast<SizeAttr>(attribute))
      visit(size.getValue());
  }
}

LogicalResult ReadOp::verify() {
  TensorType type = getInput().getType();
  if (type.getRank() == 0 && type.getDType() == DType::I64 && getSymbol().isSymbol())
    return mlir::success();
  return emitOpError("expects a symbol, and an i64 of rank 0");
}

/// Sizes are spelled in other symbols on each side of a call.
static bool areAlike(mlir::TypeRange lhs, mlir::TypeRange rhs) {
  return llvm::equal(lhs, rhs, [](mlir::Type first, mlir::Type second) {
    auto left = mlir::dyn_cast<TensorType>(first), right = mlir::dyn_cast<TensorType>(second);
    return left && right && left.getDType() == right.getDType() &&
           left.getRank() == right.getRank();
  });
}

static LogicalResult verifyBodies(Operation *op) {
  Shape symbols = getDefinedSymbols(op);
  for (FuncOp body : getBodies(op))
    if (!body || !isBody(body) || body.isExternal() ||
        !areAlike(body.getArgumentTypes(), op->getOperandTypes()) ||
        !areAlike(body.getResultTypes(), op->getResultTypes()) ||
        getIntegers(body).size() != symbols.size() ||
        !llvm::all_of(symbols, std::mem_fn(&SymInt::isSymbol)))
      return op->emitOpError("expects private functions that fit its inputs, results and symbols");
  return mlir::success();
}

LogicalResult BranchOp::verifySymbolUses(mlir::SymbolTableCollection &) {
  return verifyBodies(*this);
}

LogicalResult LoopOp::verifySymbolUses(mlir::SymbolTableCollection &) {
  if (getInitial().size() != getSymbols().size() ||
      !areAlike(getInputs().take_front(getNumResults()).getTypes(), getResultTypes()))
    return emitOpError("expects a first value for each symbol and each result");
  return verifyBodies(*this);
}
