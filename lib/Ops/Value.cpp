#include "rushlight/Ops/Value.h"

#include "rushlight/Support/Format.h"

using namespace rushlight;
using namespace rushlight::ops;

namespace {
struct Printer {
  std::string operator()(None) const { return "None"; }
  std::string operator()(SymInt value) const { return rushlight::toString(value); }
  std::string operator()(const std::string &text) const { return '"' + text + '"'; }
  std::string operator()(Device) const { return "a device"; }
  std::string operator()(const Tensor &tensor) const { return ops::toString(tensor); }
  std::string operator()(const List &list) const { return "[" + printItems(list) + "]"; }
  std::string operator()(const Tuple &tuple) const { return "(" + printItems(tuple.items) + ")"; }
  std::string operator()(const std::shared_ptr<Object> &) const { return "an object"; }

  std::string operator()(double value) const {
    std::string text = format("{}", value);
    return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
  }

  std::string operator()(SymBool value) const {
    return value.isTrue() ? "True" : value.isFalse() ? "False" : (*this)(value.asInt());
  }

  std::string operator()(const RuntimeNumber &number) const {
    return format("a run-time {}", number.tensor.getDType());
  }

  std::string operator()(const Dict &dict) const {
    return "a dict of " + countOf(dict->size(), "item");
  }

  std::string printItems(const List &list) const {
    // A list may be long, or hold itself.
    constexpr size_t maxItems = 12, maxDepth = 3;
    std::vector<std::string> texts;
    for (const Value &item : *list) {
      if (depth == maxDepth || texts.size() == maxItems) {
        texts.emplace_back("...");
        break;
      }
      texts.push_back(std::visit(Printer{depth + 1}, item));
    }
    return join(texts, ", ");
  }

  size_t depth = 0;
};
} // namespace

std::string ops::toString(const Value &value) { return std::visit(Printer(), value); }

bool ops::isNumber(const Value &value) {
  return std::holds_alternative<SymBool>(value) || std::holds_alternative<SymInt>(value) ||
         std::holds_alternative<double>(value) || std::holds_alternative<RuntimeNumber>(value);
}

Operand ops::toOperand(const Value &value) {
  if (const auto *tensor = std::get_if<Tensor>(&value))
    return *tensor;
  if (const auto *number = std::get_if<RuntimeNumber>(&value))
    return Operand::fromItem(number->tensor);
  if (const auto *integer = std::get_if<SymInt>(&value))
    return *integer;
  if (const auto *condition = std::get_if<SymBool>(&value))
    return *condition;
  return std::get<double>(value);
}
