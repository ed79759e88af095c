#include "rushlight/Torch/IREEDialects.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/DialectImplementation.h>
#include <mlir/Interfaces/FunctionImplementation.h>

using mlir::Attribute;
using mlir::DialectAsmParser;
using mlir::OpAsmParser;
using mlir::OpAsmPrinter;
using mlir::Operation;
using mlir::ParseResult;
using mlir::Type;
using Operand = OpAsmParser::UnresolvedOperand;

namespace rushlight::iree {

//===--- Attributes ---------------------------------------------------------------------------===//

/// IREE's other attributes guide its own compiler, so their text is kept and never looked at.
static Attribute keepAsText(const mlir::Dialect &dialect, DialectAsmParser &parser, Type type) {
  mlir::Builder &builder = parser.getBuilder();
  return mlir::OpaqueAttr::get(builder.getStringAttr(dialect.getNamespace()),
                               parser.getFullSymbolSpec(), type ? type : builder.getNoneType());
}

static Attribute parseParameter(const mlir::Dialect &dialect, DialectAsmParser &parser, Type type) {
  if (failed(parser.parseOptionalKeyword("parameter.named")))
    return keepAsText(dialect, parser, type);
  std::string scope, key;
  mlir::DictionaryAttr config;
  if (parser.parseLess() || parser.parseString(&key))
    return {};
  if (succeeded(parser.parseOptionalColon())) {
    std::swap(scope, key);
    if (parser.parseColon() || parser.parseString(&key))
      return {};
  }
  if ((succeeded(parser.parseOptionalComma()) && parser.parseAttribute(config)) ||
      parser.parseGreater())
    return {};
  return ParameterAttr::get(parser.getContext(), type ? type : parser.getBuilder().getNoneType(),
                            scope, key, config);
}

Attribute UtilDialect::parseAttribute(DialectAsmParser &parser, Type type) const {
  return keepAsText(*this, parser, type);
}

Attribute StreamDialect::parseAttribute(DialectAsmParser &parser, Type type) const {
  return parseParameter(*this, parser, type);
}

Attribute FlowDialect::parseAttribute(DialectAsmParser &parser, Type type) const {
  return parseParameter(*this, parser, type);
}

void FlowDialect::printAttribute(Attribute attribute, mlir::DialectAsmPrinter &printer) const {
  auto parameter = mlir::cast<ParameterAttr>(attribute);
  printer << "parameter.named<";
  if (!parameter.getScope().empty()) {
    printer.printString(parameter.getScope());
    printer << "::";
  }
  printer.printString(parameter.getKey());
  if (parameter.getConfig())
    printer << ", " << parameter.getConfig();
  printer << '>';
}

Attribute HALDialect::parseAttribute(DialectAsmParser &parser, Type type) const {
  llvm::StringRef kind;
  if (failed(parser.parseOptionalKeyword(&kind, {"device.promise", "device.affinity"})))
    return keepAsText(*this, parser, type);
  mlir::StringAttr name;
  mlir::ArrayAttr queues;
  if (parser.parseLess() || parser.parseSymbolName(name) ||
      (succeeded(parser.parseOptionalComma()) && parser.parseAttribute(queues)) ||
      parser.parseGreater())
    return {};
  return DeviceAttr::get(getContext(), mlir::FlatSymbolRefAttr::get(name));
}

void HALDialect::printAttribute(Attribute attribute, mlir::DialectAsmPrinter &printer) const {
  printer << "device.promise<" << mlir::cast<DeviceAttr>(attribute).getDevice() << '>';
}

//===--- Globals and functions ----------------------------------------------------------------===//

static ParseResult parseVisibility(OpAsmParser &parser, mlir::StringAttr &visibility) {
  llvm::StringRef keyword;
  if (succeeded(parser.parseOptionalKeyword(&keyword, {"public", "private", "nested"})))
    visibility = parser.getBuilder().getStringAttr(keyword);
  return mlir::success();
}

static void printVisibility(OpAsmPrinter &printer, Operation *, mlir::StringAttr visibility) {
  printer << (visibility ? visibility.getValue() : "public");
}

/// `: TYPE`, `= VALUE` or both.
static ParseResult parseTypeAndValue(OpAsmParser &parser, mlir::TypeAttr &typeAttr,
                                     mlir::TypedAttr &value) {
  Type type;
  if ((succeeded(parser.parseOptionalColon()) && parser.parseType(type)) ||
      (succeeded(parser.parseOptionalEqual()) && parser.parseAttribute(value)))
    return mlir::failure();
  if (!type && !value)
    return parser.emitError(parser.getNameLoc(), "needs a type or an initial value");
  typeAttr = mlir::TypeAttr::get(type ? type : value.getType());
  return mlir::success();
}

static void printTypeAndValue(OpAsmPrinter &printer, Operation *, mlir::TypeAttr type,
                              mlir::TypedAttr value) {
  if (value && value.getType() == type.getValue()) {
    printer << "= " << value;
    return;
  }
  printer << ": " << type;
  if (value)
    printer << " = " << value;
}

/// A result that reuses an input's storage is `%input` or `%input as TYPE`. Only its type matters.
static ParseResult parseResultType(OpAsmParser &parser, llvm::ArrayRef<Operand> inputs,
                                   llvm::ArrayRef<Type> inputTypes, Type &type) {
  Operand tied;
  mlir::OptionalParseResult isTied = parser.parseOptionalOperand(tied);
  if (isTied.has_value() && failed(*isTied))
    return mlir::failure();
  if (!isTied.has_value() || succeeded(parser.parseOptionalKeyword("as")))
    return parser.parseType(type);
  for (auto [input, inputType] : llvm::zip(inputs, inputTypes))
    if (input.name == tied.name && input.number == tied.number) {
      type = inputType;
      return mlir::success();
    }
  return parser.emitError(tied.location, "has a result that is tied to none of its inputs");
}

static ParseResult parseResultTypes(OpAsmParser &parser, llvm::ArrayRef<Operand> inputs,
                                    llvm::ArrayRef<Type> inputTypes,
                                    llvm::SmallVectorImpl<Type> &types) {
  auto parseOne = [&] { return parseResultType(parser, inputs, inputTypes, types.emplace_back()); };
  if (failed(parser.parseOptionalArrow()))
    return mlir::success();
  if (failed(parser.parseOptionalLParen()))
    return parseOne();
  if (succeeded(parser.parseOptionalRParen()))
    return mlir::success();
  auto parseWithAttributes = [&] {
    mlir::NamedAttrList placement;
    return mlir::failure(parseOne() || parser.parseOptionalAttrDict(placement));
  };
  return mlir::failure(parser.parseCommaSeparatedList(parseWithAttributes) || parser.parseRParen());
}

static ParseResult parseFunction(OpAsmParser &parser, mlir::OperationState &state) {
  mlir::Builder &builder = parser.getBuilder();
  mlir::StringAttr name;
  llvm::SmallVector<OpAsmParser::Argument> arguments;
  (void)mlir::impl::parseOptionalVisibilityKeyword(parser, state.attributes);
  if (parser.parseSymbolName(name, "sym_name", state.attributes) ||
      parser.parseArgumentList(arguments, OpAsmParser::Delimiter::Paren, /*allowType=*/true,
                               /*allowAttrs=*/true))
    return mlir::failure();

  llvm::SmallVector<Operand> inputs;
  llvm::SmallVector<Type> inputTypes, resultTypes;
  for (const OpAsmParser::Argument &argument : arguments) {
    inputs.push_back(argument.ssaName);
    inputTypes.push_back(argument.type);
  }
  if (parseResultTypes(parser, inputs, inputTypes, resultTypes) ||
      parser.parseOptionalAttrDictWithKeyword(state.attributes))
    return mlir::failure();
  state.addAttribute("function_type",
                     mlir::TypeAttr::get(builder.getFunctionType(inputTypes, resultTypes)));
  mlir::call_interface_impl::addArgAndResultAttrs(builder, state, arguments, {},
                                                  FuncOp::getArgAttrsAttrName(state.name),
                                                  FuncOp::getResAttrsAttrName(state.name));
  mlir::OptionalParseResult body = parser.parseOptionalRegion(*state.addRegion(), arguments);
  return body.has_value() ? *body : ParseResult(mlir::success());
}

static ParseResult parseCall(OpAsmParser &parser, mlir::OperationState &state) {
  mlir::StringAttr callee;
  llvm::SmallVector<Operand> inputs;
  llvm::SmallVector<Type> types;
  if (parser.parseSymbolName(callee) ||
      parser.parseOperandList(inputs, OpAsmParser::Delimiter::Paren) ||
      parser.parseOptionalAttrDict(state.attributes) || parser.parseColon() ||
      parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Paren,
                                     [&] { return parser.parseType(types.emplace_back()); }) ||
      parser.resolveOperands(inputs, types, parser.getNameLoc(), state.operands))
    return mlir::failure();
  state.addAttribute("callee", mlir::FlatSymbolRefAttr::get(callee));
  return parseResultTypes(parser, inputs, types, state.types);
}

