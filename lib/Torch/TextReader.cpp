#include "TextReader.h"

#include "Text/Lexer.h"
#include "Text/Outline.h"
#include "Text/Respell.h"
#include "Text/Salvage.h"
#include "rushlight/Support/Wording.h"

#include <llvm/Support/JSON.h>
#include <mlir/AsmParser/AsmParser.h>
#include <mlir/AsmParser/AsmParserState.h>
#include <mlir/IR/Builders.h>

using llvm::StringRef;
using mlir::Location;
using mlir::LogicalResult;

namespace rushlight::torch {

namespace {

/// Turns places in a file's text into locations.
class Locator {
public:
  Locator(const llvm::MemoryBuffer &file, mlir::MLIRContext &context)
      : name(mlir::StringAttr::get(&context, file.getBufferIdentifier())), text(file.getBuffer()) {
    for (StringRef rest = text; !rest.empty(); rest = rest.split('\n').second)
      lineStarts.push_back(rest.begin());
  }

  /// A null position stands for the whole file.
  Location locate(const char *position) const {
    if (!position)
      return mlir::FileLineColLoc::get(name, 0, 0);
    position = std::min(position, text.end() - 1);
    auto next = llvm::upper_bound(lineStarts, position);
    return mlir::FileLineColLoc::get(name, next - lineStarts.begin(), position - next[-1] + 1);
  }

private:
  mlir::StringAttr name;
  StringRef text;
  std::vector<const char *> lineStarts;
};

/// One run of MLIR's parser. It reads a respelled copy of the text, so the locations that it gives
/// are translated back to the file.
class Parse {
public:
  Parse(ParserInput text, const Locator &locator, mlir::MLIRContext &context);

  /// Diagnostics are held back, because a failure may be followed by another attempt.
  LogicalResult run(mlir::Block &block);
  void emitDiagnostics();
  void locateOps(mlir::Block &block, bool keepResultNames);

private:
  static constexpr llvm::StringLiteral inputName = "<respelled program>";

  mlir::Diagnostic relocate(const mlir::Diagnostic &diagnostic);
  Location relocate(Location location);
  Location combine(llvm::SMLoc position, Location parsed) const;
  void locateArguments(mlir::Block &block);

