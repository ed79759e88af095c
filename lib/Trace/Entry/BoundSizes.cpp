/// Reads the relations between the sizes of arguments that torch.export records.
#include "Affine.h"
#include "Arguments.h"

#include "rushlight/Torch/IREEDialects.h"

#include <llvm/ADT/StringExtras.h>

#include <unordered_set>

namespace rushlight::trace {

mlir::BlockArgument findArgument(mlir::Value value) {
  while (Operation *op = value.getDefiningOp()) {
    if (!mlir::isa<torch::CopyToValueTensorOp, torch::TensorStaticInfoCastOp,
                   iree::FromBuiltinTensorOp>(op))
      return {};
    value = op->getOperand(0);
  }
  return mlir::cast<mlir::BlockArgument>(value);
}

/// Whether the compiler numbers its own symbols in this way, as `u0`, `p1` and `in2`.
static bool isReserved(llvm::StringRef name) {
  llvm::StringRef stem = name.rtrim("0123456789");
  return name.starts_with("s_") ||
         (stem != name && stem != "s" && (stem.size() <= 1 || stem == "in"));
}

/// Keeps a name such as `s0` or `batch`, and spells any other so that it can be told from ours.
static std::string getSymbolName(llvm::StringRef declared) {
  auto isWordLetter = [](char letter) { return llvm::isAlnum(letter) || letter == '_'; };
  if (!declared.empty() && !llvm::isDigit(declared.front()) &&
      llvm::all_of(declared, isWordLetter) && !isReserved(declared))
    return declared.str();
  std::string name = "s_";
  for (char letter : declared)
    name += llvm::isAlnum(letter) ? std::string(1, letter) : "_" + llvm::toHex(uint8_t(letter));
  return name;
}

static SymInt makeSymbol(torch::SymbolicIntOp op) {
  int64_t least = std::max<int64_t>(op.getMinVal(), 0), most = std::min(op.getMaxVal(), maxSize);
  if (least > most)
    throw Failure{op.getLoc(), format("symbolic_int: no size lies between {} and {}",
                                      op.getMinVal(), op.getMaxVal())};
  return SymInt::symbol(getSymbolName(op.getSymbolName()), least, most);
}

/// Empty if an operand is not a declared symbol.
static std::vector<std::optional<SymInt>> readSizes(torch::BindSymbolicShapeOp op) {
  Shape symbols;
  for (mlir::Value operand : op.getShapeSymbols()) {
    auto symbol = operand.getDefiningOp<torch::SymbolicIntOp>();
    if (!symbol)
      return {};
    symbols.push_back(makeSymbol(symbol));
  }
  std::vector<std::optional<SymInt>> sizes;
  for (mlir::AffineExpr expression : op.getShapeExpressions().getResults())
    sizes.emplace_back(evaluateAffine(expression, {}, symbols));
  return sizes;
}

static bool isUnknownSize(mlir::Type type, size_t axis) {
  if (auto tensor = mlir::dyn_cast<mlir::RankedTensorType>(type))
    return int64_t(axis) < tensor.getRank() && tensor.isDynamicDim(axis);
  auto tensor = mlir::dyn_cast<torch::TensorType>(type);
  return tensor && tensor.getSizes() && axis < tensor.getSizes()->size() &&
         (*tensor.getSizes())[axis] == torch::TensorType::unknownSize;
}

std::map<unsigned, std::vector<std::optional<SymInt>>> findBoundSizes(FuncOp function) {
  std::map<unsigned, std::vector<std::optional<SymInt>>> bound;
  std::unordered_set<SymInt> solvable;
  for (auto op : function.front().getOps<torch::BindSymbolicShapeOp>()) {
    mlir::BlockArgument argument = findArgument(op.getOperand());
    if (!argument || bound.contains(argument.getArgNumber()))
      continue;
    std::vector<std::optional<SymInt>> &sizes = bound[argument.getArgNumber()];
    sizes = readSizes(op);
    // A call can solve for a symbol if some `?` of an argument is linear in that symbol alone.
    for (auto [axis, size] : llvm::enumerate(sizes))
      if (Shape symbols = size->getSymbols(); isUnknownSize(argument.getType(), axis) &&
                                              symbols.size() == 1 && getSlope(*size, symbols[0]))
        solvable.insert(symbols[0]);
  }
  // A size whose symbols a call could not work out from its inputs is left as a plain `?`.
  for (auto &sizes : llvm::make_second_range(bound))
    for (std::optional<SymInt> &size : sizes)
      if (size->getRange().max < 0 ||
          !llvm::all_of(
              size->getSymbols(), [&](SymInt symbol) { return solvable.contains(symbol); }))
        size.reset();
  return bound;
}

} // namespace rushlight::trace
