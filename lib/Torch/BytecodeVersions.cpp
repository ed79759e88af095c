#include "BytecodeVersions.h"

#include "rushlight/Torch/IREEDialects.h"

#include <llvm/Support/SaveAndRestore.h>
#include <mlir/AsmParser/AsmParser.h>
#include <mlir/Bytecode/Encoding.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Math/IR/Math.h>
#include <mlir/IR/Builders.h>

#include <bit>

using llvm::StringRef;
using mlir::AffineExpr;
using mlir::DialectBytecodeReader;
using mlir::FailureOr;
using mlir::LogicalResult;
using mlir::OperationState;
namespace arith = mlir::arith;

namespace rushlight::torch {

//===--- Versions of dialects -----------------------------------------------------------------===//

namespace {
/// Walks the outer structure of bytecode. Past the end it reads zeros, and leaves the complaint to
/// MLIR's reader.
struct Scanner {
  bool isAtEnd() const { return offset >= bytes.size(); }
  uint8_t readByte() { return isAtEnd() ? 0 : bytes[offset++]; }
  StringRef take(uint64_t length) {
    StringRef taken = bytes.substr(offset, length);
    offset += taken.size();
    return taken;
  }

  /// The trailing zeros of the first byte count the bytes that follow.
  uint64_t readNumber() {
    uint8_t first = readByte();
    int further = std::countr_zero(first);
    uint64_t rest = 0;
    for (int index = 0; index < further; ++index)
      rest |= uint64_t(readByte()) << (8 * index);
    return further == 8 ? rest : (rest << 8 | first) >> (further + 1);
  }

  /// Gives the section's kind and its contents.
  std::pair<int, StringRef> readSection() {
    constexpr int isAligned = 0x80;
    int kind = readByte();
    uint64_t length = readNumber();
    if (uint64_t alignment = kind & isAligned ? readNumber() : 0)
      take((alignment - offset % alignment) % alignment);
    return {kind & ~isAligned, take(length)};
  }

