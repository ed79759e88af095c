/// Strings, all of which are known at compile time.
#include "Interpreter.h"

#include "rushlight/Support/Parse.h"
#include "rushlight/Support/Wording.h"

#include <llvm/ADT/StringExtras.h>

namespace rushlight::trace {

static constexpr size_t maxStringLength = 1 << 20;

static void append(std::string &text, std::string_view more) {
  if (text.size() + more.size() > maxStringLength)
    fail("a string may hold at most {} bytes", maxStringLength);
  text += more;
}

/// Python's `str`. A run-time value is described instead, which is enough for messages.
static std::string show(const Value &value) {
  return holds<std::string>(value) ? as<std::string>(value) : toString(value);
}

static std::string formatString(const Values &operands) {
  if (operands.empty())
    fail("expected a format string");
  std::string pattern = as<std::string>(operands.front()), text;
  llvm::SmallVector<llvm::StringRef> pieces;
  llvm::StringRef(pattern).split(pieces, "{}");
  if (pieces.size() > operands.size())
    fail("the format string takes {}, got {}", countOf(pieces.size() - 1, "value"),
         operands.size() - 1);
  for (auto [index, piece] : llvm::enumerate(pieces)) {
    append(text, index == 0 ? "" : show(operands[index]));
    append(text, piece);
  }
  return text;
}

static std::string joinStrings(const std::string &separator, const List &list) {
  std::string text;
  for (auto [index, item] : llvm::enumerate(*list)) {
    append(text, index == 0 ? "" : separator);
    append(text, as<std::string>(item));
  }
  return text;
}

static llvm::StringRef requireASCII(llvm::StringRef text) {
  if (!llvm::isASCII(text))
    failAtLimit("this is supported only for ASCII text");
  return text;
}

/// TorchScript fills in 0 and -1 for the bounds that a search leaves out.
static llvm::StringRef getWhole(llvm::StringRef text, int64_t start, int64_t end) {
  if (start != 0 || end != -1)
    failAtLimit("searching a part of a string is not supported");
  return text;
}

static double parseFloat(const std::string &text) {
  llvm::StringRef digits = llvm::StringRef(text).trim();
  digits.consume_front("+");
  if (std::optional<double> number = parseNumber<double>(digits))
    return *number;
  fail("'{}' is not a float", text);
}

void skipPrinting(Interpreter &interpreter, Operation *op) {
  if (interpreter.moduleTrace.warnedOps.insert(op).second)
    mlir::emitWarning(op->getLoc())
        << interpreter.graph.source.opName
        << format(" prints nothing; use {} to see a value", spellOption("--return", "returns="));
}

void addStringRules(Rules &rules) {
  rules.addOp<torch::PrimPrintOp>(skipPrinting);
  using String = const std::string &;
  rules.addOp<torch::AtenFormatOp>([](Interpreter &interpreter, auto op) {
    return formatString(interpreter.get(op.getValues()));
  });
  rules.addVariadic("aten.format",
                    [](const Values &operands) { return Values{formatString(operands)}; });
  rules.addFunction("aten.str", show);
  rules.addFunction("aten.Float.str", parseFloat);
  rules.addFunction("aten.join", joinStrings);
  rules.addFunction("aten.add.str", [](std::string lhs, String rhs) {
    append(lhs, rhs);
    return lhs;
  });
  rules.addFunction("aten.len.str", [](String text) { return SymInt(text.size()); });
  rules.addFunction("aten.eq.str", [](String lhs, String rhs) { return SymBool(lhs == rhs); });
  rules.addFunction("aten.ne.str", [](String lhs, String rhs) { return SymBool(lhs != rhs); });
  rules.addFunction("aten.lower", [](String text) { return requireASCII(text).lower(); });
  rules.addFunction("aten.upper", [](String text) { return requireASCII(text).upper(); });
  rules.addFunction("aten.startswith", [](String text, String part, int64_t start, int64_t end) {
    return SymBool(getWhole(text, start, end).starts_with(part));
  });
  rules.addFunction("aten.endswith", [](String text, String part, int64_t start, int64_t end) {
    return SymBool(getWhole(text, start, end).ends_with(part));
  });
  rules.addFunction("aten.find", [](String text, String part, int64_t start, int64_t end) {
    return SymInt(int64_t(getWhole(text, start, end).find(part)));
  });
}

} // namespace rushlight::trace
