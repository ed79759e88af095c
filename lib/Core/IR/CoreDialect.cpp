/// The dialect's types and attributes, and the builders and syntax of its ops.
#include "rushlight/Core/CoreDialect.h"
#include "rushlight/Support/Error.h"

#include "mlir/IR/AsmState.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace rushlight;
using namespace rushlight::core;
using mlir::AsmParser;
using mlir::AsmPrinter;
using mlir::Attribute;
using mlir::ParseResult;

#include "rushlight/Core/CoreDialect.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "rushlight/Core/CoreTypes.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "rushlight/Core/CoreAttrs.cpp.inc"

void CoreDialect::initialize() {
  addTypes<
#define GET_TYPEDEF_LIST
#include "rushlight/Core/CoreTypes.cpp.inc"
      >();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "rushlight/Core/CoreAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "rushlight/Core/CoreOps.cpp.inc"
      >();
}

/// A constant is a number, and any other size is a string.
static void printSize(AsmPrinter &printer, SymInt size) {
  if (size.isConstant())
    printer << size.getConstantTerm();
  else
    printer.printString(toExactString(size));
}

static ParseResult parseSize(AsmParser &parser, SymInt &size) {
  llvm::SMLoc place = parser.getCurrentLocation();
  std::string text;
  if (failed(parser.parseOptionalString(&text))) {
    int64_t constant = 0;
    ParseResult parsed = parser.parseInteger(constant);
    size = constant;
    return parsed;
  }
  try {
    size = SymInt::parse(text);
    return mlir::success();
  } catch (const Error &error) {
    return parser.emitError(place, error.what());
  }
}

static void printSizes(AsmPrinter &printer, llvm::ArrayRef<SymInt> sizes) {
  printer << '[';
  llvm::interleaveComma(sizes, printer, [&](SymInt size) { printSize(printer, size); });
  printer << ']';
}

static ParseResult parseSizes(AsmParser &parser, Shape &sizes) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                        [&] { return parseSize(parser, sizes.emplace_back()); });
}

template <typename Enum>
static ParseResult parseEnum(AsmParser &parser, std::optional<Enum> (*lookUp)(std::string_view),
                             Enum &value) {
  llvm::StringRef name;
  if (parser.parseKeyword(&name))
    return mlir::failure();
  std::optional<Enum> found = lookUp(name);
  if (!found)
    return parser.emitError(parser.getCurrentLocation(), "unknown name '") << name << "'";
  value = *found;
  return mlir::success();
}

void TensorType::print(AsmPrinter &printer) const {
  printer << '<';
  printSizes(printer, getSizes());
  printer << ", " << toString(getDType()) << '>';
}

mlir::Type TensorType::parse(AsmParser &parser) {
  Shape sizes;
  DType dtype = {};
  if (parser.parseLess() || parseSizes(parser, sizes) || parser.parseComma() ||
      parseEnum(parser, parseDType, dtype) || parser.parseGreater())
    return {};
  return get(parser.getContext(), sizes, dtype);
}

/// Parses `<value>`.
template <typename Attr, typename Value>
static Attribute parseValueAttr(AsmParser &parser, llvm::function_ref<ParseResult(Value &)> parse) {
  Value value = {};
  if (parser.parseLess() || parse(value) || parser.parseGreater())
    return {};
  return Attr::get(parser.getContext(), value);
}

void SizeAttr::print(AsmPrinter &printer) const {
  printSize(printer << '<', getValue());
  printer << '>';
}

Attribute SizeAttr::parse(AsmParser &parser, mlir::Type) {
  return parseValueAttr<SizeAttr, SymInt>(parser, [&](auto &v) { return parseSize(parser, v); });
}

void SizesAttr::print(AsmPrinter &printer) const {
  printSizes(printer << '<', getValue());
  printer << '>';
}

Attribute SizesAttr::parse(AsmParser &parser, mlir::Type) {
  return parseValueAttr<SizesAttr, Shape>(parser, [&](auto &v) { return parseSizes(parser, v); });
}

void MapKindAttr::print(AsmPrinter &printer) const {
  printer << '<' << toString(getValue()) << '>';
}

Attribute MapKindAttr::parse(AsmParser &parser, mlir::Type) {
  return parseValueAttr<MapKindAttr, MapKind>(
      parser, [&](auto &v) { return parseEnum(parser, parseMapKind, v); });
}

void CombinerAttr::print(AsmPrinter &printer) const {
  printer << '<' << toString(getValue()) << '>';
}

Attribute CombinerAttr::parse(AsmParser &parser, mlir::Type) {
  return parseValueAttr<CombinerAttr, Combiner>(
      parser, [&](auto &v) { return parseEnum(parser, parseCombiner, v); });
}

void ConvolutionKindAttr::print(AsmPrinter &printer) const {
  printer << '<' << toString(getValue()) << '>';
}

Attribute ConvolutionKindAttr::parse(AsmParser &parser, mlir::Type) {
  return parseValueAttr<ConvolutionKindAttr, ConvolutionKind>(
      parser, [&](auto &v) { return parseEnum(parser, parseConvolutionKind, v); });
}

/// `<32 of 4 bits>`, or `<32 of 4 bits, offset>`.
void BlockFormatAttr::print(AsmPrinter &printer) const {
  auto [bits, size, hasOffset] = getValue();
  printer << '<' << size << " of " << bits << (hasOffset ? " bits, offset>" : " bits>");
}

