#include "Salvage.h"

#include "Lexer.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallVector.h>

#include <deque>

using llvm::StringRef;

namespace rushlight::torch {

namespace {

/// Follows the brackets of an op. Text can be cut between two ops of a module or a function; an op
/// with regions of its own, such as a loop, is kept or dropped as a whole.
class BracketStack {
public:
  void consume(Token previous, Token token, const Lexer &lexer);
  bool isBetweenOps() const { return otherBrackets == 0 && !awaited; }
  std::string getClosers() const;

private:
  llvm::SmallVector<StringRef> closers;
  int otherBrackets = 0;
  /// The name of a module or function whose body has yet to open.
  Token awaited;
};

} // namespace

void BracketStack::consume(Token previous, Token token, const Lexer &lexer) {
  if (otherBrackets > 0) {
    otherBrackets += token.opens() - token.closes();
  } else if (token.namesModule() || token.namesFunction()) {
    if (!token.hasSigil('"') || lexer.peek().is("("))
      awaited = token;
  } else if (awaited.hasSigil('"') && token.is("(") && lexer.peek().is("{")) {
    closers.push_back(") : () -> ()");
  } else if (awaited && token.is("{") && !previous.isAnyOf({"attributes", "<"})) {
    closers.push_back(awaited.namesFunction() ? " torch.cut_off }" : "}");
    awaited = {};
  } else if (token.opens()) {
    otherBrackets = 1;
  } else if (token.closes() && !closers.empty()) {
    closers.pop_back();
    awaited = {};
  }
}

std::string BracketStack::getClosers() const {
  std::string text;
  for (StringRef closer : llvm::reverse(closers))
    text += closer;
  return text;
}

static bool startsOp(Token previous, Token token, const Lexer &lexer) {
  if (previous.expectsMore())
    return false;
  if (token.hasSigil('%') && lexer.peek().is("="))
    return true;
  if (token.is("}") || previous.is("}") || previous.is("{"))
    return true;
  return token.startsLine && (token.hasSigil('%') || token.hasSigil('"') || token.isIdentifier());
}

/// A number or a name at the very end of the file may be the front half of a longer one.
static bool mayEndWhole(StringRef text) {
  return StringRef("\n>)]}{").contains(text.rtrim(' ').back());
}

static std::vector<Ending> findOpEndings(StringRef text) {
  constexpr size_t maxEndings = 4;
  std::deque<Ending> endings = {{text.take_front(0), ""}};
  BracketStack brackets;
  Lexer lexer(text);
  Token previous;
  do {
    Token token = lexer.next();
    if (brackets.isBetweenOps() && (token ? startsOp(previous, token, lexer) : mayEndWhole(text)))
      endings.push_front({between(text.begin(), token.text.begin()), brackets.getClosers()});
    if (endings.size() > maxEndings)
      endings.pop_back();
    brackets.consume(previous, token, lexer);
    previous = token;
  } while (previous);
  return {endings.begin(), endings.end()};
}

/// Keeps each `name: "data"` whose closing quotation mark is there.
static Ending findResourcesEnding(StringRef text) {
  Ending ending{text.take_front(0), ""};
  Lexer lexer(text);
  int depth = 0;
  for (Token previous, token; (token = lexer.next()); previous = token) {
    depth = std::max(0, depth + token.opens() - token.closes());
    if (previous.is(":") && token.hasSigil('"') && token.text.ends_with("\""))
      ending = {between(text.begin(), token.text.end()), std::string(depth, '}') + " #-}"};
  }
  return ending;
}

std::vector<Ending> findEndings(const Item &item) {
  if (item.kind == Item::Kind::Resources)
    return {findResourcesEnding(item.text)};
  return findOpEndings(item.text);
}

} // namespace rushlight::torch