// These two are never printed, so they have a parser and no format.
std::optional<mlir::Dialect::ParseOpHook>
UtilDialect::getParseOperationHook(llvm::StringRef name) const {
  if (name == FuncOp::getOperationName())
    return ParseOpHook(parseFunction);
  if (name == CallOp::getOperationName())
    return ParseOpHook(parseCall);
  return std::nullopt;
}

//===--- flow.tensor --------------------------------------------------------------------------===//

static ParseResult parseTiedTo(OpAsmParser &parser, const Operand &) {
  Operand target;
  mlir::OptionalParseResult isTied = parser.parseOptionalOperand(target);
  return mlir::failure(isTied.has_value() && (failed(*isTied) || parser.parseKeyword("as")));
}

static void printTiedTo(OpAsmPrinter &printer, Operation *, mlir::Value target) {
  printer << target << " as";
}

static ParseResult parseSizedTensors(OpAsmParser &parser, llvm::SmallVectorImpl<Operand> &tensors,
                                     llvm::SmallVectorImpl<Type> &types,
                                     llvm::SmallVectorImpl<Operand> &sizes) {
  return parser.parseCommaSeparatedList(OpAsmParser::Delimiter::Square, [&] {
    return mlir::failure(parser.parseOperand(tensors.emplace_back()) ||
                         parser.parseColonType(types.emplace_back()) ||
                         parser.parseOperandList(sizes, OpAsmParser::Delimiter::OptionalBraces));
  });
}

