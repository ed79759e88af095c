#include "Items.h"

#include "Lexer.h"

#include <llvm/ADT/StringExtras.h>

using llvm::StringRef;

namespace rushlight::torch {

using Kind = Item::Kind;

/// `dialect.op`, but not `end.` or `1.5`.
static bool isOpName(Token token) {
  Token name{token.getUnquoted()};
  return name.isIdentifier() && Token{name.text.split('.').second}.isIdentifier();
}

static bool startsModule(Token first, Lexer lexer) {
  Token token = lexer.next();
  if (first.hasSigil('"'))
    return token.is("(") && lexer.next().is(")");
  if (token.hasSigil('@'))
    token = lexer.next();
  if (token.is("attributes"))
    token = lexer.next();
  return token.is("{");
}

static bool startsFunction(Token first, Lexer lexer) {
  Token token = lexer.next();
  if (first.hasSigil('"'))
    return token.is("(") && lexer.next().is(")");
  if (token.isVisibility())
    token = lexer.next();
  return token.hasSigil('@') && (lexer.peek().is("(") || !lexer.peek());
}

/// Globals, object graphs and the like: `dialect.op @name`, `dialect.op {` or `%name = dialect.op`.
static bool startsOtherOp(Token first, Lexer lexer) {
  Token token = lexer.next();
  if (first.hasSigil('%'))
    return token.is("=") && isOpName(lexer.next());
  if (!isOpName(first) || token.startsLine)
    return false;
  if (first.hasSigil('"'))
    return token.is("(");
  while (Token{token.getUnquoted()}.isVisibility() ||
         token.isAnyOf({"mutable", "constant", "internal", "attributes"}))
    token = lexer.next();
  return !token.startsLine && (token.hasSigil('@') || token.is("{"));
}

static std::optional<Kind> recognize(Token first, const Lexer &lexer) {
  if (first.namesModule() && startsModule(first, lexer))
    return Kind::Module;
  if (first.namesFunction() && startsFunction(first, lexer))
    return Kind::Function;
  if (first.is("{-#") && (lexer.peek().text.ends_with("_resources") || !lexer.peek()))
    return Kind::Resources;
  if ((first.hasSigil('#') || first.hasSigil('!')) && lexer.peek().is("="))
    return Kind::Alias;
  if (startsOtherOp(first, lexer))
    return Kind::OtherOp;
  return std::nullopt;
}

/// Whether a line that starts with `first` could be a line of MLIR, or the rest of one.
static bool canStartCode(Token first, const Lexer &lexer) {
  if (!first.isIdentifier())
    return first.hasSigil('^') || first.hasSigil('#') || llvm::isDigit(first.text.front()) ||
           StringRef("%@!\"()[]{}<>:,=-?").contains(first.text.front());
  Token second = lexer.peek();
  bool isFollowedByWord = !second.startsLine && (second.isIdentifier() || second.is("."));
  if (first.isAnyOf({"return", "call", "call_indirect", "func", "module", "else", "attributes"}))
    return !isFollowedByWord || second.isVisibility() || second.is("attributes");
  if (first.isAnyOf({"to", "into", "output_shape"}))
    return second.isAnyOf({"tensor", "["}) || second.hasSigil('!') || second.hasSigil('#');
  return isOpName(first) ||
         (!second.startsLine && second.isAnyOf({"(", ")", "<", "=", "{", ","})) ||
         second.hasSigil('%') || second.hasSigil('!') || second.hasSigil('#');
}

namespace {

/// Finds where an item ends.
class ItemScanner {
public:
  ItemScanner(Kind kind, Token first, const Lexer &lexer)
      : item{.kind = kind, .text = first.text}, first(first), previous(first), lexer(lexer) {}

  Item scan();

private:
  bool endsBefore(Token token) const;
  bool isAbandonedAt(Token token) const;
  void consume(Token token);

