#include "Respell.h"

#include "HexBools.h"
#include "Lexer.h"

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/StringSet.h>
#include <llvm/ADT/StringSwitch.h>

using llvm::StringRef;

namespace rushlight::torch {

void ParserInput::append(StringRef piece, const char *origin) {
  pieces.push_back({text.size(), origin});
  text += piece;
}

const char *ParserInput::getOrigin(const char *position) const {
  size_t offset = position - text.data();
  auto after = llvm::partition_point(pieces, [&](const Piece &p) { return p.offset <= offset; });
  const Piece &piece = *std::prev(after);
  return piece.origin + (offset - piece.offset);
}

/// Today's name for an op of the standard dialect, which MLIR split up in 2021 and 2022.
static StringRef renameStandardOp(StringRef name, Token previous, Token next) {
  bool isGeneric = next.is("(");
  if (name == "return" && !previous.is(",") && !next.isAnyOf({"=", ","}))
    return "func.return";
  if (name == "call" && (isGeneric || next.hasSigil('@')))
    return "func.call";
  if (name == "call_indirect" && (isGeneric || next.hasSigil('%')))
    return "func.call_indirect";
  if (name == "constant" && previous.is("=") && !next.isAnyOf({",", "}"}))
    return isGeneric || next.hasSigil('@') ? "func.constant" : "arith.constant";
  return {};
}

/// Today's name for the op that `token` names, or nothing if there is no other.
static StringRef renameOp(Token previous, Token token, const Lexer &lexer) {
  bool isGeneric = token.hasSigil('"');
  if (isGeneric ? previous.is("torch.operator") || !lexer.peek().is("(") : !token.isIdentifier())
    return {};
  StringRef name = token.getUnquoted();
  if (name == "torch.overwrite.tensor")
    return "torch.overwrite.tensor.contents";
  if (name == "module" && isGeneric)
    return "builtin.module";
  if (name == "func" || name == "builtin.func") {
    Token next = lexer.peek();
    return isGeneric || next.isVisibility() || next.hasSigil('@') ? "func.func" : "";
  }
  name.consume_front("std.");
  if (!Token{name}.isAnyOf({"return", "call", "call_indirect", "constant"}))
    return {};
  return renameStandardOp(name, previous, lexer.peek());
}

/// Consumes the rest of `opaque<"_", "0xDEADBEEF">`, the elided constant of 2022.
static bool consumeOldElision(Lexer &lexer) {
  Lexer ahead = lexer;
  if (!ahead.next().is("<") || !ahead.next().isAnyOf({"\"_\"", "\"\"", "\"elided_large_const\""}) ||
      !ahead.next().is(",") || !ahead.next().hasSigil('"') || !ahead.next().is(">"))
    return false;
  lexer = ahead;
  return true;
}

/// What replaces `token` and any further tokens that this consumes, if anything does.
static std::optional<std::string> respellToken(Token previous, Token token, Lexer &lexer,
                                               const llvm::StringSet<> &aliases) {
  if (token.text.starts_with("#loc") && !token.text.contains('.') && !aliases.contains(token.text))
    return "unknown";
  if (token.is("opaque") && consumeOldElision(lexer))
    return "dense_resource<__elided__>";
  if (std::optional<std::string> bits = token.is("dense") ? consumeBoolBytes(lexer) : std::nullopt)
    return "dense" + *bits;
  if (token.is("nneg") && previous.hasSigil('%')) // A flag of casts, since MLIR 23.
    return "";
  if (token.is("type") && previous.is("=")) // `!alias = type T`, until May 2022.
    return "";
  StringRef name = renameOp(previous, token, lexer);
  if (name.empty())
    return std::nullopt;
  return token.hasSigil('"') ? '"' + name.str() + '"' : name.str();
}

/// MLIR's parser and printer recurse once for each open bracket.
static void trackDepth(Token token, int &depth) {
  constexpr int maxDepth = 500;
  if (token.closes() || token.is(">"))
    depth = std::max(0, depth - 1);
  else if ((token.opens() || token.is("<")) && ++depth > maxDepth)
    throw TextError(token.text.begin(), format("brackets are nested more than {} deep", maxDepth));
}

ParserInput respell(llvm::ArrayRef<Item> items) {
  llvm::StringSet<> aliases;
  for (const Item &item : items)
    if (item.kind == Item::Kind::Alias)
      aliases.insert(Lexer(item.text).next().text);

  ParserInput input;
  for (const Item &item : items) {
    Lexer lexer(item.text);
    const char *copied = item.text.begin();
    int depth = 0;
    for (Token previous, token; (token = lexer.next()); previous = token) {
      trackDepth(token, depth);
      if (std::optional<std::string> spelling = respellToken(previous, token, lexer, aliases)) {
        input.append(between(copied, token.text.begin()), copied);
        input.append(*spelling, token.text.begin());
        copied = lexer.getPosition();
      }
    }
    input.append(between(copied, item.text.end()), copied);
    input.append("\n", item.text.end());
  }
  return input;
}

} // namespace rushlight::torch
