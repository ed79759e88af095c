#include "Schema.h"

#include "rushlight/Support/Error.h"
#include "rushlight/Support/Parse.h"

#include <algorithm>
#include <array>

using namespace rushlight;
using namespace rushlight::ops;

/// Splits at each `, ` that is outside brackets.
static std::vector<std::string_view> splitItems(std::string_view text) {
  std::vector<std::string_view> items;
  size_t start = 0;
  for (size_t index = 0, depth = 0; index < text.size(); ++index) {
    depth += (text[index] == '[') - (text[index] == ']');
    if (depth == 0 && text[index] == ',') {
      items.push_back(text.substr(start, index - start));
      start = index + 2;
    }
  }
  if (start < text.size())
    items.push_back(text.substr(start));
  return items;
}

static Value parseDefault(std::string_view text) {
  if (text == "None")
    return None();
  if (text == "True" || text == "False")
    return SymBool(text == "True");
  if (text.starts_with('"'))
    return std::string(text.substr(1, text.size() - 2));
  if (text.starts_with('[')) {
    auto items = std::make_shared<std::vector<Value>>();
    for (std::string_view item : splitItems(text.substr(1, text.size() - 2)))
      items->push_back(parseDefault(item));
    return items;
  }
  if (std::optional<int64_t> integer = parseNumber<int64_t>(text))
    return SymInt(*integer);
  std::optional<double> real = parseNumber<double>(text);
  RUSHLIGHT_ASSERT(real);
  return *real;
}

static Schema::Parameter parseParameter(std::string_view text) {
  Schema::Parameter parameter;
  if (size_t equals = text.find('='); equals != std::string_view::npos) {
    parameter.defaultValue = parseDefault(text.substr(equals + 1));
    text = text.substr(0, equals);
  }
  size_t space = text.rfind(' ');
  parameter.name = text.substr(space + 1);
  parameter.base = text.substr(0, text.find_first_of("([? "));
  for (char character : text.substr(0, space))
    if (character == '?' || character == '[' || character == ']')
      parameter.suffix += character;
  // As in `int[2] padding=0`.
  if (parameter.suffix == "[]" && parameter.defaultValue && isNumber(*parameter.defaultValue))
    parameter.defaultValue = std::make_shared<std::vector<Value>>(1, *parameter.defaultValue);
  return parameter;
}

Schema Schema::parse(std::string_view text) {
  size_t colons = text.find("::"), open = text.find('('), arrow = text.rfind(") -> ");
  RUSHLIGHT_ASSERT(colons < open && open < arrow && arrow != std::string_view::npos);
  Schema schema;
  size_t dot = std::min(text.find('.'), open);
  schema.name = std::string(text.substr(0, dot)).replace(colons, 2, ".");
  schema.overload = text.substr(dot, open - dot);
  for (std::string_view item : splitItems(text.substr(open + 1, arrow - open - 1)))
    if (item != "*")
      schema.parameters.push_back(parseParameter(item));
  std::string_view results = text.substr(arrow + std::string_view(") -> ").size());
  schema.resultCount = results == "()" ? 0 : splitItems(results).size();
  schema.returnsTensor = results == "Tensor";
  schema.returnsAlias = results.starts_with("Tensor(");
  return schema;
}

bool ops::isAmongWords(std::string_view word, std::string_view words) {
  return format(" {} ", words).find(format(" {} ", word)) != std::string::npos;
}

bool Schema::isOneOf(std::string_view names) const {
  return isAmongWords(std::string_view(name).substr(name.find('.') + 1), names);
}

bool Schema::Parameter::isPlacement() const {
  static constexpr auto names = std::to_array<std::string_view>(
      {"allow_tf32", "assume_unique", "benchmark", "compute_mode", "cudnn_enable", "cudnn_enabled",
       "deterministic", "device", "generator", "implicit", "layout", "non_blocking", "pin_memory",
       "requires_grad", "sparse", "sparse_grad", "unsafe"});
  return std::ranges::binary_search(names, name);
}