static void printSizedTensors(OpAsmPrinter &printer, Operation *, mlir::ValueRange tensors,
                              mlir::TypeRange, mlir::ValueRange sizes) {
  printer << '[';
  llvm::interleaveComma(tensors, printer, [&](mlir::Value tensor) {
    auto type = mlir::cast<mlir::ShapedType>(tensor.getType());
    printer << tensor << " : " << type;
    size_t count = std::min(type.getNumDynamicDims(), sizes.size());
    if (count > 0)
      printer << '{' << sizes.take_front(count) << '}';
    sizes = sizes.drop_front(count);
  });
  printer << ']';
}

//===--- iree_linalg_ext ----------------------------------------------------------------------===//

/// Today an op's own attributes stand in angle brackets, before its dictionary of other attributes.
/// They used to be in that dictionary.
static ParseResult parseOwnAttributes(OpAsmParser &parser, mlir::NamedAttrList &attributes) {
  auto parseOne = [&] {
    llvm::StringRef name;
    Attribute value;
    if (parser.parseKeyword(&name) || parser.parseEqual() || parser.parseAttribute(value))
      return mlir::failure();
    attributes.append(name, value);
    return mlir::success();
  };
  return mlir::failure(
      parser.parseCommaSeparatedList(OpAsmParser::Delimiter::OptionalLessGreater, parseOne) ||
      parser.parseOptionalAttrDict(attributes));
}

static void printOwnAttributes(OpAsmPrinter &printer, Operation *op, mlir::DictionaryAttr) {
  printer << '<';
  llvm::interleaveComma(mlir::cast<mlir::DictionaryAttr>(op->getPropertiesAsAttribute()), printer,
                        [&](mlir::NamedAttribute own) {
                          printer << own.getName().getValue() << " = " << own.getValue();
                        });
  printer << '>';
  printer.printOptionalAttrDict(op->getDiscardableAttrDictionary().getValue());
}

static ParseResult parseInputsAndOutputs(OpAsmParser &parser,
                                         llvm::SmallVectorImpl<Operand> &values,
                                         llvm::SmallVectorImpl<Type> &types) {
  auto parseGroup = [&](llvm::StringRef keyword) {
    return parser.parseKeyword(keyword) || parser.parseLParen() ||
           parser.parseOperandList(values) || parser.parseColonTypeList(types) ||
           parser.parseRParen();
  };
  return mlir::failure(parseGroup("ins") || parseGroup("outs"));
}

static void printInputsAndOutputs(OpAsmPrinter &printer, Operation *op, mlir::ValueRange values,
                                  mlir::TypeRange) {
  mlir::ValueRange inputs = values.drop_back(op->getNumResults()),
                   outputs = values.take_back(op->getNumResults());
  printer << "ins(" << inputs << " : " << inputs.getTypes() << ") outs(" << outputs << " : "
          << outputs.getTypes() << ')';
}

} // namespace rushlight::iree

#include "rushlight/Torch/FlowDialect.cpp.inc"
#include "rushlight/Torch/HALDialect.cpp.inc"
#include "rushlight/Torch/LinalgExtDialect.cpp.inc"
#include "rushlight/Torch/StreamDialect.cpp.inc"
#include "rushlight/Torch/TorchConversionDialect.cpp.inc"
#include "rushlight/Torch/UtilDialect.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "rushlight/Torch/FlowAttributes.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "rushlight/Torch/HALAttributes.cpp.inc"

#define GET_OP_CLASSES
#include "rushlight/Torch/IREEOps.cpp.inc"

namespace rushlight::iree {

template <typename... Ops>
static void addOpsThatBelongTo(mlir::Dialect &dialect) {
  auto belongs = [&](llvm::StringRef name) {
    return name.split('.').first == dialect.getNamespace();
  };
  ((belongs(Ops::getOperationName()) ? mlir::RegisteredOperationName::insert<Ops>(dialect)
                                     : void()),
   ...);
}

static void addOwnOps(mlir::Dialect &dialect) {
  addOpsThatBelongTo<
#define GET_OP_LIST
#include "rushlight/Torch/IREEOps.cpp.inc"
      >(dialect);
}

void UtilDialect::initialize() { addOwnOps(*this); }
void LinalgExtDialect::initialize() { addOwnOps(*this); }
void TorchConversionDialect::initialize() { addOwnOps(*this); }
void HALDialect::initialize() { addAttributes<DeviceAttr>(); }
void StreamDialect::initialize() { getContext()->loadDialect<FlowDialect>(); }

void FlowDialect::initialize() {
  addOwnOps(*this);
  addAttributes<ParameterAttr>();
}

} // namespace rushlight::iree