Attribute BlockFormatAttr::parse(AsmParser &parser, mlir::Type) {
  return parseValueAttr<BlockFormatAttr, BlockFormat>(parser, [&](BlockFormat &blocks) {
    if (parser.parseInteger(blocks.size) || parser.parseKeyword("of") ||
        parser.parseInteger(blocks.bits) || parser.parseKeyword("bits"))
      return ParseResult(mlir::failure());
    blocks.hasOffset = succeeded(parser.parseOptionalComma());
    return blocks.hasOffset ? parser.parseKeyword("offset") : ParseResult(mlir::success());
  });
}

void ConstantOp::print(mlir::OpAsmPrinter &printer) {
  printer << ' ';
  DType dtype = getType().getDType();
  if (isFloat(dtype))
    printer.printFloat(llvm::APFloat(decodeFloat(getBits(), dtype)));
  else if (dtype == DType::U8)
    printer << getBits();
  else
    printer << llvm::SignExtend64(getBits(), getByteSize(dtype) * 8);
  printer << " : " << mlir::Type(getType());
}

ParseResult ConstantOp::parse(mlir::OpAsmParser &parser, mlir::OperationState &state) {
  int64_t integer = 0;
  double real = 0;
  mlir::OptionalParseResult isInteger = parser.parseOptionalInteger(integer);
  TensorType type;
  if ((isInteger.has_value() ? *isInteger : parser.parseFloat(real)) || parser.parseColonType(type))
    return mlir::failure();
  uint64_t bits = integer & llvm::maxUIntN(std::min<int64_t>(getByteSize(type.getDType()) * 8, 64));
  // Infinity and NaN are printed as the bits of a double.
  if (isFloat(type.getDType()))
    bits =
        encodeFloat(isInteger.has_value() ? std::bit_cast<double>(integer) : real, type.getDType());
  mlir::OpBuilder builder(parser.getContext());
  build(builder, state, type, bits);
  return mlir::success();
}

void LiteralOp::build(mlir::OpBuilder &builder, mlir::OperationState &state, TensorType type,
                      llvm::ArrayRef<char> bytes) {
  auto dataType = mlir::RankedTensorType::get({int64_t(bytes.size())}, builder.getI8Type());
  build(builder, state, type, mlir::DenseElementsAttr::getFromRawBuffer(dataType, bytes));
}

void LiteralOp::copyBytes(std::byte *destination) {
  int64_t count = getData().getNumElements();
  auto dense = mlir::dyn_cast<mlir::DenseElementsAttr>(getData());
  llvm::ArrayRef<char> bytes =
      dense ? dense.getRawData() : mlir::cast<mlir::DenseResourceElementsAttr>(getData()).getData();
  if (dense && dense.isSplat())
    std::fill_n(destination, count, std::byte(bytes.front()));
  else
    std::copy_n(reinterpret_cast<const std::byte *>(bytes.data()), count, destination);
}

void MapOp::build(mlir::OpBuilder &builder, mlir::OperationState &state, MapKind kind,
                  mlir::ValueRange inputs) {
  TensorType type = getTensorType(inputs.back());
  // The verifier rejects a dtype that `kind` does not accept.
  DType dtype = getResultType(kind, type.getDType()).value_or(type.getDType());
  build(builder, state, type.with(dtype), kind, inputs);
}

void PermuteOp::build(mlir::OpBuilder &builder, mlir::OperationState &state, mlir::Value input,
                      llvm::ArrayRef<int64_t> order) {
  TensorType type = getTensorType(input);
  Shape sizes;
  for (int64_t axis : order)
    sizes.push_back(type.getSizes()[axis]);
  build(builder, state, type.with(sizes), input, order);
}

llvm::StringRef core::getName(KernelForm form) {
  return std::array{
      "loop", "matmul", "pack", "attention", "sort", "fourier", "convolution"}[size_t(form)];
}

KernelForm KernelOp::getForm() {
  for (KernelForm form : {KernelForm::Matmul, KernelForm::Pack, KernelForm::Attention,
                          KernelForm::Sort, KernelForm::Fourier, KernelForm::Convolution})
    if (core::getName(form) == getFormName())
      return form;
  return KernelForm::Loop;
}

mlir::Value KernelOp::getSoftmaxScores() {
  constexpr size_t rowBody = 2;
  return (*getBodies()[rowBody].getOps<AccumulateOp>().begin()).getValue();
}

Shape core::getVariables(llvm::StringRef prefix, llvm::ArrayRef<SymInt> extents) {
  Shape variables;
  for (auto [axis, extent] : llvm::enumerate(extents))
    variables.push_back(
        extent == 1 ? 0 : SymInt::symbol((prefix + llvm::Twine(axis)).str(), 0, extent - 1));
  return variables;
}

SymInt core::getIndexSymbol(size_t number) { return SymInt::symbol(format("x{}", number)); }

std::optional<size_t> core::getIntegerNumber(SymInt symbol) {
  llvm::StringRef name = symbol.getName();
  size_t number = 0;
  return name.consume_front("p") && !name.getAsInteger(10, number) ? std::optional(number)
                                                                   : std::nullopt;
}
