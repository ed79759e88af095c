#include "rushlight/Torch/TorchDialect.h"

#include <mlir/IR/Builders.h>

using mlir::LogicalResult;
using mlir::OpAsmParser;
using mlir::OpAsmPrinter;
using mlir::Operation;
using mlir::ParseResult;
using mlir::Type;

namespace rushlight::torch {

//===--- The syntax that all unregistered ops share -------------------------------------------===//

static ParseResult parseDefaultOp(OpAsmParser &parser, mlir::OperationState &state) {
  llvm::SmallVector<OpAsmParser::UnresolvedOperand> operands;
  if (parser.parseOperandList(operands) || parser.parseOptionalAttrDict(state.attributes) ||
      parser.parseColon())
    return mlir::failure();
  if (operands.empty()) {
    (void)parser.parseOptionalArrow();
    return parser.parseTypeList(state.types);
  }
  llvm::SmallVector<Type> operandTypes;
  if (parser.parseTypeList(operandTypes) ||
      parser.resolveOperands(operands, operandTypes, parser.getNameLoc(), state.operands))
    return mlir::failure();
  return failed(parser.parseOptionalArrow()) ? mlir::success() : parser.parseTypeList(state.types);
}

static void printDefaultOp(Operation *op, OpAsmPrinter &printer) {
  bool hasOperands = op->getNumOperands() > 0;
  if (hasOperands)
    printer << ' ' << op->getOperands();
  printer.printOptionalAttrDict(op->getAttrs());
  printer << " :";
  if (hasOperands)
    printer << ' ' << op->getOperandTypes();
  if (op->getNumResults() == 0)
    return;
  if (hasOperands || op->getName().getStringRef() == "torch.prim.TupleConstruct")
    printer << " ->";
  printer << ' ' << op->getResultTypes();
}

std::optional<mlir::Dialect::ParseOpHook>
TorchDialect::getParseOperationHook(llvm::StringRef) const {
  return ParseOpHook(parseDefaultOp);
}

llvm::unique_function<void(Operation *, OpAsmPrinter &)>
TorchDialect::getOperationPrinter(Operation *op) const {
  if (op->isRegistered() || op->getNumRegions() > 0 || op->getNumSuccessors() > 0 ||
      op->getPropertiesAsAttribute() || op->getNumOperands() + op->getNumResults() == 0)
    return nullptr;
  return printDefaultOp;
}

//===--- Pieces of the declared ops' syntax ---------------------------------------------------===//

static std::string suggestConstantName(Operation *op) {
  if (auto integer = mlir::dyn_cast<ConstantIntOp>(op))
    return "int" + std::to_string(integer.getValue());
  if (auto boolean = mlir::dyn_cast<ConstantBoolOp>(op))
    return boolean.getValue() ? "true" : "false";
  return op->getName().getStringRef().rsplit('.').second.str();
}

static ParseResult parseArrowTypes(OpAsmParser &parser, llvm::SmallVectorImpl<Type> &types) {
  return parser.parseOptionalArrowTypeList(types);
}

static void printArrowTypes(OpAsmPrinter &printer, Operation *, mlir::TypeRange types) {
  printer << "-> (" << types << ')';
}

/// The op stores keys and values as one list, so only its parser can see that they do not pair up.
static ParseResult parseEqualCounts(OpAsmParser &parser,
                                    llvm::ArrayRef<OpAsmParser::UnresolvedOperand> keys,
                                    llvm::ArrayRef<OpAsmParser::UnresolvedOperand> values) {
  if (keys.size() != values.size())
    return parser.emitError(parser.getNameLoc(), "needs one value for each key");
  return mlir::success();
}

static void printEqualCounts(OpAsmPrinter &, Operation *, mlir::ValueRange, mlir::ValueRange) {}

static ParseResult parseInlineMap(OpAsmParser &parser, mlir::AffineMapAttr &map) {
  return parser.parseAttribute(map);
}

static void printInlineMap(OpAsmPrinter &printer, Operation *, mlir::AffineMapAttr map) {
  printer.getStream() << "affine_map<" << map.getValue() << '>';
}

static ParseResult parseSlotValues(OpAsmParser &parser, mlir::ArrayAttr &slots,
                                   llvm::SmallVectorImpl<OpAsmParser::UnresolvedOperand> &values,
                                   llvm::SmallVectorImpl<Type> &types) {
  if (parser.parseLSquare())
    return mlir::failure();
  llvm::SmallVector<mlir::Attribute> symbols;
  while (failed(parser.parseOptionalRSquare())) {
    mlir::StringAttr name;
    if (parser.parseSymbolName(name) || parser.parseLParen() ||
        parser.parseOperand(values.emplace_back()) || parser.parseColonType(types.emplace_back()) ||
        parser.parseRParen())
      return mlir::failure();
    symbols.push_back(mlir::FlatSymbolRefAttr::get(name));
  }
  slots = parser.getBuilder().getArrayAttr(symbols);
  return mlir::success();
}

static void printSlotValues(OpAsmPrinter &printer, Operation *, mlir::ArrayAttr slots,
                            mlir::OperandRange values, mlir::TypeRange) {
  printer << '[';
  for (auto [slot, value] : llvm::zip(slots, values)) {
    printer.printNewline();
    printer << "  " << slot << '(' << value << " : " << value.getType() << ')';
  }
  printer.printNewline();
  printer << ']';
}

//===--- Verifiers, which count values and leave their types alone ----------------------------===//

template <typename Terminator>
static LogicalResult verifyRegion(mlir::Region &region, size_t argumentCount,
                                  std::optional<size_t> yieldCount) {
  Operation *op = region.getParentOp();
  mlir::Block &block = region.front();
  if (block.getNumArguments() != argumentCount)
    return op->emitOpError() << "needs a block with " << argumentCount << " arguments, not "
                             << block.getNumArguments();
  if (block.empty() || !mlir::isa<Terminator>(block.back()))
    return op->emitOpError() << "has a region that does not end in '"
                             << Terminator::getOperationName() << "'";
  if (yieldCount && block.back().getNumOperands() != *yieldCount)
    return block.back().emitOpError()
           << "needs " << *yieldCount << " operands, not " << block.back().getNumOperands();
  return mlir::success();
}

LogicalResult PrimIfOp::verify() {
  for (mlir::Region &region : (*this)->getRegions())
    if (failed(verifyRegion<PrimIfYieldOp>(region, 0, getNumResults())))
      return mlir::failure();
  return mlir::success();
}

LogicalResult PrimLoopOp::verify() {
  size_t carried = getIterArgsInit().size();
  if (getNumResults() != carried)
    return emitOpError() << "carries " << carried << " values but has " << getNumResults()
                         << " results";
  return verifyRegion<PrimLoopConditionOp>(getRegion(), carried + 1, carried + 1);
}

LogicalResult ShapeCalculateOp::verify() {
  return verifyRegion<ShapeCalculateYieldOp>(getBody(), 0, getNumResults());
}

LogicalResult DtypeCalculateOp::verify() {
  return verifyRegion<DtypeCalculateYieldOp>(getBody(), 0, getNumResults());
}

LogicalResult GlobalSlotModuleInitializerOp::verify() {
  return verifyRegion<InitializeGlobalSlotsOp>(getInitializer(), 0, std::nullopt);
}

LogicalResult InitializeGlobalSlotsOp::verify() {
  if (getSlotSymNames().size() != getNumOperands())
    return emitOpError("needs one value for each slot");
  return mlir::success();
}

LogicalResult PrimDictConstructOp::verify() {
  if (getNumOperands() % 2 != 0)
    return emitOpError("needs one value for each key");
  return mlir::success();
}

LogicalResult BindSymbolicShapeOp::verify() {
  mlir::AffineMap map = getShapeExpressions();
  if (map.getNumDims() != 0 || map.getNumSymbols() != getShapeSymbols().size())
    return emitOpError() << "needs a map with no dimensions and " << getShapeSymbols().size()
                         << " symbols";
  return mlir::success();
}

NnModuleOp findRootObject(mlir::ModuleOp module) {
  // An object is defined before the slot that holds it, so the outermost one comes last.
  NnModuleOp root;
  for (NnModuleOp object : module.getOps<NnModuleOp>())
    root = object;
  return root;
}

} // namespace rushlight::torch

#include "rushlight/Torch/TorchDialect.cpp.inc"

#define GET_OP_CLASSES
#include "rushlight/Torch/TorchOps.cpp.inc"

void rushlight::torch::TorchDialect::initialize() {
  registerTypes();
  addOperations<
#define GET_OP_LIST
#include "rushlight/Torch/TorchOps.cpp.inc"
      >();
  allowUnknownOperations();
}