  ParserInput input;
  const Locator &locator;
  mlir::MLIRContext &context;
  llvm::SourceMgr sources;
  mlir::AsmParserState state;
  std::vector<mlir::Diagnostic> diagnostics;
};

} // namespace

Parse::Parse(ParserInput text, const Locator &locator, mlir::MLIRContext &context)
    : input(std::move(text)), locator(locator), context(context) {
  sources.AddNewSourceBuffer(llvm::MemoryBuffer::getMemBuffer(input.getText(), inputName), {});
}

LogicalResult Parse::run(mlir::Block &block) {
  mlir::ScopedDiagnosticHandler handler(
      &context, [&](mlir::Diagnostic &diagnostic) { diagnostics.push_back(relocate(diagnostic)); });
  mlir::FallbackAsmResourceMap foreignResources;
  mlir::ParserConfig config(&context, /*verifyAfterParse=*/false, &foreignResources);
  return mlir::parseAsmSourceFile(sources, &block, config, &state);
}

void Parse::emitDiagnostics() {
  for (mlir::Diagnostic &diagnostic : diagnostics)
    context.getDiagEngine().emit(std::move(diagnostic));
}

Location Parse::relocate(Location location) {
  auto place = mlir::dyn_cast<mlir::FileLineColLoc>(location);
  if (!place || place.getFilename() != inputName)
    return location;
  const char *position =
      sources.FindLocForLineAndColumn(1, place.getLine(), place.getColumn()).getPointer();
  return locator.locate(position ? input.getOrigin(position) : nullptr);
}

mlir::Diagnostic Parse::relocate(const mlir::Diagnostic &diagnostic) {
  mlir::Diagnostic moved(relocate(diagnostic.getLocation()), diagnostic.getSeverity());
  moved << diagnostic.str();
  for (const mlir::Diagnostic &note : diagnostic.getNotes())
    moved.attachNote(relocate(note.getLocation())) << note.str();
  return moved;
}

Location Parse::combine(llvm::SMLoc position, Location parsed) const {
  Location inFile = locator.locate(input.getOrigin(position.getPointer()));
  auto place = mlir::dyn_cast<mlir::FileLineColLoc>(parsed);
  if (mlir::isa<mlir::UnknownLoc>(parsed) || (place && place.getFilename() == inputName))
    return inFile;
  return mlir::FusedLoc::get(&context, {inFile, parsed}, /*metadata=*/{});
}

static mlir::ArrayAttr getResultNames(const mlir::AsmParserState::OperationDefinition &definition) {
  mlir::Builder builder(definition.op->getContext());
  llvm::SmallVector<mlir::Attribute> names(definition.op->getNumResults());
  unsigned end = names.size();
  for (const auto &group : llvm::reverse(definition.resultGroups)) {
    llvm::SMRange range = group.definition.loc;
    StringRef name = between(range.Start.getPointer(), range.End.getPointer());
    unsigned count = end - group.startIndex;
    for (unsigned i = 0; i < count; ++i)
      names[group.startIndex + i] = count == 1 ? builder.getStringAttr(name)
                                               : builder.getStringAttr(name + "#" + llvm::Twine(i));
    end = group.startIndex;
  }
  return builder.getArrayAttr(names);
}

void Parse::locateArguments(mlir::Block &block) {
  const auto *definition = state.getBlockDef(&block);
  for (mlir::BlockArgument argument : block.getArguments()) {
    llvm::SMLoc position;
    if (definition && argument.getArgNumber() < definition->arguments.size())
      position = definition->arguments[argument.getArgNumber()].loc.Start;
    argument.setLoc(position.isValid() ? combine(position, argument.getLoc())
                                       : block.getParentOp()->getLoc());
  }
}

void Parse::locateOps(mlir::Block &block, bool keepResultNames) {
  block.walk<mlir::WalkOrder::PreOrder>([&](mlir::Operation *op) {
    // An op that the text only implies, such as a terminator, has no definition.
    const auto *definition = state.getOpDef(op);
    op->setLoc(definition ? combine(definition->loc.Start, op->getLoc())
                          : op->getParentOp()->getLoc());
    if (keepResultNames && definition && !definition->resultGroups.empty())
      op->setAttr(resultNamesAttrName, getResultNames(*definition));
    for (mlir::Region &region : op->getRegions())
      for (mlir::Block &nested : region)
        locateArguments(nested);
  });
}

static const char *getLastCharacter(const Item &item) { return item.text.rtrim().end() - 1; }

static LogicalResult parseItems(std::vector<Item> items, const Locator &locator, mlir::Block &block,
                                mlir::MLIRContext &context, ReadOptions options) {
  const Item last = items.back();
  std::vector<Ending> endings =
      last.isClosed ? std::vector<Ending>{{last.text}} : findEndings(last);
  for (const Ending &ending : endings) {
    items.back().text = ending.kept;
    ParserInput input = respell(items);
    // Each character is appended alone, so that all are located where the file is cut off.
    for (const char &closer : ending.closers)
      input.append({&closer, 1}, getLastCharacter(last));

    Parse parse(std::move(input), locator, context);
    bool isParsed = succeeded(parse.run(block));
    if (isParsed || &ending == &endings.back())
      parse.emitDiagnostics();
    if (isParsed) {
      parse.locateOps(block, options.keepResultNames);
      return mlir::success();
    }
  }
  return mlir::failure();
}

static LogicalResult findAndParse(const llvm::MemoryBuffer &file, const Locator &locator,
                                  mlir::Block &block, mlir::MLIRContext &context,
                                  ReadOptions options, bool &isCutOff) {
  try {
    auto [items, remark] = findProgram(file.getBuffer(), options.moduleNumber);
    auto first = llvm::find_if(items, [](const Item &item) { return item.isOp(); });
    if (!remark.empty())
      mlir::emitRemark(locator.locate(first == items.end() ? nullptr : first->text.begin()),
                       remark);
    isCutOff = !items.back().isClosed;
    if (isCutOff && !options.salvage) {
      // This throws if brackets are nested too deep, which is then the better explanation.
      respell(items);
      throw TextError(getLastCharacter(items.back()),
                      format("the program is cut off here, or a closing bracket is missing; pass "
                             "{} to use the part that is whole",
                             spellOption("--salvage", "salvage=True")));
    }
    if (isCutOff && options.cutOffLine)
      *options.cutOffLine =
          between(file.getBufferStart(), getLastCharacter(items.back())).count('\n') + 1;
    std::string lowered =
        explainLoweredText(between(items.front().text.begin(), items.back().text.end()));
    if (succeeded(parseItems(std::move(items), locator, block, context, options)))
      return mlir::success();
    if (!lowered.empty())
      throw TextError(nullptr, lowered);
    return mlir::failure();
  } catch (const TextError &error) {
    return mlir::emitError(locator.locate(error.position), error.what());
  }
}

LogicalResult readText(const llvm::MemoryBuffer &file, mlir::Block &block,
                       mlir::MLIRContext &context, ReadOptions options, bool &isCutOff) {
  Locator locator(file, context);
  if (succeeded(findAndParse(file, locator, block, context, options, isCutOff)))
    return mlir::success();
  // Another encoding does no harm in comments and prose, so it is only named as a likely cause.
  StringRef text = file.getBuffer();
  if (size_t offset = 0; !text.contains('\0') && !llvm::json::isUTF8(text, &offset))
    mlir::emitError(
        locator.locate(text.begin() + offset),
        format("the byte 0x{:02X} is not UTF-8; save the file as UTF-8", uint8_t(text[offset])));
  return mlir::failure();
}

} // namespace rushlight::torch
