#include "rushlight/Torch/TorchDialect.h"

#include <llvm/ADT/TypeSwitch.h>
#include <mlir/IR/Builders.h>
#include <mlir/IR/DialectImplementation.h>

#define GET_TYPEDEF_CLASSES
#include "rushlight/Torch/TorchTypes.cpp.inc"

using mlir::AsmParser;
using mlir::ParseResult;
using mlir::StringRef;
using mlir::Type;

namespace rushlight::torch {

void TorchDialect::registerTypes() { addTypes<TensorType, NamedType>(); }

bool hasKind(Type type, StringRef kind) {
  auto named = mlir::dyn_cast<NamedType>(type);
  return named && named.getKind() == kind;
}

Type getElementType(mlir::MLIRContext *context, DType dtype) {
  mlir::Builder builder(context);
  if (isComplex(dtype))
    return mlir::ComplexType::get(getElementType(context, getComponentType(dtype)));
  switch (dtype) {
  case DType::Bool:
    return builder.getI1Type();
  case DType::F16:
    return builder.getF16Type();
  case DType::BF16:
    return builder.getBF16Type();
  case DType::F32:
    return builder.getF32Type();
  case DType::F64:
    return builder.getF64Type();
  case DType::F8E4M3FN:
    return builder.getType<mlir::Float8E4M3FNType>();
  case DType::F8E5M2:
    return builder.getType<mlir::Float8E5M2Type>();
  case DType::F8E4M3FNUZ:
    return builder.getType<mlir::Float8E4M3FNUZType>();
  case DType::F8E5M2FNUZ:
    return builder.getType<mlir::Float8E5M2FNUZType>();
  case DType::F8E8M0FNU:
    return builder.getType<mlir::Float8E8M0FNUType>();
  case DType::F4E2M1FNx2: // The sizes count pairs, as in PyTorch.
    return builder.getType<mlir::Float4E2M1FNType>();
  default:
    return builder.getIntegerType(8 * getByteSize(dtype), /*isSigned=*/dtype != DType::U8);
  }
}

std::optional<DType> getDType(Type elementType) {
  if (!elementType)
    return std::nullopt;
  for (auto [width, dtype] : {std::pair(8, DType::I8), std::pair(16, DType::I16),
                              std::pair(32, DType::I32), std::pair(64, DType::I64)})
    if (elementType.isSignedInteger(width) || elementType.isSignlessInteger(width))
      return dtype;
  for (DType dtype : {DType::F32, DType::F16, DType::BF16, DType::F64, DType::Bool, DType::U8,
                      DType::C32, DType::C64, DType::C128, DType::F8E4M3FN, DType::F8E5M2,
                      DType::F8E4M3FNUZ, DType::F8E5M2FNUZ, DType::F8E8M0FNU, DType::F4E2M1FNx2})
    if (elementType == getElementType(elementType.getContext(), dtype))
      return dtype;
  return std::nullopt;
}

std::optional<DType> TensorType::getDType() const { return torch::getDType(getElementType()); }

Type toggleValueSemantics(Type type) {
  auto tensor = mlir::dyn_cast<TensorType>(type);
  if (!tensor)
    return type;
  return TensorType::get(type.getContext(), !tensor.isValue(), tensor.getSizes(),
                         tensor.getElementType());
}

static bool isContainer(StringRef kind) {
  return llvm::is_contained<StringRef>({"list", "optional", "tuple", "union", "dict"}, kind);
}

static bool isSimple(StringRef kind) {
  return llvm::is_contained<StringRef>({"int", "float", "bool", "none", "str", "number", "any",
                                        "Device", "Generator", "LinearParams", "qint8", "quint8",
                                        "qint16", "qint32"},
                                       kind);
}

static ParseResult parseSizes(AsmParser &parser, llvm::SmallVectorImpl<int64_t> &sizes) {
  return parser.parseCommaSeparatedList(AsmParser::Delimiter::Square, [&]() -> ParseResult {
    int64_t &size = sizes.emplace_back(TensorType::unknownSize);
    if (succeeded(parser.parseOptionalQuestion()))
      return mlir::success();
    llvm::SMLoc location = parser.getCurrentLocation();
    if (parser.parseInteger(size))
      return mlir::failure();
    if (size < 0)
      return parser.emitError(location, "a size cannot be negative; write '?' for an unknown one");
    return mlir::success();
  });
}

static Type parseTensorType(AsmParser &parser, bool isValue) {
  llvm::SmallVector<int64_t> storage;
  std::optional<llvm::ArrayRef<int64_t>> sizes;
  Type elementType;
  if (succeeded(parser.parseOptionalLess())) {
    if (failed(parser.parseOptionalStar())) {
      if (parseSizes(parser, storage))
        return {};
      sizes = storage;
    }
    if (parser.parseComma() ||
        (failed(parser.parseOptionalKeyword("unk")) && parser.parseType(elementType)) ||
        parser.parseGreater())
      return {};
  }
  return TensorType::get(parser.getContext(), isValue, sizes, elementType);
}

/// Contained types lost their `!torch.` prefix in March 2022, so it is optional.
static Type parseUnprefixedType(AsmParser &parser) {
  llvm::SMLoc location = parser.getCurrentLocation();
  StringRef kind;
  if (failed(parser.parseOptionalKeyword(&kind))) {
    Type prefixed;
    return parser.parseType(prefixed) ? Type() : prefixed;
  }
  if (kind == "vtensor" || kind == "tensor")
    return parseTensorType(parser, kind == "vtensor");

  llvm::SmallVector<Type> containedTypes;
  std::string className;
  if (isContainer(kind)) {
    if (parser.parseCommaSeparatedList(AsmParser::Delimiter::LessGreater, [&] {
          return mlir::failure(!containedTypes.emplace_back(parseUnprefixedType(parser)));
        }))
      return {};
  } else if (kind == "nn.Module") {
    if (parser.parseLess() || parser.parseString(&className) || parser.parseGreater())
      return {};
  } else if (!isSimple(kind)) {
    parser.emitError(location) << "unknown type '!torch." << kind << "'";
    return {};
  }
  return NamedType::get(parser.getContext(), kind, containedTypes, className);
}

Type TorchDialect::parseType(mlir::DialectAsmParser &parser) const {
  return parseUnprefixedType(parser);
}

static void printTensorType(TensorType type, mlir::AsmPrinter &printer) {
  printer << (type.isValue() ? "vtensor" : "tensor");
  if (!type.getSizes() && !type.getElementType())
    return;
  if (auto sizes = type.getSizes()) {
    auto printSize = [&](int64_t size) {
      printer << (size == TensorType::unknownSize ? "?" : std::to_string(size));
    };
    printer << "<[";
    llvm::interleave(*sizes, printer, printSize, ",");
    printer << "],";
  } else {
    printer << "<*,";
  }
  if (type.getElementType())
    printer << type.getElementType() << '>';
  else
    printer << "unk>";
}

void TorchDialect::printType(Type type, mlir::DialectAsmPrinter &printer) const {
  if (auto tensor = mlir::dyn_cast<TensorType>(type))
    return printTensorType(tensor, printer);
  auto named = mlir::dyn_cast<NamedType>(type);
  if (!named)
    return printer.printType(type);

  printer << named.getKind();
  if (isSimple(named.getKind()))
    return;
  printer << '<';
  if (isContainer(named.getKind()))
    llvm::interleaveComma(named.getContainedTypes(), printer,
                          [&](Type contained) { printType(contained, printer); });
  else
    printer.printString(named.getClassName());
  printer << '>';
}

} // namespace rushlight::torch