  Item item;
  Token first, previous;
  Lexer lexer;
  int depth = 0;
  /// The first line that cannot be MLIR.
  const char *endOfCode = nullptr;
};

} // namespace

bool ItemScanner::endsBefore(Token token) const {
  if (item.kind == Kind::Resources)
    return previous.is("#-}");
  if (depth > 0 || previous.expectsMore())
    return false;
  bool isCustom =
      !first.hasSigil('"') && (item.kind == Kind::Module || item.kind == Kind::Function);
  if (isCustom && item.hasBody)
    return !previous.is("loc") && !(token.is("loc") && lexer.peek().is("("));
  if (item.kind == Kind::Module && isCustom)
    return false;
  if (!token || token.is("`"))
    return true;
  if (token.startsLine)
    return !token.isAnyOf({"{", "->", ":", "attributes"});
  std::optional<Kind> next = recognize(token, lexer);
  return next && (next != Kind::OtherOp || token.hasSigil('%'));
}

/// Whether `token` shows that the item was left open: it starts a code fence, or a module or
/// function that cannot be nested here. A line of prose alone does not show that, as it may be a
/// typing error that the parser should point out.
bool ItemScanner::isAbandonedAt(Token token) const {
  if (!token.startsLine || !(token.is("`") || token.namesModule() || token.namesFunction()))
    return false;
  std::optional<Kind> next = recognize(token, lexer);
  if (next == Kind::Module)
    return endOfCode || item.kind != Kind::Module;
  if (next == Kind::Function)
    return item.kind == Kind::Function || (endOfCode && item.kind != Kind::Module);
  return token.is("`");
}

void ItemScanner::consume(Token token) {
  if (depth == 0 && token.is("{") && !previous.is("attributes"))
    item.hasBody = item.isOp();
  if (depth == 1 && token.is("{") && previous.is("("))
    item.hasBody = item.isOp();
  depth += token.opens() - token.closes();
  item.hasProse |= token.text.starts_with("...");
  previous = token;
}

Item ItemScanner::scan() {
  while (true) {
    Token token = lexer.next();
    if (endsBefore(token))
      break;
    bool namesResource = item.kind == Kind::Resources && lexer.peek().is(":");
    if (token && token.startsLine && !namesResource && !canStartCode(token, lexer)) {
      item.hasProse = true;
      if (!endOfCode)
        endOfCode = token.text.begin();
    }
    if (!token || isAbandonedAt(token)) {
      item.isClosed = false;
      item.text = between(first.text.begin(), endOfCode ? endOfCode : token.text.begin());
      return item;
    }
    consume(token);
  }
  item.text = between(first.text.begin(), previous.text.end());
  return item;
}

/// MLIR's pass manager starts each dump of a program with a comment.
static bool startsDump(StringRef gap) { return gap.contains("IR Dump "); }

std::vector<Passage> findPassages(StringRef file) {
  std::vector<Passage> passages;
  Lexer lexer(file);
  StringRef lastProse; // The token before this one, unless that was part of an item.
  const char *lastEnd = nullptr;
  while (Token token = lexer.next()) {
    bool followsProse = !lastProse.empty() || !lastEnd;
    bool isInSentence = !lastProse.empty() && !token.startsLine && lastProse != "`";
    std::optional<Kind> kind = recognize(token, lexer);
    if (!kind || (isInSentence && kind == Kind::OtherOp)) {
      // A quotation mark of prose would hide what follows it, as in `text = """module {`.
      lastProse = token.hasSigil('"') ? token.text.take_front() : token.text;
      lexer.moveTo(lastProse.end());
      continue;
    }

    Item item = ItemScanner(*kind, token, lexer).scan();
    StringRef before = between(file.begin(), token.text.begin());
    item.isQuoted = isInSentence || before.rtrim().ends_with("current operation:");
    if (followsProse || startsDump(between(lastEnd, token.text.begin())))
      passages.emplace_back();
    passages.back().push_back(item);
    lastProse = {};
    lastEnd = item.text.rtrim().end();
    lexer.moveTo(lastEnd);
  }
  return passages;
}

} // namespace rushlight::torch