  StringRef bytes;
  size_t offset = 0;
};
} // namespace

/// Gives the producer, such as `MLIR19.0.0git`.
static StringRef readHeader(Scanner &file) {
  constexpr size_t magicBytes = 4;
  file.take(magicBytes);
  file.readNumber();
  return file.take(file.bytes.find('\0', file.offset) - file.offset + 1);
}

/// The section starts with the strings' lengths, from the last to the first. Each length includes
/// a closing zero byte.
static std::vector<StringRef> readStrings(Scanner section) {
  std::vector<StringRef> strings(std::min<uint64_t>(section.readNumber(), section.bytes.size()));
  StringRef rest = section.bytes;
  for (StringRef &string : llvm::reverse(strings)) {
    string = rest.take_back(section.readNumber());
    rest = rest.drop_back(string.size());
    string = string.rtrim('\0');
  }
  return strings;
}

void removeDialectVersions(llvm::MutableArrayRef<char> bytecode) {
  Scanner file{{bytecode.data(), bytecode.size()}}, dialects, stringSection;
  readHeader(file);
  while (!file.isAtEnd()) {
    auto [kind, contents] = file.readSection();
    if (kind == mlir::bytecode::Section::kDialect)
      dialects.bytes = contents;
    else if (kind == mlir::bytecode::Section::kString)
      stringSection.bytes = contents;
  }
  // The first format has no room for versions.
  if (Scanner{file.bytes.substr(4)}.readNumber() < mlir::bytecode::kDialectVersioning)
    return;
  std::vector<StringRef> strings = readStrings(stringSection);
  for (uint64_t count = dialects.readNumber(); count > 0 && !dialects.isAtEnd(); --count) {
    size_t start = dialects.offset;
    // An entry is the number of the dialect's name, with a flag in its lowest bit.
    uint64_t entry = dialects.readNumber(), name = entry >> 1;
    bool hasVersion = entry & 1;
    if (!hasVersion)
      continue;
    uint64_t version = Scanner{dialects.readSection().second}.readNumber();
    size_t length = dialects.offset - start;
    if (version != 1 || length > sizeof(uint64_t) || name >= strings.size() ||
        (strings[name] != "builtin" && strings[name] != "func"))
      continue;
    // Writes the entry without its flag, as a number so long that it covers the version's bytes.
    uint64_t encoded = ((entry - 1) << 1 | 1) << (length - 1);
    std::memcpy(&bytecode[dialects.bytes.data() - bytecode.data() + start], &encoded, length);
  }
}

//===--- Builtin attributes and types ---------------------------------------------------------===//

static FailureOr<AffineExpr> readExpression(DialectBytecodeReader &reader, uint64_t dimensions,
                                            uint64_t symbols, int depth = 0) {
  enum Kind { Dimension, Symbol, Number, FirstOperator };
  using enum mlir::AffineExprKind;
  constexpr std::array operators = {Add, Mul, Mod, FloorDiv, CeilDiv};
  constexpr int maxDepth = 500;
  mlir::Builder builder(reader.getContext());
  uint64_t kind = 0, position = 0;
  int64_t constant = 0;
  if (failed(reader.readVarInt(kind)) || depth > maxDepth)
    return mlir::failure();
  if (kind == Dimension && succeeded(reader.readVarInt(position)) && position < dimensions)
    return builder.getAffineDimExpr(position);
  if (kind == Symbol && succeeded(reader.readVarInt(position)) && position < symbols)
    return builder.getAffineSymbolExpr(position);
  if (kind == Number && succeeded(reader.readSignedVarInt(constant)))
    return builder.getAffineConstantExpr(constant);
  if (kind < FirstOperator || kind - FirstOperator >= operators.size())
    return mlir::failure();
  FailureOr<AffineExpr> lhs = readExpression(reader, dimensions, symbols, depth + 1);
  FailureOr<AffineExpr> rhs =
      failed(lhs) ? lhs : readExpression(reader, dimensions, symbols, depth + 1);
  if (failed(rhs))
    return mlir::failure();
  return mlir::getAffineBinaryOpExpr(operators[kind - FirstOperator], *lhs, *rhs);
}

static FailureOr<mlir::AffineMap> readAffineMap(DialectBytecodeReader &reader) {
  enum Form { Identity, Permutation, ProjectedPermutation, General };
  constexpr uint64_t maxCount = 1 << 16;
  uint64_t header = 0, symbols = 0;
  if (failed(reader.readVarInt(header)))
    return mlir::failure();
  uint64_t form = header % 4, dimensions = header / 4, resultCount = dimensions;
  if ((form == General && failed(reader.readVarInt(symbols))) ||
      (form >= ProjectedPermutation && failed(reader.readVarInt(resultCount))) ||
      std::max({dimensions, symbols, resultCount}) > maxCount)
    return mlir::failure();
  llvm::SmallVector<AffineExpr> results;
  while (results.size() < resultCount) {
    FailureOr<AffineExpr> result = mlir::failure();
    if (form == General)
      result = readExpression(reader, dimensions, symbols);
    else if (uint64_t position = results.size();
             (form == Identity || succeeded(reader.readVarInt(position))) && position < dimensions)
      result = mlir::getAffineDimExpr(position, reader.getContext());
    if (failed(result))
      return mlir::failure();
    results.push_back(*result);
  }
  return mlir::AffineMap::get(dimensions, symbols, results, reader.getContext());
}

// The next two leave `entry` null if it is not theirs to read, and MLIR's own reader then tries.

static LogicalResult readNewAttribute(DialectBytecodeReader &reader, StringRef dialect,
                                      mlir::Attribute &entry) {
  constexpr uint64_t affineMapCode = 23;
  if (uint64_t code = 0;
      dialect != "builtin" || failed(reader.readVarInt(code)) || code != affineMapCode)
    return mlir::success();
  FailureOr<mlir::AffineMap> map = readAffineMap(reader);
  if (failed(map))
    return reader.emitError("an affine map is malformed");
  entry = mlir::AffineMapAttr::get(*map);
  return mlir::success();
}

static LogicalResult readNewType(DialectBytecodeReader &reader, StringRef dialect,
                                 mlir::Type &entry) {
  constexpr uint64_t firstCode = 21;
  constexpr std::array names = {"tf32",       "f8E5M2",     "f8E4M3",        "f8E4M3FN",
                                "f8E5M2FNUZ", "f8E4M3FNUZ", "f8E4M3B11FNUZ", "f8E3M4",
                                "f4E2M1FN",   "f6E2M3FN",   "f6E3M2FN",      "f8E8M0FNU"};
  if (uint64_t code = 0;
      dialect == "builtin" && succeeded(reader.readVarInt(code)) && code - firstCode < names.size())
    entry = mlir::parseType(names[code - firstCode], reader.getContext());
  return mlir::success();
}

void addNewBuiltinReaders(mlir::BytecodeReaderConfig &config) {
  config.attachAttributeCallback(
      mlir::AttrTypeBytecodeReader<mlir::Attribute>::fromCallable(&readNewAttribute));
  config.attachTypeCallback(mlir::AttrTypeBytecodeReader<mlir::Type>::fromCallable(&readNewType));
}

//===--- Ops ----------------------------------------------------------------------------------===//

// Bytecode stores an op's attributes by position, in the order of their names. MLIR 21 gave
// functions and calls more attributes, so these two read the older layout.

static LogicalResult readOldFunction(DialectBytecodeReader &reader, OperationState &state) {
  auto &function = state.getOrAddProperties<mlir::func::FuncOp::Properties>();
  return mlir::failure(failed(reader.readOptionalAttribute(function.arg_attrs)) ||
                       failed(reader.readAttribute(function.function_type)) ||
                       failed(reader.readOptionalAttribute(function.res_attrs)) ||
                       failed(reader.readAttribute(function.sym_name)) ||
                       failed(reader.readOptionalAttribute(function.sym_visibility)));
}

template <typename CallOp>
static LogicalResult readOldCall(DialectBytecodeReader &reader, OperationState &state) {
  return reader.readAttribute(state.getOrAddProperties<typename CallOp::Properties>().callee);
}

/// During MLIR 23, float arithmetic gained a rounding mode, which must not be overlooked.
template <typename Op>
static LogicalResult readRoundingOp(DialectBytecodeReader &reader, OperationState &state) {
  mlir::Attribute mode;
  if (failed(Op::readProperties(reader, state)))
    return mlir::failure();
  if (succeeded(reader.readOptionalAttribute(mode)) && mode)
    return reader.emitError() << Op::getOperationName() << " has a rounding mode";
  return mlir::success();
}

/// The function that reads the attributes of `Op` in this context.
template <typename Op>
static auto &getPropertyReader(mlir::MLIRContext &context) {
  mlir::OperationName name(Op::getOperationName(), &context);
  return name.getInterface<mlir::BytecodeOpInterface>()->readProperties;
}

namespace {
/// For an op that has no attributes in our MLIR. Those of other releases do not change its meaning.
template <typename Op>
struct SkipsAttributes : mlir::BytecodeOpInterface::ExternalModel<SkipsAttributes<Op>, Op> {
  static LogicalResult readProperties(DialectBytecodeReader &, OperationState &) {
    return mlir::success();
  }
  void writeProperties(mlir::Operation *, mlir::DialectBytecodeWriter &) const {}
};
} // namespace

template <typename... Ops>
static void skipAttributesOf(mlir::MLIRContext &context) {
  (Ops::template attachInterface<SkipsAttributes<Ops>>(context), ...);
}

template <typename... Ops>
static LogicalResult withRoundingModes(mlir::MLIRContext &context,
                                       llvm::function_ref<LogicalResult()> read) {
  std::array readers = {
      llvm::SaveAndRestore(getPropertyReader<Ops>(context), &readRoundingOp<Ops>)...};
  return read();
}

static LogicalResult withOldFunctions(mlir::MLIRContext &context,
                                      llvm::function_ref<LogicalResult()> read) {
  llvm::SaveAndRestore function(getPropertyReader<mlir::func::FuncOp>(context), &readOldFunction);
  llvm::SaveAndRestore call(getPropertyReader<mlir::func::CallOp>(context),
                            &readOldCall<mlir::func::CallOp>);
  llvm::SaveAndRestore utilCall(getPropertyReader<iree::CallOp>(context),
                                &readOldCall<iree::CallOp>);
  return read();
}

LogicalResult withOpLayoutsOf(StringRef bytecode, mlir::MLIRContext &context,
                              llvm::function_ref<LogicalResult()> read) {
  context.loadDialect<arith::ArithDialect, mlir::func::FuncDialect, mlir::math::MathDialect,
                      iree::UtilDialect>();
  // The casts may promise that their operand is not negative.
  skipAttributesOf<arith::ExtUIOp, arith::IndexCastUIOp, arith::UIToFPOp, iree::InitializerOp>(
      context);
  Scanner file{bytecode};
  StringRef producer = readHeader(file);
  unsigned release = 0;
  if (!producer.consume_front("MLIR") || producer.consumeInteger(10, release))
    return read();
  if (release >= 23)
    return withRoundingModes<arith::AddFOp, arith::SubFOp, arith::MulFOp, arith::DivFOp,
                             mlir::math::FmaOp>(context, read);
  return release < 21 ? withOldFunctions(context, read) : read();
}

} // namespace rushlight::torch
